//! Imports that nothing provides.

use thinwall::{Host, Isolation, Runtime};

use crate::{BACKENDS, COMPONENT, assert_says, ended, load, precompiled};

const GUEST: &str = r#"(module
    (import "env" "unused" (func (param f32) (result v128)))
    (import "env" "used\n" (func $used (result i32)))
    (import "wasi_snapshot_preview1" "not_in_wasi" (func))
    (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
    (func (export "_start") (call $exit (call $used))))"#;

#[test]
fn a_stub_traps_with_its_name_and_replaces_nothing() {
    for backend in BACKENDS {
        let program = precompiled(&Runtime::builder(), backend, GUEST);
        let mut command = program.command();
        command.stub_unknown_imports();
        for isolation in [Isolation::Process, Isolation::Thread] {
            assert_says(command.linux(isolation).status().unwrap(), r"it called `env::used\n`");
        }
        command.host_fn("env", "used\n", |_: &mut Host<'_>| Ok(5));
        assert_eq!(command.status().unwrap().code(), Some(5));
        assert_says(program.command().status().unwrap_err(), "3 unknown imports");
    }
}

#[test]
fn a_linux_guest_and_a_component_get_stubs_too() {
    let wali = GUEST.replace("wasi_snapshot_preview1", "wali").replace("proc_exit", "SYS_exit");
    let status = load(wali).command().stub_unknown_imports().linux(Isolation::Process).status();
    assert_says(status.unwrap(), "it called `env::used");

    let mut instance = load(COMPONENT).command().stub_unknown_imports().instantiate().unwrap();
    assert_says(ended(instance.call_typed::<_, u32>("run", ())), "it called `tick`");
}

#[test]
fn only_functions_are_stubbed() {
    let program = load(r#"(module (import "env" "f" (func)) (import "env" "g" (global i32)))"#);
    let error = program.command().stub_unknown_imports().instantiate().unwrap_err();
    assert_says(error, "unknown import `env::g`");
}
