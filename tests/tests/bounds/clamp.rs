//! The code that the clamp pass writes, and the ways in which its limit could go stale.

use std::thread;

use thinwall::memory::Bounds;
use thinwall::rewrite::internal::Plan;
use thinwall::wasmtime::{Caller, Extern, Linker, Store, Val};
use wasmparser::{Operator, Parser, Payload};

use crate::accesses::ACCESSES;
use crate::guest::{Guest, Host, PAGE};

/// The instructions of a module once it is clamped, without their immediates.
fn clamped(wat: &str) -> Vec<String> {
    let wasm = wat::parse_str(wat).unwrap();
    let (wasm, _) = Plan { guest: None, clamp: true, image: false }.apply(&wasm).unwrap();
    wasmparser::validate(&wasm).unwrap();
    let name = |operator: Operator<'_>| format!("{operator:?}").split(' ').next().unwrap().into();
    let mut names = Vec::new();
    for payload in Parser::new(0).parse_all(&wasm) {
        if let Payload::CodeSectionEntry(body) = payload.unwrap() {
            let operators = body.get_operators_reader().unwrap();
            names.extend(operators.into_iter().map(|operator| name(operator.unwrap())));
        }
    }
    names
}

fn count(names: &[String], wanted: &str) -> usize {
    names.iter().filter(|name| *name == wanted).count()
}

#[test]
fn every_access_gets_one_select_and_no_branch_or_call() {
    for (access, offset) in ACCESSES.iter().flat_map(|access| [0, 8, 1 << 20].map(|o| (access, o)))
    {
        let names = clamped(&format!(
            "(module (memory 1) (memory 1 2 shared)
                (func (param i32) (param $value v128) (result v128) local.get 0 {}))",
            access.code(1, offset),
        ));
        assert_eq!(count(&names, "Select"), 1, "{names:?}");
        let control = ["If", "Br", "Call", "Unreachable"];
        assert!(!names.iter().any(|name| control.iter().any(|c| name.starts_with(c))), "{names:?}");
    }
}

#[test]
fn only_a_constant_address_within_the_minimum_size_goes_unclamped() {
    for (code, selects) in [
        ("(drop (i32.load offset=8 (i32.const 1024)))", 0),
        ("(i32.store (i32.const 1024) (i32.add (local.get 0) (i32.const 1)))", 0),
        ("(i32.store (local.get 0) (i32.const 1024))", 1),
        ("(drop (i32.load (i32.const 65540)))", 1),
        ("(drop (i32.load offset=65000 (i32.const 1024)))", 1),
        ("(drop (i32.load offset=8 (i32.const -4)))", 1),
        ("(drop (i32.load (i32.load (i32.const 0))))", 1),
        ("local.get 0 if (result i32) local.get 0 else i32.const 0 end i32.load drop", 1),
        ("i32.const 0 (loop (param i32) i32.load (br_if 0 (local.get 0)) drop)", 1),
    ] {
        let names = clamped(&format!("(module (memory 1) (func (param i32) {code}))"));
        assert_eq!(count(&names, "Select"), selects, "{code}");
    }
}

#[test]
fn the_limit_is_loaded_only_when_it_is_needed_and_may_have_changed() {
    const LOAD: &str = "(drop (i32.load (local.get 0)))";
    const ATOMIC: &str = "(drop (i32.atomic.load (local.get 0)))";
    let names = |limits: &str, code: &str| {
        clamped(&format!("(module (memory {limits}) (func $f) (func (param i32) {code}))"))
    };
    for (limits, code, loads) in [
        ("1", "call $f".to_owned(), 0),
        ("1", format!("call $f call $f {LOAD} {LOAD} (block {LOAD}) {LOAD} call $f"), 1),
        ("1", format!("{LOAD} call $f {LOAD}"), 2),
        ("1", format!("{ATOMIC} {LOAD}"), 1),
        ("1 2 shared", format!("{ATOMIC} {LOAD}"), 2),
        ("1 1", format!("{LOAD} call $f {LOAD}"), 0),
    ] {
        assert_eq!(count(&names(limits, &code), "MemorySize"), loads, "{limits}: {code}");
    }

    let nest = names("1", &format!("(loop (loop {LOAD}) {LOAD})"));
    assert_eq!((&*nest[1], count(&nest, "MemorySize")), ("MemorySize", 1), "{nest:?}");
}

/// Loads the limit.
const TOUCH: &str = "(drop (i32.load (local.get $zero)))";
/// Stores in the second page, or with an old limit at the start of it.
const MARK: &str =
    "(i32.store8 offset=100 (i32.add (local.get $zero) (i32.const 65536)) (i32.const 7))";
