//! The pass that implements `setjmp` and `longjmp`.

mod common;

use common::host::Guest;
use common::{compile, frames, rewrite};
use thinwall_rewrite::Rewriter;

const IMPORTS: &str = r#"
    (import "wali" "setjmp" (func $setjmp (param i32) (result i32)))
    (import "wali" "_setjmp" (func $_setjmp (param i32) (result i32)))
    (import "wali" "sigsetjmp" (func $sigsetjmp (param i32 i32) (result i32)))
    (import "wali" "longjmp" (func $longjmp (param i32 i32)))
    (import "wali" "_longjmp" (func $_longjmp (param i32 i32)))
    (import "wali" "SYS_rt_sigaction" (func))
    (import "env" "log" (func $log (param i32)))
    (import "env" "raise" (func $raise (param i32 i32 i32)))"#;

fn module(fields: &str) -> String {
    format!(
        r#"(module {IMPORTS} {fields} (memory (export "memory") 1)
            (global $__stack_pointer (mut i32) (i32.const 4096))
            (global $a i32 (i32.const 1000)) (global $b i32 (i32.const 2000)))"#
    )
}

fn guest(fields: &str) -> Guest {
    Guest::new(&compile(Rewriter::new().signals(true), &module(fields)))
}

fn log(fields: &str) -> Vec<i64> {
    let mut guest = guest(fields);
    guest.run().unwrap();
    guest.host().log.clone()
}

#[test]
fn setjmp_returns_the_value_of_the_jump_or_1_for_0() {
    for (setjmp, longjmp) in [("setjmp", "longjmp"), ("_setjmp", "_longjmp")] {
        for (value, expected) in [(7, 7), (-1, -1), (0, 1)] {
            let fields = format!(
                r#"(func (export "run") (local $result i32)
                    (call $log (local.tee $result (call ${setjmp} (global.get $a))))
                    (br_if 0 (local.get $result))
                    (call ${longjmp} (global.get $a) (i32.const {value})))"#
            );
            assert_eq!(log(&fields), [0, expected]);
        }
    }
}

#[test]
fn a_jump_finds_its_own_activation_and_stack_pointer_through_a_copied_buffer() {
    let fields = r#"
        (func $nest (param $depth i32)
            (global.set $__stack_pointer (i32.sub (global.get $__stack_pointer) (i32.const 16)))
            (if (call $setjmp (global.get $a)) (then
                (call $log (local.get $depth)) (call $log (global.get $__stack_pointer)) (return)))
            (if (i32.eq (local.get $depth) (i32.const 3))
                (then (memory.copy (global.get $b) (global.get $a) (i32.const 344))))
            (if (i32.eq (local.get $depth) (i32.const 9))
                (then (call $longjmp (global.get $b) (i32.const 1))))
            (call $nest (i32.add (local.get $depth) (i32.const 1)))
            (call $log (local.get $depth)))
        (func (export "run") (call $nest (i32.const 1)))"#;
    assert_eq!(log(fields), [3, 4096 - 48, 2, 1]);
}

#[test]
fn operands_of_every_type_survive_a_jump() {
    let fields = r#"
        (func $sum (param f32 i64 v128 f64 externref i32) (result i32 i32)
            (i32.add (i32.trunc_f32_s (local.get 0)) (i32.wrap_i64 (local.get 1)))
            (i32.add (i32x4.extract_lane 3 (local.get 2)))
            (i32.add (i32.trunc_f64_s (local.get 3)))
            (i32.add (ref.is_null (local.get 4)))
            (local.get 5))
        (func $both (result i32 i32) (local $result i32)
            (f32.const 20) (i64.const 300) (v128.const i32x4 0 0 0 4000) (f64.const 50000)
            (block (param f64) (result f64 externref i32)
                (ref.null extern) (call $setjmp (global.get $a)))
            (call $sum)
            (br_if 0 (local.tee $result) (local.get $result))
            (call $longjmp (global.get $a) (i32.const 6)))
        (func (export "run") (call $both) (call $log) (call $log))"#;
    assert_eq!(log(fields), [6, 54321]);
}

#[test]
fn catch_all_takes_exceptions_and_lets_jumps_pass() {
    let fields = r#"(tag $error)
        (func $guarded (param $jump i32)
            (block $caught
                (try_table (catch_all $caught)
                    (if (local.get $jump) (then (call $longjmp (global.get $a) (i32.const 5))))
                    (throw $error)))
            (call $log (i32.const -1)))
        (func (export "run") (local $result i32)
            (block $caught (result exnref)
                (try_table (catch_all_ref $caught)
                    (call $log (local.tee $result (call $setjmp (global.get $a))))
                    (if (local.get $result) (then (throw $error)))
                    (call $guarded (i32.const 0))
                    (call $guarded (i32.const 1)))
                (return))
            (call $log (ref.is_null)))"#;
    assert_eq!(log(fields), [0, -1, 5, 0]);
}

#[test]
fn longjmp_can_be_called_through_a_pointer() {
    let fields = r#"(table funcref (elem $longjmp)) (func (export "run")
        (if (call $setjmp (global.get $a)) (then (return_call $log (i32.const 1))))
        (call_indirect (param i32 i32) (global.get $a) (i32.const 1) (i32.const 0)))"#;
    assert_eq!(log(fields), [1]);
}

