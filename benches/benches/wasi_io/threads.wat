;; Each export takes a number of threads and a count. Each thread makes that many repetitions, the
;; first one on the caller's thread.
(module
  (import "wasi" "thread-spawn" (func $spawn (param i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_seek" (func $fd_seek (param i32 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_close" (func $fd_close (param i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_open"
    (func $path_open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "env" "memory" (memory 1 1 shared))
  (global $RUNNING i32 (i32.const 0))
  (global $LOAD i32 (i32.const 4))
  (global $COUNT i32 (i32.const 8))
  (global $INPUT i32 (i32.const 16))
  (data (i32.const 16) "input")
  (table funcref (elem $compute $seek))

  ;; Each gets a count, and a cache line for its results.
  (func $compute (param $count i32) (param $result i32) (local $x i64)
    (loop $again
      (local.set $x (i64.add (i64.mul (local.get $x) (local.get $x)) (i64.const 1)))
      (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))
    (i64.store (local.get $result) (local.get $x)))

  (func $seek (param $count i32) (param $result i32) (local $fd i32)
    (if (call $path_open (i32.const 3) (i32.const 0) (global.get $INPUT) (i32.const 5)
          (i32.const 0) (i64.const 6) (i64.const 0) (i32.const 0) (local.get $result))
      (then unreachable))
    (local.set $fd (i32.load (local.get $result)))
    (loop $again
      (if (call $fd_seek (local.get $fd) (i64.const 0) (i32.const 0) (local.get $result))
        (then unreachable))
      (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))
    (if (call $fd_close (local.get $fd)) (then unreachable)))

  (func $work (export "wasi_thread_start") (param $id i32) (param $place i32)
    (call_indirect (param i32 i32) (i32.load (global.get $COUNT))
      (i32.mul (local.get $place) (i32.const 256)) (i32.load (global.get $LOAD)))
    (drop (i32.atomic.rmw.sub (global.get $RUNNING) (i32.const 1)))
    (drop (memory.atomic.notify (global.get $RUNNING) (i32.const 1))))

  (func $run (param $load i32) (param $threads i32) (param $count i32) (local $running i32)
    (i32.store (global.get $RUNNING) (local.get $threads))
    (i32.store (global.get $LOAD) (local.get $load))
    (i32.store (global.get $COUNT) (local.get $count))
    (loop $again
      (if (i32.gt_u (local.get $threads) (i32.const 1)) (then
        (if (i32.le_s (call $spawn (local.get $threads)) (i32.const 0)) (then unreachable))
        (local.set $threads (i32.sub (local.get $threads) (i32.const 1)))
        (br $again))))
    (call $work (i32.const 0) (i32.const 1))
    (loop $again
      (if (local.tee $running (i32.atomic.load (global.get $RUNNING))) (then
        (drop (memory.atomic.wait32 (global.get $RUNNING) (local.get $running) (i64.const -1)))
        (br $again)))))

  (func (export "compute") (param i32 i32) (call $run (i32.const 0) (local.get 0) (local.get 1)))
  (func (export "seek") (param i32 i32) (call $run (i32.const 1) (local.get 0) (local.get 1))))
