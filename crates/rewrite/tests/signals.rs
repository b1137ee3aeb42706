//! The passes that run signal handlers.

mod common;

use common::host::{CONTEXT, FRAME, Guest, INFO, Signal};
use common::{ENGINE, compile, frames, rewrite};
use thinwall_rewrite::Rewriter;
use thinwall_rewrite::internal::Plan;
use thinwall_rewrite::reserved::{DELIVER, RESTART};
use wasmtime::{Module, Trap};

const IMPORTS: &str = r#"
    (import "wali" "SYS_rt_sigaction" (func))
    (import "wali" "SYS_read" (func $read (param i32 i64) (result i64)))
    (import "wali" "SYS_getpid" (func $getpid (result i32)))
    (import "wali" "SYS_sync" (func $sync))
    (import "env" "log" (func $log (param i32)))
    (import "env" "raise" (func $raise (param i32 i32 i32)))
    (import "env" "stop" (func $stop))"#;

/// Slot 0 logs its signal and the stack pointer, and slot 1 its three arguments.
const HANDLERS: &str = r#"
    (global $__stack_pointer (mut i32) (i32.const 4096))
    (table 8 funcref) (elem (i32.const 0) $plain $with_info)
    (func $plain (param i32) (call $log (local.get 0)) (call $log (global.get $__stack_pointer)))
    (func $with_info (param i32 i32 i32)
        (call $log (local.get 0)) (call $log (local.get 1)) (call $log (local.get 2)))"#;

const PLAIN: Signal = Signal { kind: 1, handler: 0, signo: 10 };
const HANDLER_SP: i64 = 4096 - FRAME as i64;

fn rewriter() -> Rewriter {
    Rewriter::new().signals(true).clone()
}

fn guest(fields: &str) -> Guest {
    Guest::new(&compile(&rewriter(), &format!("(module {IMPORTS} {HANDLERS} {fields})")))
}

#[test]
fn every_pending_handler_runs_on_its_own_stack() {
    let mut guest = guest(r#"(func (export "sp") (result i32) (global.get $__stack_pointer))"#);
    guest.host().pending.extend([PLAIN, Signal { kind: 3, handler: 1, signo: 12 }, PLAIN]);
    guest.host().mask = 4;
    guest.call::<(), ()>(DELIVER, ()).unwrap();
    assert_eq!(guest.host().log, [10, HANDLER_SP, 12, INFO.into(), CONTEXT.into(), 10, HANDLER_SP]);
    assert_eq!(guest.host().ended, [(CONTEXT, 4); 3]);
    assert_eq!(guest.call::<(), i32>("sp", ()).unwrap(), 4096);
}

#[test]
fn a_loop_keeps_its_locals_and_operands_across_handlers() {
    let wat = format!(
        r#"(module {IMPORTS} {HANDLERS} (func (export "sum") (param $n i32) (result f64)
            (f64.const 0.5)
            (block $done (result i32)
                (i32.const 0)
                (loop $next (param i32) (result i32)
                    (br_if $done (i32.eqz (local.get $n)))
                    (call $raise (i32.const 1) (i32.const 0) (i32.const 10))
                    (i32.add (local.get $n))
                    (local.set $n (i32.sub (local.get $n) (i32.const 1)))
                    (br $next)))
            (f64.add (f64.convert_i32_s))))"#
    );
    for interruptible in [true, false] {
        let mut guest = Guest::new(&compile(rewriter().interruptible(interruptible), &wat));
        assert_eq!(guest.call::<i32, f64>("sum", 100).unwrap(), 5050.5);
        assert_eq!(guest.host().ended.len(), 100);
    }
}

#[test]
fn nested_loops_keep_their_floats_and_their_branches_across_handlers() {
    let mut guest = guest(
        r#"(func (export "sum") (param $step f64) (result f64)
            (local $i i32) (local $small f32) (local $sum f64) (local $lanes v128)
            (block $done (result f64)
                (loop $outer
                    (call $raise (i32.const 1) (i32.const 0) (i32.const 10))
                    (loop $inner (result f64)
                        (local.set $small (f32.add (local.get $small) (f32.const 1)))
                        (local.set $sum (f64.add (local.get $sum) (local.get $step)))
                        (local.set $lanes (i64x2.sub (local.get $lanes) (v128.const i64x2 0 -100)))
                        (local.tee $i (i32.add (local.get $i) (i32.const 1)))
                        (br_if $inner (i32.and (i32.const 3)))
                        (f64.add (local.get $sum) (f64.promote_f32 (local.get $small)))
                        (br_if $done (i32.eq (local.get $i) (i32.const 20))))
                    (br $outer))
                unreachable)
            (f64.add (f64.convert_i64_s (i64x2.extract_lane 1 (local.get $lanes)))))"#,
    );
    assert_eq!(guest.call::<f64, f64>("sum", 0.25).unwrap(), 2025.0);
    assert_eq!(guest.host().ended.len(), 5);
}