const GROW: &str = "(drop (memory.grow (i32.const 1)))";

fn assert_marks_the_new_page(guest: &mut Guest, context: &str) {
    guest.call("run", &[Val::I32(0)]).unwrap();
    let page = &guest.bytes(0)[usize::try_from(PAGE).unwrap()..];
    assert_eq!((page[0], page[100]), (0, 7), "{context}");
}

#[test]
fn an_access_sees_growth_by_every_path() {
    let host = Host::new(Bounds::Clamp);
    let mut linker = Linker::new(&host.engine);
    let grow = |mut caller: Caller<'_, ()>| {
        let memory = caller.get_export("m0").and_then(Extern::into_memory).unwrap();
        memory.grow(&mut caller, 1).map(drop)
    };
    linker.func_wrap("host", "grow", grow).unwrap();

    let twice = "(br_if 0 (local.tee $again (i32.eqz (local.get $again))))";
    for code in [
        format!("{GROW} {MARK}"),
        format!("call $grow {MARK}"),
        format!("call $host {MARK}"),
        format!("(call_indirect (i32.const 0)) {MARK}"),
        format!("(call_ref $void (ref.func $grow)) {MARK}"),
        format!("(block (block call $grow br 1) {TOUCH}) {MARK}"),
        format!("(if (i32.eqz (local.get $zero)) (then call $grow) (else {TOUCH})) {MARK}"),
        format!("call $grow (if (local.get $zero) (then {TOUCH}) (else {MARK}))"),
        format!("call $grow (if (local.get $zero) (then {TOUCH})) {MARK}"),
        format!("call $grow (loop {MARK})"),
        format!("(loop {MARK} call $grow {twice})"),
        format!("(block (try_table (catch_all 0) call $throw {TOUCH}) {TOUCH}) {MARK}"),
        format!(
            "(loop (if (local.get $again) (then {MARK}) (else
                (local.set $again (i32.const 1)) (try_table (catch $tag 1) call $throw {TOUCH}))))"
        ),
    ] {
        let wat = format!(
            r#"(module (type $void (func)) (import "host" "grow" (func $host))
                (memory (export "m0") 1) (table funcref (elem $grow)) (tag $tag)
                (func $grow {GROW}) (func $throw {GROW} throw $tag)
                (func (export "run") (param $zero i32) (result i32) (local $again i32)
                    {TOUCH} {code} i32.const 0))"#
        );
        let mut guest = host.guest_in(Store::new(&host.engine, ()), &linker, &wat);
        assert_marks_the_new_page(&mut guest, &code);
    }
}

#[test]
fn an_access_sees_growth_through_another_import_of_its_memory() {
    let host = Host::new(Bounds::Clamp);
    let mut owner = host.guest(r#"(module (memory (export "m0") 1))"#);
    let mut linker = Linker::new(&host.engine);
    linker.instance(&mut owner.store, "owner", owner.instance).unwrap();
    let wat = format!(
        r#"(module (memory (export "m0") (import "owner" "m0") 1) (memory (import "owner" "m0") 1)
            (func (export "run") (param $zero i32) (result i32)
                {TOUCH} (memory.grow 1 (i32.const 1)) {MARK}))"#
    );
    assert_marks_the_new_page(&mut host.guest_in(owner.store, &linker, &wat), "an alias");
}

#[test]
fn an_access_sees_growth_by_a_thread_with_which_it_has_synchronised() {
    let host = Host::new(Bounds::Clamp);
    for grown in ["(i32.atomic.load (i32.const 4))", "(i32.eq (memory.size) (i32.const 2))"] {
        let mut waiter = host.guest(&format!(
            r#"(module (memory (export "m0") 1 2 shared)
                (func (export "run") (param $zero i32) (result i32)
                    (i32.store (local.get $zero) (i32.const 1))
                    (loop (br_if 0 (i32.eqz {grown}))) {MARK} i32.const 0))"#
        ));
        let (store, mut linker) = (Store::new(&host.engine, ()), Linker::new(&host.engine));
        linker.define(&store, "waiter", "m0", waiter.memory(0)).unwrap();
        let wat = format!(
            r#"(module (memory (import "waiter" "m0") 1 2 shared)
                (func (export "run") (result i32)
                    (loop (br_if 0 (i32.eqz (i32.atomic.load (i32.const 0)))))
                    {GROW} (i32.atomic.rmw.xchg (i32.const 4) (i32.const 1))))"#
        );
        let mut grower = host.guest_in(store, &linker, &wat);
        thread::scope(|scope| {
            scope.spawn(|| grower.call("run", &[]).map(drop).unwrap());
            assert_marks_the_new_page(&mut waiter, grown);
        });
    }
}
