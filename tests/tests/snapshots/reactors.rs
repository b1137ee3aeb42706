//! A reactor, captured between two calls.

use thinwall::{Instance, Isolation, Limit, Program, Runtime};

use crate::{fails, load};

/// `change` changes each kind of state, and `describe` returns all of it.
const STATEFUL: &str = r#"(module
    (memory $first (export "memory") 1) (memory $second 1)
    (data (memory $first) (i32.const 8) "\07") (data $passive "x")
    (global $starts (mut i32) (i32.const 0)) (global $wide (mut v128) (v128.const i64x2 0 0))
    (global $real (mut f64) (f64.const 0)) (global $chosen (mut funcref) (ref.func $one))
    (table $table 2 funcref) (elem (table $table) (i32.const 0) func $one $two)
    (func $one (result i32) (i32.const 1)) (func $two (result i32) (i32.const 2))
    (func $start (global.set $starts (i32.add (global.get $starts) (i32.const 1)))) (start $start)
    (func (export "_initialize") (global.set $starts (i32.add (global.get $starts) (i32.const 10))))
    (func (export "change") (param $pages i32)
        (i32.store8 $first (i32.const 8) (i32.const 0))
        (memory.fill $first (i32.shl (memory.grow $first (local.get $pages)) (i32.const 16))
            (i32.const 5) (i32.shl (local.get $pages) (i32.const 16)))
        (drop (memory.grow $first (i32.const 3)))
        (i32.store $second (i32.const 0) (i32.add (i32.load $second (i32.const 0)) (i32.const 1)))
        (global.set $wide (v128.const i64x2 3 -4)) (global.set $real (f64.const 0.5))
        (global.set $chosen (ref.func $two))
        (table.set $table (i32.const 1) (ref.null func))
        (drop (table.grow $table (ref.func $two) (i32.const 2)))
        (data.drop $passive))
    (func (export "describe") (result i32 i32 i32 i32 i32 i64 f64 i32 i32 i32 i32)
        (global.get $starts) (i32.load8_u $first (i32.const 8)) (memory.size $first)
        (i32.load8_u $first (i32.const 70000)) (i32.load $second (i32.const 0))
        (i64x2.extract_lane 1 (global.get $wide)) (global.get $real)
        (table.size $table) (ref.is_null (table.get $table (i32.const 1)))
        (call_indirect $table (result i32) (i32.const 3))
        (table.set $table (i32.const 0) (global.get $chosen))
        (call_indirect $table (result i32) (i32.const 0)))
    (func (export "use_segment") (memory.init $first $passive (i32.const 0) (i32.const 0) (i32.const 1)))
    (func (export "_start") (br_if 0 (i32.load $second (i32.const 0))) unreachable))"#;

type Description = (i32, i32, i32, i32, i32, i64, f64, i32, i32, i32, i32);

fn describe(instance: &mut Instance) -> Description {
    instance.call("describe", ()).unwrap()
}

fn changed(program: &Program, pages: i32) -> Instance {
    let mut instance = program.command().instantiate().unwrap();
    instance.call::<i32, ()>("change", pages).unwrap();
    instance
}

#[test]
fn every_kind_of_state_is_kept_and_no_instance_sees_another() {
    for &bounds in thinwall_tests::strategies() {
        let runtime = Runtime::builder().bounds(bounds).build().unwrap();
        let program = runtime.load_bytes(STATEFUL).unwrap();
        // Only the larger gets an image.
        for pages in [0, 200] {
            let mut original = changed(&program, pages);
            let snapshot = original.snapshot().unwrap();
            let expected = (11, 0, 4 + pages, 5 * pages.signum(), 1, -4, 0.5, 4, 1, 2, 2);
            assert_eq!(describe(&mut original), expected);
            let stored = runtime.load_bytes(snapshot.to_bytes().unwrap()).unwrap();
            for program in [&snapshot, &stored, &snapshot, &stored] {
                let mut instance = program.command().instantiate().unwrap();
                assert_eq!(describe(&mut instance), expected, "{bounds}");
                instance.write(70000, &[9]).unwrap();
                fails(instance.call::<(), ()>("use_segment", ()), "out of bounds");
            }
        }
    }
}

#[test]
fn a_snapshot_of_a_snapshot_has_both_changes() {
    let mut original = changed(&load(STATEFUL), 2);
    let mut second = changed(&original.snapshot().unwrap(), 1);
    original.call::<i32, ()>("change", 1).unwrap();
    let snapshot = second.snapshot().unwrap();
    for program in [load(snapshot.to_bytes().unwrap()), snapshot] {
        assert_eq!(
            describe(&mut program.command().instantiate().unwrap()),
            describe(&mut original)
        );
    }
}

#[test]
fn it_runs_as_a_command_in_another_process_and_within_limits() {
    let snapshot = changed(&load(STATEFUL), 200).snapshot().unwrap();
    assert!(snapshot.command().linux(Isolation::Process).status().unwrap().success());
    fails(snapshot.command().max_memory(1 << 20).instantiate(), "more memory than it may have");

    let mut instance = snapshot.command().max_memory(14 << 20).instantiate().unwrap();
    assert!(instance.call::<i32, ()>("change", 100).is_err());
    assert!(instance.usage().hit(Limit::Memory));
}

#[test]
fn an_instance_lives_on_after_a_refusal() {
    let keeps_an_exception = r#"(module (tag $t) (global $kept (mut exnref) (ref.null exn))
        (func (export "keep") (global.set $kept
            (block (result exnref) (try_table (catch_all_ref 0) (throw $t)) unreachable)))
        (func (export "clear") (global.set $kept (ref.null exn))))"#;
    let mut instance = load(keeps_an_exception).command().instantiate().unwrap();
    instance.call::<(), ()>("keep", ()).unwrap();
    fails(instance.snapshot(), "a reference to something other than a function");
    instance.call::<(), ()>("clear", ()).unwrap();
    instance.snapshot().unwrap().command().instantiate().unwrap();

    let mut with_gc = load("(module (type (struct)))").command().instantiate().unwrap();
    fails(with_gc.snapshot(), "GC heap");
}

#[test]
fn a_guest_that_has_ended_is_not_captured() {
    let mut instance = changed(&load(STATEFUL), 0);
    instance.call::<(), ()>("use_segment", ()).unwrap_err();
    fails(instance.snapshot(), "takes no more calls");
}
