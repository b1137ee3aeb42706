;; The package `my-guest`, which user.rs depends on.
(module
  (import "host" "log" (func $log (param i32 i32)))
  (import "host" "swap" (func $swap (param i64 v128) (result v128 i64)))
  (import "host" "log" (func $log_again (param i32 i32)))

  (memory (export "memory") 1 8)
  (data (i32.const 16) "started")
  (table 2 funcref)
  (elem (i32.const 0) $depth)

  (global (export "__heap_base") i32 (i32.const 1024))
  (global $calls (export "calls") (mut i64) (i64.const 0))

  (func $start (call $log (i32.const 16) (i32.const 7)))
  (start $start)

  (func (export "say") (param i32 i32)
    (global.set $calls (i64.add (global.get $calls) (i64.const 1)))
    (call $log_again (local.get 0) (local.get 1)))

  (func (export "double_swapped") (param i64 v128) (result v128 i64)
    (call $swap (local.get 0) (i8x16.add (local.get 1) (local.get 1))))

  ;; Each of these would overflow in plain Rust.
  (func (export "wrap") (param i32 i32) (result i32 i32 i32 i32)
    (i32.add (local.get 0) (local.get 1))
    (i32.mul (local.get 0) (local.get 1))
    (i32.shl (local.get 0) (local.get 1))
    (i32.rem_s (local.get 0) (local.get 1)))

  (func (export "divide") (param i32 i32) (result i32) (i32.div_s (local.get 0) (local.get 1)))
  (func (export "truncate") (param f64) (result i64) (i64.trunc_f64_s (local.get 0)))
  (func (export "load") (param i32) (result i32) (i32.load offset=4 (local.get 0)))
  (func (export "fill") (param i32 i32) (memory.fill (local.get 0) (i32.const 9) (local.get 1)))
  (func (export "grow") (param i32) (result i32) (memory.grow (local.get 0)))
  (func (export "halt") unreachable)
  (func (export "sqrt32") (param f32) (result f32) (f32.sqrt (local.get 0)))
  (func (export "sqrt64") (param f64) (result f64) (f64.sqrt (local.get 0)))

  (func $depth (export "depth") (param i32) (result i32)
    (if (result i32) (local.get 0)
      (then (i32.add (i32.const 1) (call $depth (i32.sub (local.get 0) (i32.const 1)))))
      (else (i32.const 0))))

  (func (export "call") (param i32) (result i32)
    (call_indirect (param i32) (result i32) (i32.const 5) (local.get 0))))