#[test]
fn no_way_of_running_on_escapes_the_polls() {
    let doubling: String =
        (1..64).map(|n| format!("(func $f{n} (call $f{0}) (call $f{0}))", n - 1)).collect();
    let cases = [
        "(func $go (loop (br 0)))",
        "(tag $t) (func $go (loop $l (try_table (catch $t $l) (throw $t))))",
        "(func $go (loop (block (try_table (br 2)))))",
        "(func $go (call $go))",
        "(func $go (return_call $go))",
        "(func $go (return_call $a)) (func $a (return_call $b)) (func $b (return_call $a))",
        "(elem (i32.const 2) $go) (func $go (return_call_indirect (i32.const 2)))",
        "(type $t (func)) (elem declare func $go)
         (func $go (type $t) (return_call_ref $t (ref.func $go)))",
        "(memory 32) (func $go (memory.fill (i32.const 0) (i32.const 0) (i32.const 0x200000)))",
        &format!("(func $f0) {doubling} (func $go (call $f63))"),
    ];
    for case in cases {
        let mut guest = guest(&format!(r#"{case} (func (export "run") (call $stop) (call $go))"#));
        let error = guest.run().unwrap_err();
        assert_eq!(error.root_cause().to_string(), "stopped", "{case}");
    }
}

#[test]
fn a_short_function_has_no_poll() {
    guest(r#"(func $leaf) (func (export "run") (call $stop) (call $leaf))"#).run().unwrap();
}

#[test]
fn a_syscall_restarts_after_its_handlers_however_it_is_called() {
    let fields = r#"(export "exported" (func $read)) (elem (i32.const 2) $read)
        (func (export "direct") (param i32 i64) (result i64)
            (call $read (local.get 0) (local.get 1)))
        (func (export "tail") (param i32 i64) (result i64)
            (return_call $read (local.get 0) (local.get 1)))
        (func (export "indirect") (param i32 i64) (result i64)
            (call_indirect (param i32 i64) (result i64) (local.get 0) (local.get 1) (i32.const 2)))"#;
    for name in ["exported", "direct", "tail", "indirect"] {
        let mut guest = guest(fields);
        guest.host().results.extend([RESTART, RESTART, -4]);
        guest.host().pending.push_back(PLAIN);
        assert_eq!(guest.call::<(i32, i64), i64>(name, (7, 8)).unwrap(), -4);
        assert_eq!(guest.host().log, [7, 8, 10, HANDLER_SP, 7, 8, 7, 8], "{name}");
    }
}

#[test]
fn a_syscall_may_have_a_narrow_result_or_none() {
    let mut guest = guest(r#"(func (export "run") (call $sync) (call $log (call $getpid)))"#);
    guest.host().results.extend([RESTART, 99]);
    guest.host().pending.push_back(PLAIN);
    guest.run().unwrap();
    assert_eq!(guest.host().log, [10, HANDLER_SP, 99]);
}

#[test]
fn a_handler_can_be_interrupted_and_backtraces_name_every_frame() {
    let mut guest = guest(
        r#"(elem (i32.const 2) $outer $inner)
        (func $outer (param i32) (call $raise (i32.const 1) (i32.const 3) (i32.const 2)) (loop))
        (func $inner (param i32) (call $plain (local.get 0)) unreachable)
        (func $run (export "run")
            (call $raise (i32.const 1) (i32.const 2) (i32.const 1)) (call $sync))"#,
    );
    let error = guest.run().unwrap_err();
    assert_eq!(frames(&error), ["inner", DELIVER, "outer", DELIVER, "thinwall.SYS_sync", "run"]);
    assert_eq!(guest.host().log, [2, HANDLER_SP - i64::from(FRAME)]);
}

#[test]
fn a_handler_needs_a_table_but_no_stack_pointer() {
    let with_table = "(table funcref (elem $log))";
    for table in [with_table, "", "(table 1 externref)"] {
        let mut guest = Guest::new(&compile(&rewriter(), &format!("(module {IMPORTS} {table})")));
        guest.call::<(), ()>(DELIVER, ()).unwrap();
        guest.host().pending.push_back(PLAIN);
        let trap = guest.call::<(), ()>(DELIVER, ()).err().map(|error| error.downcast().unwrap());
        assert_eq!(trap, (table != with_table).then_some(Trap::UnreachableCodeReached));
    }
}

#[test]
fn clamps_follow_a_memory_that_a_handler_grows() {
    let wat = format!(
        r#"(module {IMPORTS} {HANDLERS} (memory 1) (elem (i32.const 2) $grow)
            (func $grow (param i32)
                (drop (memory.grow (i32.const 1))) (i32.store (i32.const 70000) (i32.const 5)))
            (func (export "load") (param $address i32) (result i32)
                (call $raise (i32.const 1) (i32.const 2) (i32.const 1))
                (loop (result i32) (i32.load (local.get $address)))))"#
    );
    let wasm = wat::parse_str(wat).unwrap();
    let plan = Plan { guest: Some(&rewriter()), clamp: true, image: false };
    let mut guest = Guest::new(&Module::new(&ENGINE, plan.apply(&wasm).unwrap().0).unwrap());
    assert_eq!(guest.call::<i32, i32>("load", 70000).unwrap(), 5);
}

#[test]
fn a_module_that_installs_no_handler_is_unchanged() {
    for import in [r#""wali" "SYS_read""#, r#""env" "SYS_rt_sigaction""#] {
        let wat = format!("(module (import {import} (func)) (func (loop (call 0))))");
        assert_eq!(rewrite(&rewriter(), &wat), rewrite(Rewriter::new().signals(false), &wat));
    }
}
