//! `Runtime`, `Command` and `Child`.

use std::error::Error as _;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::thread;

use thinwall::{Command, Error, Inspection, Runtime, Stdio, Syscall, kernel};
use thinwall_tests::{TOOLS, command};

#[test]
fn one_command_runs_on_many_threads_at_once() {
    let mut cat: Command = command(TOOLS);
    cat.arg("cat").stdin(Stdio::bytes("again"));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(cat.output().unwrap().stdout, b"again"));
        }
    });
}

#[test]
fn input_and_both_captures_outgrow_a_pipe_without_deadlock() {
    let input: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    let mut cat = command(TOOLS);
    cat.arg("cat").args(["/missing"; 3000]).arg("/dev/stdin").stdin(Stdio::bytes(input.clone()));
    let output = cat.output().unwrap();
    assert!(output.stdout == input && output.stderr.len() > 1 << 16);
    assert_eq!(cat.stdout(Stdio::piped()).status().unwrap().code(), Some(1));
}

#[test]
fn pipes_carry_a_conversation() {
    let mut child =
        command(TOOLS).arg("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut echo = [0; 4];
    child.stdin.as_mut().unwrap().write_all(b"ping").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut echo).unwrap();
    assert_eq!(&echo, b"ping");
    assert!(child.wait().unwrap().success());
}

#[test]
fn streams_can_be_files_and_are_null_by_default() {
    let folder = tempfile::tempdir().unwrap();
    let (from, to) = (folder.path().join("from"), folder.path().join("to"));
    fs::write(&from, "contents").unwrap();
    let mut cat = command(TOOLS);
    assert_eq!(cat.arg("cat").output().unwrap().stdout, b"");
    let output =
        cat.stdin(File::open(from).unwrap()).stdout(File::create(&to).unwrap()).output().unwrap();
    assert_eq!((output.stdout, fs::read(to).unwrap()), (Vec::new(), b"contents".to_vec()));
}

#[test]
fn the_guest_gets_its_directory_and_only_its_own_environment() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("here"), "here\n").unwrap();
    let mut cat = command(TOOLS);
    cat.args(["cat", "here", "/dev/fd/environment"]).current_dir(&folder);
    cat.envs([("B", "first"), ("A", "x=y"), ("B", "")]);
    assert_eq!(cat.output().unwrap().stdout, b"here\nA=x=y\nB=\n");
}

