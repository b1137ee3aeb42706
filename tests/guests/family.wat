;; Starts two children, which each print a line and stay for a minute, and then waits for
;; the end of its input. One is native, and leaves an orphan. The other is an orphan itself.
;; Each is in a session of its own.
(module
    (import "wali" "SYS_fork" (func $fork (result i32)))
    (import "wali" "SYS_setsid" (func $setsid))
    (import "wali" "SYS_execve" (func $execve (param i32 i32 i32)))
    (import "wali" "SYS_read" (func $read (param i32 i32 i32)))
    (import "wali" "SYS_write" (func $write (param i32 i32 i32)))
    (import "wali" "SYS_nanosleep" (func $nanosleep (param i32 i32)))
    (import "wali" "SYS_exit_group" (func $exit (param i32)))
    (memory (export "memory") 1)
    (data (i32.const 16) "\3c")
    (data (i32.const 32) "wasm\n")
    (data (i32.const 48) "\40\00\00\00\48\00\00\00\4b\00\00\00")
    (data (i32.const 64) "/bin/sh\00-c\00(sleep 60 &); echo native; sleep 60")
    (func (export "_start")
        (if (i32.eqz (call $fork)) (then
            (call $setsid)
            (call $execve (i32.const 64) (i32.const 48) (i32.const 0))
            unreachable))
        (if (i32.eqz (call $fork)) (then
            (call $setsid)
            (if (i32.eqz (call $fork)) (then
                (call $write (i32.const 1) (i32.const 32) (i32.const 5))
                (call $nanosleep (i32.const 16) (i32.const 0))))
            (call $exit (i32.const 0))))
        (call $read (i32.const 0) (i32.const 256) (i32.const 1))))
