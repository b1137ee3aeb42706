;; A guest whose host function calls it back.
(module
  (import "host" "call" (func $host (param i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (global $calls (mut i32) (i32.const 0))

  ;; Marks address 0 once the host function has returned to it.
  (func $ask (export "ask") (param i32) (result i32)
    (call $host (local.get 0))
    (i32.store8 (i32.const 0) (i32.const 1)))
  (func (export "_start") (call $exit (call $ask (i32.const 0))))

  ;; Each allocation is a new page.
  (func (export "alloc") (param i32) (result i32)
    (global.set $calls (i32.add (global.get $calls) (i32.const 1)))
    (i32.shl (memory.grow (i32.const 1)) (i32.const 16)))
  ;; Returns the first byte of the host's string, plus 1,000 for each allocation, plus 100,000 for
  ;; each page. A compiler must not take any of those from before the call.
  (func (export "fetch") (result i32)
    (global.set $calls (i32.const 0))
    (i32.add (i32.load8_u (call $host (memory.size)))
      (i32.add (i32.mul (global.get $calls) (i32.const 1000))
        (i32.mul (memory.size) (i32.const 100000)))))

  ;; Calls the host from this many frames further down.
  (func $descend (export "descend") (param i32) (result i32)
    (if (result i32) (local.get 0)
      (then (call $descend (i32.sub (local.get 0) (i32.const 1)))
        (i32.store8 (i32.const 1) (local.get 0)))
      (else (call $host (i32.const 0)))))

  (func (export "leaf") (param i32) (result i32) (local.get 0))
  (func (export "trap") (param i32) (result i32) unreachable)
  (func (export "stray") (param i32) (result i32) (i32.load (i32.const -1)))
  (func (export "spin") (param i32) (result i32) (loop (br 0)) unreachable)
  (func (export "exit") (param i32) (result i32) (call $exit (i32.const 9)) unreachable)
  (export "host itself" (func $host)))
