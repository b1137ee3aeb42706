//! Two components in one, both of which use WASI, run as any other guest does.
#![expect(unsafe_code, reason = "loads native code")]

use std::time::Duration;

use thinwall::{Command, Isolation, Limit, Program, Runtime, Target};

use crate::RUNTIME;

const COMPOSED: &str = include_str!("components/composed.wat");
const TEXT: &str = "aé€😀";

fn command(program: &Program, mistake: usize) -> Command {
    program.command().arg(TEXT).args(vec![""; mistake]).clone()
}

#[track_caller]
fn check(command: &Command) {
    let utf16 = Vec::from_iter(TEXT.encode_utf16().flat_map(u16::to_le_bytes));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{:?}", output.status);
    assert_eq!(output.stdout, [TEXT.as_bytes(), &utf16, &utf16, b"dropped\ndone\n"].concat());
}

#[test]
fn wasmtime_wasi_gives_the_same_output_and_traps() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, wat::parse_str(COMPOSED).unwrap()).unwrap();
    let program = RUNTIME.load(&file).unwrap();
    let causes = [(0, ""), (2, "handle"), (3, "borrow"), (4, "cannot leave component instance")];
    for (mistake, cause) in causes {
        let mut peer = std::process::Command::new(env!("CARGO_BIN_EXE_wasi-peer"));
        let theirs = peer.arg("run").arg(file.path()).arg(TEXT).args(vec![""; mistake]).output();
        let (theirs, ours) = (theirs.unwrap(), command(&program, mistake).output().unwrap());
        assert_eq!(ours.stdout, theirs.stdout, "{mistake}");
        assert_eq!(theirs.status.code(), Some(if mistake == 0 { 0 } else { 134 }));
        let trap = ours.status.trap().map(ToString::to_string);
        assert!(trap.is_some() == (mistake > 0) && trap.unwrap_or_default().contains(cause));
    }
}

#[test]
fn an_error_from_run_is_status_1() {
    let output = RUNTIME.load_bytes(COMPOSED).unwrap().command().arg("").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn it_runs_under_every_strategy_and_precompiled() {
    for &bounds in thinwall_tests::strategies() {
        let options = Runtime::builder().bounds(bounds).clone();
        let code = options.precompile_bytes(&Target::default(), COMPOSED).unwrap();
        // SAFETY: this test has compiled the code.
        let program = unsafe { options.build().unwrap().load_precompiled_bytes(code) }.unwrap();
        check(&command(&program, 0));
    }
}

#[test]
fn it_runs_in_a_subprocess() {
    check(command(&RUNTIME.load_bytes(COMPOSED).unwrap(), 0).linux(Isolation::Process));
}

#[test]
fn a_timeout_stops_the_inner_component() {
    let mut command = command(&RUNTIME.load_bytes(COMPOSED).unwrap(), 1);
    let output = command.timeout(Duration::from_millis(200)).output().unwrap();
    assert!(output.status.timed_out());
}

#[test]
fn the_limit_on_memory_is_for_all_its_memories_together() {
    let text = r#"(component
        (core module $m (memory 1) (func (export "grow") (param i32) (result i32) (memory.grow (local.get 0))))
        (core instance $a (instantiate $m))
        (core instance $b (instantiate $m))
        (func (export "a") (param "pages" u32) (result s32) (canon lift (core func $a "grow")))
        (func (export "b") (param "pages" u32) (result s32) (canon lift (core func $b "grow"))))"#;
    let program = RUNTIME.load_bytes(text).unwrap();
    let mut instance = program.command().max_memory(10 << 16).instantiate().unwrap();
    let grown = [("a", 5), ("b", 5), ("b", 3)]
        .map(|(name, pages)| instance.call_typed::<(u32,), i32>(name, (pages,)).unwrap());
    assert_eq!(grown, [1, -1, 1]);
    assert!(instance.usage().hit(Limit::Memory));
}