#[test]
fn what_cannot_be_passed_is_an_error_before_the_guest_runs() {
    let cause = |command: &mut Command| match command.status() {
        Err(Error::Start { source, .. }) => source,
        other => panic!("{other:?}"),
    };
    let tools = command(TOOLS);
    assert!(matches!(cause(tools.clone().arg("a\0b")), kernel::Error::InvalidArgument(_)));
    for (name, value) in [("", "x"), ("A=", "x"), ("A", "\0")] {
        assert!(matches!(
            cause(tools.clone().env(name, value)),
            kernel::Error::InvalidEnvironment(_)
        ));
    }
    let mut upstream =
        command(r#"(module (import "wali" "__get_init_envfile" (func)) (func (export "_start")))"#);
    for isolation in [thinwall::Isolation::Thread, thinwall::Isolation::Process] {
        let error = cause(upstream.linux(isolation).env("A", "x\nB=y"));
        assert!(matches!(error, kernel::Error::InvalidEnvironment(name) if name == "A"));
    }
    let missing = cause(tools.clone().current_dir("/missing"));
    assert!(missing.to_string().contains("/missing") && missing.source().is_some());
    assert!(matches!(cause(&mut command("(module)")), kernel::Error::NoEntryPoint));
    assert!(matches!(tools.clone().stdout(Stdio::bytes("")).status(), Err(Error::Stdio { .. })));
}

#[test]
fn linux_has_to_be_granted() {
    let runtime = Runtime::new().unwrap();
    let refused = runtime.load_bytes(TOOLS).unwrap().command().status();
    assert!(matches!(refused, Err(Error::LinuxNotGranted { .. })));
    let pure = runtime.load_bytes(r#"(module (func (export "_start")))"#).unwrap();
    assert!(pure.command().status().unwrap().success());
}

#[test]
fn a_module_that_cannot_load_gets_an_error_that_names_the_cause() {
    let modules: [(&[u8], &str); 8] = [
        (b"", "it is empty"),
        (b"\x7fELF\x02\x01", "not WebAssembly"),
        (&TOOLS[..100], "cut off"),
        (b"\0asm\x0d\0\x01\0", "`wasi:cli/run`"),
        (b"(module (func oops))", "unknown operator"),
        (br#"(module (import "env" "f\1b[2J" (func)))"#, r"env::f\u{1b}[2J"),
        (br#"(module (import "wali" "__missing" (func)))"#, "wali::__missing"),
        (br#"(module (import "wali" "SYS_read" (func (param f32))))"#, "wali.SYS_read"),
    ];
    let runtime = Runtime::new().unwrap();
    for (module, cause) in modules {
        let error = runtime
            .load_bytes(module)
            .and_then(|it| it.command().linux(thinwall::Isolation::Thread).status());
        let error = error.unwrap_err();
        let reason = match &error {
            Error::Start { source, .. } => source.to_string(),
            _ => error.to_string(),
        };
        assert!(reason.contains(cause), "{reason}");
    }
    assert!(matches!(runtime.load("/missing.wasm"), Err(Error::Read { .. })));
}

#[test]
fn a_trap_is_a_status_with_the_output_so_far_and_a_backtrace() {
    let module = r#"(module (import "wali" "SYS_write" (func (param i32 i32 i32)))
        (memory (export "memory") 1) (data (i32.const 0) "so far")
        (func $inner (@name "in\1bner") unreachable)
        (func $outer (export "_start") (call 0 (i32.const 1) (i32.const 0) (i32.const 6)) call $inner))"#;
    let output = command(module).output().unwrap();
    assert_eq!(output.stdout, b"so far");
    assert_eq!(output.status.to_string(), "trapped: wasm `unreachable` instruction executed");
    assert_eq!(
        output.status.trap().unwrap().backtrace().collect::<Vec<_>>(),
        [r"in\u{1b}ner", "outer"]
    );
}

#[test]
fn each_import_links_at_the_type_that_its_module_declares() {
    // The status is ENOSYS + EBADF + the low bits of a wide argument.
    let module = r#"(module
        (import "wali" "SYS_invented" (func $invented (param i32 i64) (result i32)))
        (import "wali" "SYS_lseek" (func $lseek (param i64) (result i64)))
        (import "wali" "SYS_exit" (func $exit (param i64)))
        (import "wali" "SYS_exit" (func (param i64)))
        (func (export "_start") (call $exit (i64.sub
            (i64.const 0x700000064)
            (i64.add (call $lseek (i64.const 9))
                (i64.extend_i32_s (call $invented (i32.const 0) (i64.const 0))))))))"#;
    assert_eq!(command(module).status().unwrap().code(), Some(38 + 9 + 100));
}

#[test]
fn what_is_not_supported_fails_clearly() {
    let module = |body: &str| {
        format!(
            r#"(module (import "wali" "longjmp" (func $longjmp (param i32 i32)))
                (import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32) (result i32)))
                (import "wali" "__cl_copy_argv" (func $argv (param i32 i32)))
                (import "wali" "SYS_exit" (func $exit (param i32)))
                (memory (export "memory") 1)
                (func (export "_start") {body}))"#
        )
    };
    let cases = [
        ("(call $longjmp (i32.const 0) (i32.const 1))", "that setjmp never set"),
        ("(call $argv (i32.const 0) (i32.const 5))", "argument 5 of 1"),
        ("(call $argv (i32.const -1) (i32.const 0))", "cannot be written"),
        (
            "(call $exit (i32.sub (i32.const 0) (call $spawn (i32.const 0) (i32.const 0))))",
            "status 38",
        ),
    ];
    for (body, expected) in cases {
        let status = command(module(body)).status().unwrap().to_string();
        assert!(status.contains(expected), "{status}");
    }
}

#[test]
fn inspection_sorts_the_imports() {
    let module = r#"(module (import "wali" "SYS_fork" (func)) (import "wali" "SYS_read" (func))
        (import "env" "SYS_write" (func)) (import "wali" "SYS_invented" (func)))"#;
    let inspection = Inspection::of_bytes(module).unwrap();
    assert_eq!(inspection.syscalls(), [Syscall::read, Syscall::fork].into());
    assert!(inspection.other_imports().eq([("env", "SYS_write"), ("wali", "SYS_invented")]));
}
