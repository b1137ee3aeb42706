;; An interpreter for the language of the eight commands `+-<>[].,`, without the last.
;; It reads a script of up to 32 KiB from standard input, and has a tape of 32 KiB.
(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  ;; The buffer of a call is described at 0, and its result is at 8. The script starts at 16.
  (memory (export "memory") 1)

  (func $read_script (local $end i32)
    (local.set $end (i32.const 16))
    (loop $more
      (i32.store (i32.const 0) (local.get $end))
      (i32.store (i32.const 4) (i32.sub (i32.const 32767) (local.get $end)))
      (br_if 1 (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
      (local.set $end (i32.add (local.get $end) (i32.load (i32.const 8))))
      (br_if $more (i32.load (i32.const 8)))))

  ;; 1 for the command $up, -1 for the command $down, and 0 for any other.
  (func $sign (param $at i32) (param $up i32) (param $down i32) (result i32)
    (i32.sub (i32.eq (i32.load8_u (local.get $at)) (local.get $up))
             (i32.eq (i32.load8_u (local.get $at)) (local.get $down))))

  ;; Finds the bracket that matches the one at $at.
  (func $match (param $at i32) (param $step i32) (result i32) (local $depth i32)
    (loop $next
      (local.set $depth (i32.add (local.get $depth) (call $sign (local.get $at) (i32.const 91) (i32.const 93))))
      (if (local.get $depth) (then (local.set $at (i32.add (local.get $at) (local.get $step))) (br $next))))
    (local.get $at))

  (func (export "_start") (local $at i32) (local $cell i32) (local $bracket i32)
    (call $read_script)
    (local.set $at (i32.const 16))
    (local.set $cell (i32.const 32768))
    (loop $next
      (local.set $cell (i32.add (local.get $cell) (call $sign (local.get $at) (i32.const 62) (i32.const 60))))
      (i32.store8 (local.get $cell)
        (i32.add (i32.load8_u (local.get $cell)) (call $sign (local.get $at) (i32.const 43) (i32.const 45))))
      (if (i32.eq (i32.load8_u (local.get $at)) (i32.const 46)) (then
        (i32.store (i32.const 0) (local.get $cell))
        (i32.store (i32.const 4) (i32.const 1))
        (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))
      (local.set $bracket (call $sign (local.get $at) (i32.const 91) (i32.const 93)))
      (if (i32.eq (local.get $bracket) (select (i32.const -1) (i32.const 1) (i32.load8_u (local.get $cell))))
        (then (local.set $at (call $match (local.get $at) (local.get $bracket)))))
      (br_if $next (i32.load8_u (local.tee $at (i32.add (local.get $at) (i32.const 1))))))))
