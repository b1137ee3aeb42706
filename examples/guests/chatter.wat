;; A wasteful WASI command, for the example `profile`. It writes 5,000 short lines to logs/today,
;; and looks up the file's size after each.
(module
  (import "wasi_snapshot_preview1" "path_open"
    (func $path_open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_filestat_get"
    (func $path_filestat_get (param i32 i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))

  (memory (export "memory") 1)
  (global $RESULT i32 (i32.const 64))
  (global $IOVEC i32 (i32.const 8)) (data (i32.const 8) "\10\00\00\00" "\0c\00\00\00" "all is well\n")
  (global $NAME i32 (i32.const 32)) (data (i32.const 32) "logs/today")
  (global $NAME_LEN i32 (i32.const 10))

  (global $FOLDER i32 (i32.const 3))
  (global $CREATE i32 (i32.const 1))
  (global $MAY_WRITE i64 (i64.const 64))

  (func $check (param $errno i32)
    (if (local.get $errno) (then unreachable)))

  (func (export "_start") (local $file i32) (local $lines i32)
    (call $check
      (call $path_open (global.get $FOLDER) (i32.const 0) (global.get $NAME) (global.get $NAME_LEN)
        (global.get $CREATE) (global.get $MAY_WRITE) (i64.const 0) (i32.const 0) (global.get $RESULT)))
    (local.set $file (i32.load (global.get $RESULT)))
    (loop $again
      (call $check
        (call $fd_write (local.get $file) (global.get $IOVEC) (i32.const 1) (global.get $RESULT)))
      (call $check
        (call $path_filestat_get (global.get $FOLDER) (i32.const 0)
          (global.get $NAME) (global.get $NAME_LEN) (global.get $RESULT)))
      (local.set $lines (i32.add (local.get $lines) (i32.const 1)))
      (br_if $again (i32.lt_u (local.get $lines) (i32.const 5000))))))
