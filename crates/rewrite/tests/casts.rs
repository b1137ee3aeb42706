//! The pass that adapts calls through cast function pointers.

mod common;

use common::host::{Guest, Signal};
use common::{compile, frames, rewrite};
use thinwall_rewrite::{Rewriter, reserved};
use wasmtime::Trap;

const IMPORTS: &str = r#"
    (import "wali" "SYS_rt_sigaction" (func)) (import "env" "log" (func $log (param i32)))"#;

const TABLE: &str = r#"
    (table 10 funcref) (elem (i32.const 1) $none $log $three $mixed $wide $vector $fail)
    (func $none (call $log (i32.const -1)))
    (func $three (param i32 i32 i32) (result i32)
        (call $log (local.get 0)) (call $log (local.get 1)) (call $log (local.get 2)) (i32.const 9))
    (func $mixed (param f64 i32 f32) (result f64)
        (call $log (local.get 1)) (f64.add (local.get 0) (f64.promote_f32 (local.get 2))))
    (func $wide (param i64) (result i64) (i64.add (local.get 0) (i64.const 0x100000001)))
    (func $vector (param v128))
    (func $fail unreachable)"#;

const CALLERS: &str = r#"
    (type $int (func (param i32) (result i32)))
    (func $int (export "int") (param $slot i32) (result i32)
        (i32.add (i32.const 100) (call_indirect (type $int) (i32.const 7) (local.get $slot))))
    (func (export "tail") (param $slot i32) (result i32)
        (return_call_indirect (type $int) (i32.const 7) (local.get $slot)) (i32.add))
    (func (export "void") (param $slot i32)
        (call_indirect (param i32 i32) (i32.const 5) (i32.const 6) (local.get $slot)))
    (func (export "same") (param $slot i32) (result i32)
        (call_indirect (param i32 i32 i32) (result i32)
            (i32.const 1) (i32.const 2) (i32.const 3) (local.get $slot)))
    (func (export "float") (param $slot i32) (result f64)
        (call_indirect (param i64 f64 f32) (result f64)
            (i64.const 4) (f64.const 1.5) (f32.const 0.25) (local.get $slot)))"#;

fn guest(rewriter: &Rewriter) -> Guest {
    Guest::new(&compile(rewriter, &format!("(module {IMPORTS} {TABLE} {CALLERS})")))
}

#[test]
fn surplus_arguments_are_dropped_and_what_is_missing_is_zero() {
    let cases: [(&str, i32, i32, &[i64]); 7] = [
        ("int", 1, 100, &[-1]),
        ("int", 2, 100, &[7]),
        ("int", 3, 109, &[7, 0, 0]),
        ("int", 4, 100, &[7]),
        ("int", 5, 108, &[]),
        ("tail", 3, 9, &[7, 0, 0]),
        ("same", 3, 9, &[1, 2, 3]),
    ];
    for (caller, slot, result, log) in cases {
        let mut guest = guest(&Rewriter::new());
        assert_eq!(guest.call::<i32, i32>(caller, slot).unwrap(), result, "{caller} {slot}");
        assert_eq!(guest.host().log, log, "{caller} {slot}");
    }
    let mut guest = guest(&Rewriter::new());
    guest.call::<i32, ()>("void", 3).unwrap();
    assert_eq!(guest.host().log, [5, 6, 0]);
}

#[test]
fn integers_and_floats_are_passed_apart() {
    let mut guest = guest(&Rewriter::new());
    assert_eq!(guest.call::<i32, f64>("float", 4).unwrap(), 1.75);
    assert_eq!(guest.call::<i32, f64>("float", 3).unwrap(), 0.0);
    assert_eq!(guest.host().log, [4, 4, 0, 0]);
}

#[test]
fn what_cannot_be_called_traps_as_before() {
    let cases = [
        (0, Trap::IndirectCallToNull),
        (9, Trap::IndirectCallToNull),
        (10, Trap::TableOutOfBounds),
        (-1, Trap::TableOutOfBounds),
        (6, Trap::BadSignature),
    ];
    for rewriter in [&Rewriter::new(), Rewriter::new().adapt_casts(false)] {
        let mut guest = guest(rewriter);
        for (slot, trap) in cases {
            let error = guest.call::<i32, i32>("int", slot).unwrap_err();
            assert_eq!(error.downcast_ref(), Some(&trap), "{slot}");
        }
    }
}

#[test]
fn a_cast_call_traps_if_the_pass_is_off() {
    let error = guest(Rewriter::new().adapt_casts(false)).call::<i32, i32>("int", 1).unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&Trap::BadSignature));
}

#[test]
fn a_backtrace_shows_the_adapter() {
    let error = guest(&Rewriter::new()).call::<i32, i32>("int", 7).unwrap_err();
    assert_eq!(frames(&error), ["fail", "thinwall.call_any", "thinwall.cast", "int"]);
}

#[test]
fn a_signal_handler_may_have_another_type() {
    let mut guest = guest(Rewriter::new().signals(true));
    let signals =
        [(1, 3), (3, 2), (1, 1)].map(|(kind, handler)| Signal { kind, handler, signo: 10 });
    guest.host().pending.extend(signals);
    guest.call::<(), ()>(reserved::DELIVER, ()).unwrap();
    assert_eq!(guest.host().log, [10, 0, 0, 10, -1]);
}

#[test]
fn a_module_is_unchanged_unless_its_table_is_fixed_and_a_call_could_mismatch() {
    let with = |more: &str| format!("{IMPORTS} {TABLE} {CALLERS} {more}");
    let zeroes = "(i32.const 0) (i32.const 0) (i32.const 0)";
    let cases = [
        with("").replace("wali", "env"),
        with(r#"(export "table" (table 0))"#),
        with("").replace("(table 10", r#"(table (import "env" "table") 10"#),
        with("(func (table.set (i32.const 0) (ref.null func)))"),
        with("(func (drop (table.grow (ref.null func) (i32.const 1))))"),
        with("(func (table.fill (i32.const 0) (ref.null func) (i32.const 1)))"),
        with(&format!("(func (table.copy {zeroes}))")),
        with(&format!("(func (table.init 0 {zeroes}))")),
        format!("{IMPORTS} {TABLE}"),
        format!("{IMPORTS} (table funcref (elem $f)) (func $f (call_indirect (i32.const 0)))"),
    ];
    for fields in cases {
        let wat = format!("(module {fields})");
        // A signal's handler is called through the table too.
        let [with, without] =
            [true, false].map(|it| rewrite(Rewriter::new().signals(false).adapt_casts(it), &wat));
        assert!(with == without, "{wat}");
    }
}
