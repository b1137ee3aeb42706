;; The guest of host.c. It does what its table has at the index that the host chooses.
(module
  (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $proc_exit (param i32)))
  (import "host" "choice" (func $choice (result i32)))
  (import "host" "show" (func $show (param i32 i64 f32 f64) (result f64)))
  ;; As Go's programs do.
  (import "wasi_snapshot_preview1" "fd_write" (func $write_again (param i32 i32 i32 i32) (result i32)))

  (memory 1 8)
  (data (i32.const 8) "\10\00\00\00\06\00\00\00" "hello\n")
  (table funcref (elem $greet $compute $grow $stray_load $stray_store $recurse $divide $halt))

  (global $started (mut i32) (i32.const 0))
  (func $start (global.set $started (i32.const 7)))
  (start $start)

  (func $greet
    (drop (call $fd_write (i32.const 1) (i32.const 8) (i32.const 1) (i32.const 0)))
    (drop (call $write_again (i32.const 1) (i32.const 8) (i32.const 1) (i32.const 0)))
    (call $proc_exit (i32.add (global.get $started) (i32.load (i32.const 0)))))

  (func $compute
    (drop (call $show
      (i32x4.extract_lane 3 (i32x4.mul (v128.load (i32.const 0)) (v128.const i32x4 0 0 0 -7)))
      (i64.div_s (i64.const -60000000000) (i64.load32_u (i32.const 12)))
      (f32.floor (f32.const -2.5))
      (f64.sqrt (call $show (i32.const 1) (i64.const 2) (f32.const 3.5) (f64.const 2.5))))))

  ;; The host has 4 pages, and fills new ones with ones.
  (func $grow
    (drop (call $show
      (memory.grow (i32.const 2))
      (i64.load (i32.const 0x2fff8))
      (f32.convert_i32_s (memory.grow (i32.const 2)))
      (f64.convert_i32_s (memory.size)))))

  (func $stray_load (drop (i32.load (i32.const 0xfffd))))
  (func $stray_store (i32.store8 offset=0xffffffff (i32.const -1) (i32.const 0)))
  (func $recurse (call $recurse))
  (func $divide (drop (i32.div_u (i32.const 1) (i32.load (i32.const 100)))))
  (func $halt unreachable)

  (func (export "_start") (call_indirect (call $choice))))
