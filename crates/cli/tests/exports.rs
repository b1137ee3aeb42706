//! `thinwall run --invoke`, and `--stub-unknown-imports`.

mod folder;

use folder::{Folder, Run};

const REACTOR: &str = r#"(module
    (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
    (memory (export "memory") 1)
    (data (i32.const 0) "\08\00\00\00\06\00\00\00ready\n")
    (func (export "_initialize")
        (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16))))
    (func (export "echo") (param i32 i64 f32 f64 v128) (result i32 i64 f32 f64 v128)
        local.get 0 local.get 1 local.get 2 local.get 3 local.get 4)
    (func (export "same") (param i32) (result i32) local.get 0)
    (func (export "exit") (param i32) (result i32) (call $exit (local.get 0)) i32.const 1)
    (func (export "trap") unreachable)
    (func (export "spin") (loop br 0))
    (func (export "reference") (result funcref) ref.null func))"#;

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("r.wat", REACTOR);
    folder
}

#[track_caller]
fn assert_fails(Run { code, stdout, stderr }: Run, cause: &str) {
    assert_eq!((code, &*stdout), (Some(125), ""), "{stderr}");
    assert!(stderr.contains(cause), "{stderr}");
}

#[test]
fn an_export_gets_numbers_of_its_types_after_initialize_has_run_once() {
    let folder = folder();
    for (call, expected) in [
        ("echo r.wat -1 0x7fffffffffffffff 1.5 -inf 7", "-1\n9223372036854775807\n1.5\n-inf\n7\n"),
        ("same r.wat 4294967295", "-1\n"),
        ("same r.wat -0x80000000", "-2147483648\n"),
        ("_initialize r.wat", ""),
    ] {
        let Run { code, stdout, stderr } = folder.run(&format!("thinwall run --invoke {call}"));
        assert_eq!((code, stdout, &*stderr), (Some(0), format!("ready\n{expected}"), ""));
    }
}

#[test]
fn the_manuals_calls_print_what_it_shows() {
    let folder = Folder::new();
    folder.write("numbers.wat", include_str!("../../../examples/guests/numbers.wat"));
    for page in [include_str!("../../../docs/plugins.md"), include_str!("../../../docs/cli.md")] {
        let (_, rest) = page.split_once("$ thinwall run --invoke ").unwrap();
        let (call, shown) = rest.split_once("```").unwrap().0.split_once('\n').unwrap();
        let call = call.replace("examples/guests/", "");
        assert_eq!(folder.run(&format!("thinwall run --invoke {call}")).stdout, shown);
    }
}

#[test]
fn the_status_is_as_for_a_command() {
    let folder = folder();
    for (options, code, message) in [
        ("--invoke exit r.wat 7", 7, ""),
        ("--invoke exit r.wat 0", 0, ""),
        ("--invoke trap r.wat", 134, "unreachable"),
        ("--timeout 300ms --invoke spin r.wat", 124, "timed out"),
    ] {
        let run = folder.run(&format!("thinwall run {options}"));
        assert_eq!(run.code, Some(code), "{}", run.stderr);
        assert!("ready\n".starts_with(&run.stdout) && run.stderr.contains(message), "{options}");
    }
}

#[test]
fn a_wrong_call_is_refused_before_the_guest_starts() {
    let folder = folder();
    folder.write("empty.wat", "(module)");
    let component = r#"(component (core module $m (func (export "f"))) (core instance $i (instantiate $m))
        (func (export "f") (canon lift (core func $i "f"))))"#;
    folder.write("component.wat", component);
    for (call, cause) in [
        (
            "memory r.wat",
            "only these functions:\n  _initialize: (func)\n  echo: (func (param i32 i64",
        ),
        ("\x1b r.wat", r#"cannot invoke "\u{1b}" in r.wat"#),
        ("f empty.wat", "it exports no functions"),
        ("same r.wat", "(func (param i32) (result i32)): give it 1 argument after the file, not 0"),
        ("trap r.wat 1", "give it 0 arguments after the file, not 1"),
        ("same r.wat 1.5", r#""1.5" is not a number of the type i32"#),
        ("same r.wat 4294967296", "is not a number of the type i32"),
        ("same r.wat -2147483649", "is not a number of the type i32"),
        ("reference r.wat", "only numbers and vectors"),
        ("f component.wat", "it is a component"),
        ("_start tools.wasm", "a Linux guest runs only as a command"),
    ] {
        assert_fails(folder.run(&format!("thinwall run --invoke {call}")), cause);
    }
    assert_fails(folder.run("thinwall run r.wat"), "pass --invoke EXPORT");
}

#[test]
fn a_call_can_have_reports_and_scratches_and_threads() {
    let folder = folder();
    let run =
        folder.run("thinwall run --profile p.json --scratch 1MiB::/tmp --invoke same r.wat 5");
    assert_eq!((run.code, &*run.stdout), (Some(0), "ready\n5\n"), "{}", run.stderr);
    assert!(folder.read("p.json").contains("fd_write"));

    let threaded = r#"(module (import "wasi" "thread-spawn" (func $spawn (param i32) (result i32)))
        (memory 1 1 shared) (func (export "wasi_thread_start") (param i32 i32) (loop br 0))
        (func (export "spawn") (result i32) (call $spawn (i32.const 0))))"#;
    folder.write("threads.wat", threaded);
    let run = folder.run("thinwall run --invoke spawn threads.wat");
    assert_eq!((run.code, &*run.stdout), (Some(0), "1\n"), "{}", run.stderr);
}

#[test]
fn unknown_imports_can_be_stubbed() {
    let folder = Folder::new();
    let module = r#"(module (import "env" "missing" (func $missing))
        (func (export "_start")) (func (export "call") call $missing))"#;
    folder.write("m.wat", module);
    assert_fails(folder.run("thinwall run m.wat"), "unknown import `env::missing`");
    assert_eq!(folder.run("thinwall run --stub-unknown-imports m.wat").code, Some(0));
    let run = folder.run("thinwall run --stub-unknown-imports --invoke call m.wat");
    assert_eq!(run.code, Some(134));
    assert!(run.stderr.contains("it called `env::missing`"), "{}", run.stderr);
}