#[test]
fn a_handler_can_jump_out_and_only_sigsetjmp_restores_the_mask() {
    let cases = [
        ("(call $sigsetjmp (global.get $a) (i32.const 1))", 4),
        ("(call $sigsetjmp (global.get $a) (i32.const 0))", 4 | 1 << 10),
        ("(call $setjmp (global.get $a))", 4 | 1 << 10),
    ];
    for (setjmp, mask) in cases {
        let mut guest = guest(&format!(
            r#"(table funcref (elem $handler))
            (func $handler (param i32) (call $longjmp (global.get $a) (local.get 0)))
            (func (export "run")
                (drop (call $sigsetjmp (global.get $a) (i32.const 1)))
                (if {setjmp} (then (return_call $log (global.get $__stack_pointer))))
                (call $raise (i32.const 1) (i32.const 0) (i32.const 10))
                (loop (br 0)))"#
        ));
        guest.host().mask = 4;
        guest.run().unwrap();
        assert_eq!(guest.host().log, [4096]);
        assert_eq!(guest.host().mask, mask, "{setjmp}");
        assert!(guest.host().ended.is_empty());
    }
}

#[test]
fn a_handler_can_jump_to_a_frame_while_another_jump_lands_there() {
    let fields = r#"(table funcref (elem $handler))
        (func $handler (param i32) (call $longjmp (global.get $b) (local.get 0)))
        (func (export "run")
            (if (call $setjmp (global.get $a)) (then (return_call $log (i32.const 1))))
            (if (call $setjmp (global.get $b)) (then (return_call $log (i32.const 2))))
            (call $raise (i32.const 1) (i32.const 0) (i32.const 10))
            (call $longjmp (global.get $a) (i32.const 1)))"#;
    assert_eq!(log(fields), [2]);
}

#[test]
fn a_jump_to_a_frame_that_has_returned_is_left_to_the_host() {
    let set = "(drop (call $setjmp (global.get $a)))";
    let ways_to_leave = [
        String::new(),
        set.to_owned(),
        format!("{set} (return)"),
        format!("{set} (br_table 0 0 (i32.const 1))"),
        format!("{set} (return_call $log (i32.const 0))"),
        format!("{set} (call $longjmp (global.get $b) (i32.const 1))"),
        "(drop (call_indirect (param i32) (result i32) (global.get $a) (i32.const 0)))".to_owned(),
    ];
    for leave in ways_to_leave {
        for later_frame in ["", "(drop (call $setjmp (global.get $b)))"] {
            let mut guest = guest(&format!(
                r#"(table funcref (elem $setjmp)) (func $leave {leave})
                (func $jump {later_frame} (call $longjmp (global.get $a) (i32.const 1)))
                (func $run (export "run")
                    (if (i32.eqz (call $setjmp (global.get $b))) (then (call $leave)))
                    (call $jump))"#
            ));
            let error = guest.run().unwrap_err();
            assert!(error.root_cause().to_string().contains("wali::longjmp"), "{leave}: {error:?}");
            assert!(frames(&error).ends_with(&["jump", "run"]), "{leave}: {error:?}");
        }
    }
}

#[test]
fn a_million_jumps_take_no_more_memory_than_a_thousand() {
    let mut guest = guest(
        r#"(func (export "jump") (param $times i32)
            (drop (call $setjmp (global.get $a)))
            (if (local.tee $times (i32.sub (local.get $times) (i32.const 1)))
                (then (call $longjmp (global.get $a) (i32.const 1)))))"#,
    );
    guest.call::<i32, ()>("jump", 1_000).unwrap();
    let before = guest.store.gc_heap_capacity();
    guest.call::<i32, ()>("jump", 1_000_000).unwrap();
    assert_eq!(guest.store.gc_heap_capacity(), before);
}

#[test]
fn what_cannot_be_rewritten_is_refused_with_its_cause() {
    let site = "(drop (call $setjmp (global.get $a)))";
    let cases = [
        (module(&format!("(func $f (local (ref func)) {site})")), "\"f\" has a local"),
        (module(&format!("(func $f (export \"f\") (ref.func $f) {site} drop)")), "typed reference"),
        (
            module(&format!("(func {} {} return)", "i32.const 0 ".repeat(300), site.repeat(300))),
            "too many operands",
        ),
        (module(r#"(import "wali" "setjmp" (func))"#), "setjmp with the wrong type"),
        (module(r#"(import "wali" "SYS_rt_sigprocmask" (func))"#), "mask with the wrong type"),
        (format!("(module {IMPORTS})"), "no memory"),
    ];
    for (wat, cause) in cases {
        let error = Rewriter::new().rewrite(&wat::parse_str(wat).unwrap()).unwrap_err().to_string();
        assert!(error.contains("setjmp is not supported") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_module_without_both_halves_is_unchanged() {
    let cases = [("wali", "env"), ("env", "wali"), ("env", "env")];
    for (setjmp, longjmp) in cases {
        let wat = format!(
            r#"(module (import "{setjmp}" "setjmp" (func (param i32) (result i32)))
                (import "{longjmp}" "longjmp" (func (param i32 i32))) (memory 1)
                (func $f (call 1 (i32.const 0) (call 0 (i32.const 0)))))"#
        );
        let rewritten = rewrite(Rewriter::new().interruptible(false), &wat);
        assert_eq!(rewritten, wat::parse_str(&wat).unwrap());
    }
}
