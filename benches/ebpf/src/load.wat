;; The default load: writes 4,000 blocks of 4 KiB to a file in the first preopened directory, and
;; then reads them back from the last to the first, with a seek before each.
(module
  (import "wasi_snapshot_preview1" "path_open"
    (func $path_open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_read" (func $fd_read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_seek" (func $fd_seek (param i32 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_close" (func $fd_close (param i32) (result i32)))

  (memory (export "memory") 1)

  (global $blocks i32 (i32.const 4000))
  (global $block_size i32 (i32.const 4096))

  ;; Addresses.
  (global $result i32 (i32.const 0))
  (global $iovec i32 (i32.const 8))
  (global $name i32 (i32.const 16))
  (global $block i32 (i32.const 4096))
  (data (i32.const 16) "blocks")

  (func $expect (param $found i32) (param $wanted i32)
    (if (i32.ne (local.get $found) (local.get $wanted)) (then unreachable)))

  (func $succeed (param $errno i32)
    (call $expect (local.get $errno) (i32.const 0)))

  (func $move_whole_block (param $errno i32)
    (call $succeed (local.get $errno))
    (call $expect (i32.load (global.get $result)) (global.get $block_size)))

  (func (export "_start") (local $fd i32) (local $index i32)
    (i32.store (global.get $iovec) (global.get $block))
    (i32.store offset=4 (global.get $iovec) (global.get $block_size))
    (call $succeed
      (call $path_open (i32.const 3) (i32.const 0) (global.get $name) (i32.const 6)
        (i32.const 9)  ;; CREAT | TRUNC
        (i64.const 70) ;; FD_READ | FD_SEEK | FD_WRITE
        (i64.const 0) (i32.const 0) (global.get $result)))
    (local.set $fd (i32.load (global.get $result)))

    (loop $write
      (i32.store (global.get $block) (local.get $index))
      (call $move_whole_block
        (call $fd_write (local.get $fd) (global.get $iovec) (i32.const 1) (global.get $result)))
      (local.set $index (i32.add (local.get $index) (i32.const 1)))
      (br_if $write (i32.lt_u (local.get $index) (global.get $blocks))))

    (loop $read
      (local.set $index (i32.sub (local.get $index) (i32.const 1)))
      (call $succeed
        (call $fd_seek (local.get $fd)
          (i64.extend_i32_u (i32.mul (local.get $index) (global.get $block_size)))
          (i32.const 0) (global.get $result)))
      (call $move_whole_block
        (call $fd_read (local.get $fd) (global.get $iovec) (i32.const 1) (global.get $result)))
      (call $expect (i32.load (global.get $block)) (local.get $index))
      (br_if $read (local.get $index)))

    (call $succeed (call $fd_close (local.get $fd)))))
