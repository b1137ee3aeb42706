//! The command line, as a script would use it.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use tempfile::TempDir;

/// Prints its arguments, each with its NUL, then its environment, and exits
/// with the number of its arguments.
const ECHO: &str = r#"(module
    (import "wali" "__cl_get_argc" (func $argc (result i32)))
    (import "wali" "__cl_get_argv_len" (func $len (param i32) (result i32)))
    (import "wali" "__cl_copy_argv" (func $copy (param i32 i32)))
    (import "wali" "__get_init_envfile" (func $environment (param i32 i32) (result i32)))
    (import "wali" "SYS_open" (func $open (param i32) (result i32)))
    (import "wali" "SYS_read" (func $read (param i32 i32 i32) (result i32)))
    (import "wali" "SYS_write" (func $write (param i32 i32 i32)))
    (import "wali" "SYS_exit" (func $exit (param i32)))
    (import "wali" "SYS_ptrace" (func))
    (memory (export "memory") 1)
    (func (export "_start") (local $n i32)
        (loop $next
            (call $copy (i32.const 8) (local.get $n))
            (call $write (i32.const 1) (i32.const 8) (i32.add (call $len (local.get $n)) (i32.const 1)))
            (local.tee $n (i32.add (local.get $n) (i32.const 1)))
            (br_if $next (i32.lt_u (call $argc))))
        (if (call $environment (i32.const 8) (i32.const 1000)) (then
            (call $write (i32.const 1) (i32.const 8)
                (call $read (call $open (i32.const 8)) (i32.const 8) (i32.const 1000)))))
        (call $exit (local.get $n))))"#;

struct Run {
    status: ExitStatus,
    stdout: String,
    stderr: String,
    folder: TempDir,
}

/// Runs in a new folder that holds `guest.wat` and `vars.env`, and the cache.
fn thinwall(module: &str, args: &str) -> Run {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("guest.wat"), module).unwrap();
    fs::write(folder.path().join("vars.env"), "A=file\r\nB=file\r\n").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_thinwall"));
    command.args(args.split(' ')).current_dir(&folder).env("XDG_CACHE_HOME", folder.path());
    let output = command.env("FROM_HOST", "host").output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { status: output.status, stdout, stderr, folder }
}

#[test]
fn everything_after_the_file_is_the_guests() {
    let run = thinwall(ECHO, "run --linux guest.wat --trace -- -h --help");
    assert_eq!(run.stdout, "guest.wat\0--trace\0--\0-h\0--help\0");
    assert_eq!((run.status.code(), &*run.stderr), (Some(5), ""));
    assert_eq!(thinwall(ECHO, "run --linux guest.wat -- x").stdout, "guest.wat\0--\0x\0");
}

#[test]
fn options_override_the_environment_file() {
    let run = thinwall(
        ECHO,
        "run --linux --env A=option --env-file vars.env --env FROM_HOST --env UNSET guest.wat",
    );
    assert_eq!(run.stdout, "guest.wat\0A=option\nB=file\nFROM_HOST=host\n");
}

