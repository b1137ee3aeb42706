//! WASI guests on the command line.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

/// Prints its arguments and its environment, each string with its NUL. Then, for each preopen,
/// it prints the name and the contents of `in`, and creates `out`. It exits with the last errno.
const GUEST: &str = r#"(module
    (import "wasi_snapshot_preview1" "args_sizes_get"
        (func $args_sizes (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "args_get" (func $args (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "environ_sizes_get"
        (func $env_sizes (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "environ_get" (func $env (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_prestat_get" (func $prestat (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_prestat_dir_name"
        (func $name (param i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "path_open"
        (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
    (memory (export "memory") 1)
    ;; Two iovecs for address 1024. The length of the first is at 4, where calls leave sizes.
    (data (i32.const 0) "\00\04\00\00\00\00\00\00\00\04\00\00\ff\00\00\00inout")
    (func $print (param $errno i32)
        (i32.store (i32.const 0) (i32.const 1024))
        (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 32))))
    (func (export "_start") (local $dir i32) (local $errno i32)
        (drop (call $args_sizes (i32.const 32) (i32.const 4)))
        (call $print (call $args (i32.const 64) (i32.const 1024)))
        (drop (call $env_sizes (i32.const 32) (i32.const 4)))
        (call $print (call $env (i32.const 64) (i32.const 1024)))
        (local.set $dir (i32.const 3))
        (loop $next
            ;; The last is /dev.
            (if (i32.or (call $prestat (i32.add (local.get $dir) (i32.const 1)) (i32.const 0))
                    (call $prestat (local.get $dir) (i32.const 0)))
                (then (call $exit (local.get $errno))))
            (call $print (call $name (local.get $dir) (i32.const 1024) (i32.load (i32.const 4))))
            (drop (call $open (local.get $dir) (i32.const 0) (i32.const 16) (i32.const 2)
                (i32.const 0) (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 32)))
            (call $print (call $read (i32.load (i32.const 32))
                (i32.const 8) (i32.const 1) (i32.const 4)))
            (local.set $errno (call $open (local.get $dir)
                (i32.const 0) (i32.const 18) (i32.const 3)
                (i32.const 1) (i64.const 64) (i64.const 0) (i32.const 0) (i32.const 32)))
            (local.set $dir (i32.add (local.get $dir) (i32.const 1)))
            (br $next))))"#;

const EROFS: i32 = 69;

struct Run {
    code: Option<i32>,
    stdout: String,
    stderr: String,
    folder: TempDir,
}

/// Runs in a new folder that holds `guest`, `a/in` and `b/in`, and the cache.
fn thinwall(module: impl AsRef<[u8]>, args: &str) -> Run {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("guest"), module).unwrap();
    for name in ["a", "b"] {
        fs::create_dir(folder.path().join(name)).unwrap();
        fs::write(folder.path().join(name).join("in"), format!(" holds {name}. ")).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_thinwall"));
    command.args(args.split(' ')).current_dir(&folder).env("XDG_CACHE_HOME", folder.path());
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { code: output.status.code(), stdout, stderr, folder }
}

#[test]
fn a_wasi_guest_needs_no_option_and_gets_only_what_it_is_given() {
    let run = thinwall(GUEST, "run guest --dir a");
    assert_eq!((run.code, &*run.stdout, &*run.stderr), (Some(0), "guest\0--dir\0a\0", ""));
    assert_eq!(thinwall(GUEST, "run --env A=two\nlines guest").stdout, "guest\0A=two\nlines\0");
}

#[test]
fn a_guest_starts_threads_up_to_its_limit() {
    // It exits with the number of threads that it has started, which never end.
    let module = r#"(module (import "wasi" "thread-spawn" (func $spawn (param i32) (result i32)))
        (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (import "env" "memory" (memory 1 1 shared))
        (func (export "wasi_thread_start") (param i32 i32)
            (drop (memory.atomic.wait32 (i32.const 0) (i32.const 0) (i64.const -1))))
        (func (export "_start") (local $started i32)
            (loop (if (i32.gt_s (call $spawn (i32.const 0)) (i32.const 0))
                (then (local.set $started (i32.add (local.get $started) (i32.const 1))) (br 1))))
            (call $exit (local.get $started))))"#;
    let cases = [
        ("--max-stack 32MiB", 128),
        ("--max-threads 4", 3),
        ("--max-memory 64MiB", 8),
        ("--max-memory 64MiB --max-stack 1MiB", 64),
        ("--max-memory 1MiB", 1),
        ("--max-memory 64MiB --max-threads 21", 20),
    ];
    for (options, started) in cases {
        assert_eq!(
            thinwall(module, &format!("run {options} guest")).code,
            Some(started),
            "{options}"
        );
    }
}

#[test]
fn folders_are_mounted_under_their_names_and_the_writable_ones_first() {
    let cases = [
        ("--dir a --ro-dir b::/data", "a holds a. /data holds b. ", EROFS),
        ("--ro-dir b --dir a::.", ". holds a. b holds b. ", EROFS),
        ("--dir a::/x --dir a::/y", "/x holds a. /y holds a. ", 0),
    ];
    for (options, printed, code) in cases {
        let run = thinwall(GUEST, &format!("run {options} guest"));
        assert_eq!((run.code, run.stdout), (Some(code), format!("guest\0{printed}")));
        assert_eq!(
            ["a/out", "b/out"].map(|out| run.folder.path().join(out).exists()),
            [true, false]
        );
    }
}

#[test]
fn what_keeps_a_wasi_guest_from_starting_is_status_125_with_the_cause() {
    let linux = r#"(module (import "wali" "SYS_getpid" (func)) (func (export "_start")))"#;
    let cases = [
        (GUEST, "run --dir missing guest", "missing for the guest: No such file"),
        (GUEST, "run --ro-dir a/in::/data guest", "a/in for the guest: Not a directory"),
        (&GUEST.replace("\"_start\"", "\"_initialize\""), "run guest", "_start"),
        (&GUEST.replace("\"fd_read\"", "\"fd_reed\""), "run guest", "fd_reed"),
        ("\0asm\r\0\x01\0", "run guest", "component"),
        (linux, "run --linux --dir a::/b --dir b::/b guest", "/b"),
    ];
    for (module, args, cause) in cases {
        let run = thinwall(module, args);
        assert!(run.code == Some(125) && run.stderr.contains(cause), "{args}: {}", run.stderr);
    }
}

#[test]
fn a_wasi_guests_timeout_is_124_and_its_trap_134() {
    let ending = |with| GUEST.replace("(call $exit (local.get $errno))", with);
    let run = thinwall(ending("(loop br 0)"), "run --timeout 20ms guest");
    assert_eq!((run.code, &*run.stderr), (Some(124), "thinwall: guest timed out\n"));
    let run = thinwall(ending("unreachable"), "run guest");
    assert!(run.code == Some(134) && run.stderr.contains("unreachable"), "{}", run.stderr);
}

#[test]
fn a_trace_shows_the_syscalls_that_wasi_became() {
    let trace = thinwall(GUEST, "run --trace --ro-dir a guest").stderr;
    let opens = |line: &str| line.starts_with("openat(") && line.contains("\"in\"");
    assert!(trace.lines().any(opens) && trace.contains("\" holds a. \""), "{trace}");
}

#[test]
fn bench_mounts_folders_too() {
    let run = thinwall(GUEST, "bench --bounds trap --iterations 1 --dir a guest");
    assert!(run.code == Some(0) && run.folder.path().join("a/out").exists(), "{}", run.stderr);
}
