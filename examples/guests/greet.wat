;; A WASI command that prints greeting.txt from its first folder, and then tries to delete it.
;; It exits with the error number of the first call that fails.
(module
  (import "wasi_snapshot_preview1" "path_open"
    (func $path_open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_unlink_file"
    (func $path_unlink_file (param i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_read" (func $fd_read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $proc_exit (param i32)))

  (memory (export "memory") 1)
  (global $RESULT i32 (i32.const 0))
  ;; 4096 bytes at address 256.
  (global $IOVEC i32 (i32.const 8)) (data (i32.const 8) "\00\01\00\00" "\00\10\00\00")
  (global $NAME i32 (i32.const 16)) (data (i32.const 16) "greeting.txt")
  (global $NAME_LEN i32 (i32.const 12))

  (global $STDOUT i32 (i32.const 1))
  (global $FOLDER i32 (i32.const 3))
  (global $FOLLOW i32 (i32.const 1))
  (global $MAY_READ i64 (i64.const 2))

  (func $check (param $errno i32)
    (if (local.get $errno) (then (call $proc_exit (local.get $errno)))))

  (func (export "_start")
    (call $check
      (call $path_open (global.get $FOLDER) (global.get $FOLLOW)
        (global.get $NAME) (global.get $NAME_LEN)
        (i32.const 0) (global.get $MAY_READ) (i64.const 0) (i32.const 0) (global.get $RESULT)))
    (call $check
      (call $fd_read (i32.load (global.get $RESULT)) (global.get $IOVEC) (i32.const 1)
        (global.get $RESULT)))
    (i32.store offset=4 (global.get $IOVEC) (i32.load (global.get $RESULT)))
    (call $check
      (call $fd_write (global.get $STDOUT) (global.get $IOVEC) (i32.const 1) (global.get $RESULT)))
    (call $check
      (call $path_unlink_file (global.get $FOLDER) (global.get $NAME) (global.get $NAME_LEN)))))
