;; A WASI reactor. Each export makes one call as often as it is told to, and traps if that fails.
(module
  (import "wasi_snapshot_preview1" "fd_seek" (func $fd_seek (param i32 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))

  (memory (export "memory") 1)
  ;; An iovec of 64 bytes.
  (data (i32.const 8) "\00\01\00\00" "\40\00\00\00")

  (func (export "fd_write") (param $count i32)
    (loop $again
      (if (call $fd_write (i32.const 1) (i32.const 8) (i32.const 1) (i32.const 0)) (then unreachable))
      (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1))))))

  (func (export "fd_seek") (param $count i32)
    (loop $again
      (if (call $fd_seek (i32.const 0) (i64.const 0) (i32.const 0) (i32.const 0)) (then unreachable))
      (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))))