#[test]
fn the_first_argument_can_be_set() {
    // With a report, the guest runs in a child of the command.
    for report in ["", "--profile p.json "] {
        let run = thinwall(ECHO, &format!("run --linux {report}--argv0 -bash guest.wat x"));
        assert_eq!(run.stdout, "-bash\0x\0");
    }
    let run =
        thinwall(r#"(module (func (export "_start") unreachable))"#, "run --argv0 x guest.wat");
    assert!(run.stderr.starts_with("thinwall: guest.wat trapped"), "{}", run.stderr);
}

#[test]
fn the_hosts_variables_are_inherited_on_request_and_beneath_the_options() {
    let variables = |options: &str| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("guest.wat"), ECHO).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_thinwall"));
        command.args(["run", "--linux", "--no-cache"]).args(options.split_whitespace());
        command.env_clear().envs([("A", "host"), ("B", "host"), ("C", "two\nlines")]);
        let output = command.arg("guest.wat").current_dir(&folder).output().unwrap();
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
    };
    assert_eq!(variables(""), ["guest.wat\0", ""]);
    let [inherited, message] = variables("--env A=option --inherit-env");
    assert_eq!(inherited, "guest.wat\0A=option\nB=host\n");
    assert!(message.contains(r#""C" is not passed on"#), "{message}");
}

#[test]
fn what_keeps_a_guest_from_starting_is_status_125_with_the_cause() {
    let cases = [
        (ECHO, "run guest.wat", "--linux"),
        (ECHO, "run --linux missing.wasm", "cannot read missing.wasm: No such file"),
        (ECHO, "run --linux --env-file missing guest.wat", "cannot read missing"),
        (ECHO, "run --linux --timeout soon guest.wat", "--timeout"),
        (ECHO, "run --linux --bounds guard guest.wat", "none, clamp, trap, mprotect, uffd"),
        (ECHO, "run --linux --max-memory lots guest.wat", "such as 64MiB"),
        (ECHO, "run --linux --max-memory -1 guest.wat", "such as 64MiB"),
        (ECHO, "run --linux --max-memory 64 guest.wat", "64 bytes is less than a page"),
        (ECHO, "run --linxu guest.wat", "--linxu"),
        ("(module)", "run guest.wat", "guest.wat: the module does not export a function `_start`"),
        ("hello", "inspect guest.wat", "guest.wat: it is not WebAssembly"),
    ];
    for (module, args, cause) in cases {
        let run = thinwall(module, args);
        assert!(
            run.status.code() == Some(125) && run.stderr.contains(cause),
            "{args}: {}",
            run.stderr
        );
    }
}

#[test]
fn a_timeout_is_124_and_a_trap_134_with_a_backtrace() {
    let run = thinwall(
        r#"(module (func (export "_start") (loop br 0)))"#,
        "run --timeout 20ms guest.wat",
    );
    assert_eq!((run.status.code(), &*run.stderr), (Some(124), "thinwall: guest.wat timed out\n"));
    let run =
        thinwall(r#"(module (func $culprit (export "_start") unreachable))"#, "run guest.wat");
    assert!(run.status.code() == Some(134) && run.stderr.contains("0: culprit"), "{}", run.stderr);
}

#[test]
fn a_stray_access_traps_unless_the_strategy_gives_that_up() {
    let module = r#"(module (memory 1)
        (func (export "_start") (i32.store (i32.const 100000) (i32.const 1))))"#;
    for (bounds, code) in
        [("none", 0), ("clamp", 0), ("trap", 134), ("mprotect", 134), ("uffd", 134)]
    {
        let run = thinwall(module, &format!("run --bounds {bounds} guest.wat"));
        let unavailable = run.status.code() == Some(125) && run.stderr.contains("uffd");
        assert!(run.status.code() == Some(code) || unavailable, "{bounds}: {}", run.stderr);
    }
}

#[test]
fn memory_grows_up_to_its_cap() {
    let module = r#"(module (import "wali" "SYS_exit" (func $exit (param i32))) (memory 1)
        (func (export "_start")
            (loop (br_if 0 (i32.ne (memory.grow (i32.const 1)) (i32.const -1))))
            (call $exit (memory.size))))"#;
    assert_eq!(thinwall(module, "run --linux --max-memory 2MiB guest.wat").status.code(), Some(32));
}

#[test]
fn the_command_dies_of_the_signal_that_ended_the_guest() {
    let module = r#"(module (import "wali" "SYS_getpid" (func $getpid (result i32)))
        (import "wali" "SYS_kill" (func $kill (param i32 i32)))
        (func (export "_start") (call $kill (call $getpid) (i32.const 15))))"#;
    assert_eq!(thinwall(module, "run --linux guest.wat").status.signal(), Some(15));
}

#[test]
fn a_trace_goes_to_standard_error() {
    let run = thinwall(ECHO, "run --linux --trace guest.wat");
    assert_eq!(
        run.stderr,
        "write(1, \"guest.wat\\000\", 10) = 10\nexit(1) = ?\n+++ exited with 1 +++\n"
    );
}

#[test]
fn code_is_cached_unless_that_is_turned_off() {
    let entries = |args| {
        let run = thinwall(ECHO, args);
        fs::read_dir(run.folder.path().join("thinwall/code")).map_or(0, Iterator::count)
    };
    assert_eq!(
        [entries("run --linux guest.wat"), entries("run --linux --no-cache guest.wat")],
        [1, 0]
    );
}

#[test]
fn inspect_says_which_syscalls_are_unsupported() {
    let report = thinwall(ECHO, "inspect guest.wat").stdout;
    let expected = "Supported syscalls: 4\n  exit open read write\n\n\
        Unsupported syscalls: 1\n  ptrace               EPERM: it would expose the host's memory\n";
    assert!(report.starts_with(expected), "{report}");
}
