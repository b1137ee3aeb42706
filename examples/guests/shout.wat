;; A WASI reactor, for the example `plugin`.
(module
  (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
  (import "host" "log" (func $log (param $ptr i32) (param $len i32)))

  (memory (export "memory") 1)
  ;; An iovec, and the six bytes that it points to.
  (data (i32.const 8) "\10\00\00\00" "\06\00\00\00" "ready\n")

  (func (export "_initialize")
    (drop (call $fd_write (i32.const 1) (i32.const 8) (i32.const 1) (i32.const 0))))

  (func (export "divide") (param i32 i32) (result i32)
    (i32.div_s (local.get 0) (local.get 1)))

  ;; `call_bytes` asks for room for its request. There is one request at a time, so one buffer
  ;; will do. A guest with a real allocator also exports `dealloc(ptr, len)`.
  (func (export "alloc") (param $len i32) (result i32)
    (if (i32.gt_u (local.get $len) (i32.const 0xff00)) (then unreachable))
    (i32.const 0x100))

  ;; Logs the request, puts it in capitals, and returns it as `ptr << 32 | len`.
  (func (export "shout") (param $ptr i32) (param $len i32) (result i64)
    (local $at i32) (local $byte i32)
    (call $log (local.get $ptr) (local.get $len))
    (local.set $at (i32.add (local.get $ptr) (local.get $len)))
    (block $done
      (loop $again
        (br_if $done (i32.eq (local.get $at) (local.get $ptr)))
        (local.set $at (i32.sub (local.get $at) (i32.const 1)))
        (local.set $byte (i32.load8_u (local.get $at)))
        (if (i32.lt_u (i32.sub (local.get $byte) (i32.const 0x61)) (i32.const 26))
          (then (i32.store8 (local.get $at) (i32.sub (local.get $byte) (i32.const 0x20)))))
        (br $again)))
    (i64.or
      (i64.shl (i64.extend_i32_u (local.get $ptr)) (i64.const 32))
      (i64.extend_i32_u (local.get $len)))))
