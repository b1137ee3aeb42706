//! A component whose exports the host calls.

use serde::de::IgnoredAny;
use thinwall::wasmtime::format_err;
use thinwall::{Command, Host, Program, Resource};

use crate::{fails, load};

const PLUGIN: &[u8] = include_bytes!("../../plugin/plugin.wasm");

fn command(program: &Program) -> Command {
    let mut command = program.command();
    for name in ["change", "log", "counter.new", "counter.add", "counter.merge"] {
        command.host_fn_typed("test:plugin/host", name, |_: &mut Host<'_>, _: IgnoredAny| {
            Err::<(), _>(format_err!("it is not expected"))
        });
    }
    command
}

#[test]
fn typed_calls_and_resources_work_in_a_snapshot() {
    let mut original = command(&load(PLUGIN)).instantiate().unwrap();
    let old: Resource = original.call_typed("page.new", ("old",)).unwrap();
    let snapshot = original.snapshot().unwrap();
    for program in [&snapshot, &snapshot, &load(snapshot.to_bytes().unwrap())] {
        let mut plugin = command(program).instantiate().unwrap();
        let new: Resource = plugin.call_typed("page.new", ("new",)).unwrap();
        assert_eq!(plugin.call_typed::<_, String>("page.title", (new,)).unwrap(), "new");
        assert_eq!(plugin.call_typed::<_, u32>("live-pages", ()).unwrap(), 2);
        fails(plugin.call_typed::<_, String>("page.title", (old,)), "another instance's");
    }
    assert_eq!(original.call_typed::<_, u32>("live-pages", ()).unwrap(), 1);
}

const KEEPER: &str = r#"(component
    (import "token" (type $token (sub resource)))
    (core module $m
        (func (export "keep") (param i32)) (func (export "first") (result i32) (i32.const 1)))
    (core instance $i (instantiate $m))
    (func (export "keep") (param "token" (own $token)) (canon lift (core func $i "keep")))
    (func (export "give") (result (own $token)) (canon lift (core func $i "first"))))"#;

#[test]
fn a_resource_of_the_hosts_cannot_be_captured() {
    let mut keeper = load(KEEPER).command().instantiate().unwrap();
    let token = keeper.resources().insert("token", 7).unwrap();
    keeper.snapshot().unwrap();
    keeper.call_typed::<_, ()>("keep", (token,)).unwrap();
    fails(keeper.snapshot(), "it owns a `token` of the host's");
    let token: Resource = keeper.call_typed("give", ()).unwrap();
    assert_eq!(keeper.resources().remove::<i32>(token).unwrap(), 7);
    keeper.snapshot().unwrap();
}

/// A snapshot is a core module, so its author can replace the code that checks handles.
#[test]
fn a_forged_snapshot_cannot_take_a_resource_that_it_was_not_given() {
    let genuine = load(KEEPER).command().instantiate().unwrap().snapshot().unwrap();
    let genuine = genuine.to_bytes().unwrap();
    let world = &genuine[crate::stored::section(&genuine, "thinwall.world")];
    let world = String::from_iter(world.iter().map(|byte| format!("\\{byte:02x}")));
    let forged = format!(
        r#"(module (@custom "thinwall.world" "{world}")
        (func (export "$root#give") (result i32) (i32.const 1))
        (func (export "cabi_handle_take") (param i32 i32 i32) (result i32) (i32.const 1)))"#
    );
    let mut thief = load(forged).command().instantiate().unwrap();
    let token = thief.resources().insert("token", 7).unwrap();
    fails(thief.call_typed::<_, Resource>("give", ()), "a resource that it does not have");
    assert_eq!(thief.resources().remove::<i32>(token).unwrap(), 7);
}
