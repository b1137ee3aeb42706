;; The fields by which a puppet hands every other call to a second thread. The page after the
;; puppet's own holds the call: whose turn it is, the table's slot, the result, and the arguments.
(import "wasi" "thread-spawn" (func $spawn (param i32) (result i32)))
(import "env" "memory" (memory 17 65536 shared))
(global $CALL i32 (i32.const 0x100000))
(global $calls (mut i32) (i32.const 0))

(func $carry_out
  (i32.store offset=8 (global.get $CALL)
    (call_indirect (param i64 i64 i64 i64 i64 i64 i64 i64 i64) (result i32)
      (i64.load offset=16 (global.get $CALL))
      (i64.load offset=24 (global.get $CALL))
      (i64.load offset=32 (global.get $CALL))
      (i64.load offset=40 (global.get $CALL))
      (i64.load offset=48 (global.get $CALL))
      (i64.load offset=56 (global.get $CALL))
      (i64.load offset=64 (global.get $CALL))
      (i64.load offset=72 (global.get $CALL))
      (i64.load offset=80 (global.get $CALL))
      (i32.load offset=4 (global.get $CALL)))))

(func $pass_to (param $thread i32)
  (i32.atomic.store (global.get $CALL) (local.get $thread))
  (drop (memory.atomic.notify (global.get $CALL) (i32.const 1))))

(func $wait_for (param $thread i32)
  (loop $again
    (br_if $again
      (i32.eqz (memory.atomic.wait32 (global.get $CALL) (local.get $thread) (i64.const -1))))))

(func (export "_initialize")
  (if (i32.le_s (call $spawn (i32.const 0)) (i32.const 0)) (then unreachable)))

(func (export "wasi_thread_start") (param i32 i32)
  (loop $again
    (call $wait_for (i32.const 0))
    (call $carry_out)
    (call $pass_to (i32.const 0))
    (br $again)))

(func $relay (param i64 i64 i64 i64 i64 i64 i64 i64 i64) (param $slot i32) (result i32)
  (i64.store offset=16 (global.get $CALL) (local.get 0))
  (i64.store offset=24 (global.get $CALL) (local.get 1))
  (i64.store offset=32 (global.get $CALL) (local.get 2))
  (i64.store offset=40 (global.get $CALL) (local.get 3))
  (i64.store offset=48 (global.get $CALL) (local.get 4))
  (i64.store offset=56 (global.get $CALL) (local.get 5))
  (i64.store offset=64 (global.get $CALL) (local.get 6))
  (i64.store offset=72 (global.get $CALL) (local.get 7))
  (i64.store offset=80 (global.get $CALL) (local.get 8))
  (i32.store offset=4 (global.get $CALL) (local.get $slot))
  (global.set $calls (i32.add (global.get $calls) (i32.const 1)))
  (if (i32.and (global.get $calls) (i32.const 1))
    (then (call $pass_to (i32.const 1)) (call $wait_for (i32.const 1)))
    (else (call $carry_out)))
  (i32.load offset=8 (global.get $CALL)))
