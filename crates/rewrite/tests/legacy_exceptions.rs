//! The pass that translates `try`, `catch`, `catch_all`, `delegate` and `rethrow`.

mod common;
mod legacy_model;

use arbitrary::Unstructured;
use common::host::Guest;
use common::{ENGINE, compile, frames};
use legacy_model::Program;
use proptest::prelude::*;
use thinwall_rewrite::internal::{Plan, function_imports};
use thinwall_rewrite::{Error, Rewriter};
use wasmparser::{FunctionBody, Operator, Parser, Payload, Validator, WasmFeatures};
use wasmtime::{Module, Trap};

fn module(fields: &str) -> String {
    format!(
        r#"(module
            (import "wali" "setjmp" (func $setjmp (param i32) (result i32)))
            (import "wali" "longjmp" (func $longjmp (param i32 i32)))
            (import "wali" "SYS_rt_sigaction" (func))
            (import "env" "log" (func $log (param i32)))
            (import "env" "stop" (func $stop))
            {fields} (memory 1) (tag $a (param i32)) (tag $b (param i32))
            (func $throw (param i32) (throw $a (local.get 0))))"#
    )
}

fn guest(fields: &str) -> Guest {
    Guest::new(&compile(&Rewriter::new(), &module(fields)))
}

fn log(body: &str) -> Vec<i64> {
    let mut guest = guest(&format!(r#"(func (export "run") {body})"#));
    guest.run().unwrap();
    guest.host().log.clone()
}

/// Applies this pass alone.
fn translate(fields: &str) -> Result<Vec<u8>, Error> {
    let wasm = wat::parse_str(module(fields)).unwrap();
    let (wasm, _) = Plan { guest: None, clamp: false, image: false }.apply(&wasm)?;
    Validator::new_with_features(WasmFeatures::WASM3).validate_all(&wasm).unwrap();
    Ok(wasm.into())
}

fn first_body(wasm: &[u8]) -> FunctionBody<'_> {
    let body = Parser::new(0).parse_all(wasm).find_map(|payload| match payload.unwrap() {
        Payload::CodeSectionEntry(body) => Some(body),
        _ => None,
    });
    body.unwrap()
}

/// How many locals a function has once it is translated, and how many catches that take a reference.
fn references(body: &str) -> (u32, usize) {
    use wasmparser::Catch::{AllRef, OneRef};

    let wasm = translate(&format!("(func {body})")).unwrap();
    let body = first_body(&wasm);
    let locals = body.get_locals_reader().unwrap().into_iter().map(|run| run.unwrap().0);
    let catches = body.get_operators_reader().unwrap().into_iter().flat_map(|it| match it {
        Ok(Operator::TryTable { try_table }) => try_table.catches,
        _ => Vec::new(),
    });
    (locals.sum(), catches.filter(|it| matches!(it, OneRef { .. } | AllRef { .. })).count())
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn random_programs_agree_with_the_model(
        bytes in prop::collection::vec(any::<u8>(), 100..600),
        (signals, clamp) in any::<(bool, bool)>(),
    ) {
        let Program { text, expected } = Program::generate(&mut Unstructured::new(&bytes)).unwrap();
        let wasm = wat::parse_str(&text).unwrap();
        let rewriter = Rewriter::new().signals(signals).clone();
        let (wasm, _) = Plan { guest: Some(&rewriter), clamp, image: false }.apply(&wasm).unwrap();
        let mut guest = Guest::new(&Module::new(&ENGINE, wasm).unwrap());
        prop_assert_eq!(guest.call::<(), i32>("run", ()).unwrap(), expected, "{}", text);
    }
}

#[test]
fn rethrow_throws_the_exception_of_the_handler_that_it_names() {
    for (label, expected) in [("$outer", 1), ("$inner", 2)] {
        // The first handler leaves a local, which only one of the others may take.
        let body = format!(
            "try catch_all rethrow 0 end
            try
                try $outer (call $throw (i32.const 1)) catch_all
                    try $inner (call $throw (i32.const 2)) catch $a
                        try try (call $throw (i32.const 3)) catch_all rethrow 0 end catch_all end
                        rethrow {label}
                    end
                end
            catch $a call $log end"
        );
        assert_eq!(log(&body), [expected]);
    }
}

#[test]
fn delegate_skips_the_handlers_within_its_label() {
    let cases = [("$inner", 1), ("$loop", 2), ("$middle", 2), ("$handling", 3), ("$outer", 3)];
    for (label, expected) in cases {
        let body = format!(
            "try $outer
                try $handling (call $throw (i32.const 0)) catch $a drop
                    try $middle loop $loop try $inner
                        try (call $throw (i32.const 0)) delegate {label}
                    catch_all (call $log (i32.const 1)) end end
                    catch_all (call $log (i32.const 2)) end
                catch_all unreachable end
            catch_all (call $log (i32.const 3)) end"
        );
        assert_eq!(log(&body), [expected], "{label}");
    }
}

#[test]
fn a_trap_is_not_caught_and_its_backtrace_keeps_its_names() {
    let mut guest = guest(
        r#"(func $inner try $named unreachable delegate 0)
        (func $run (export "run") try $also_named call $inner catch_all end)"#,
    );
    let error = guest.run().unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&Trap::UnreachableCodeReached));
    assert_eq!(frames(&error), ["inner", "run"]);
}

#[test]
fn a_jump_passes_every_handler_and_can_land_in_a_body_or_a_handler() {
    let jump = "try try try (call $longjmp (i32.const 0) (i32.const 7)) delegate 1
        catch_all unreachable end catch_all unreachable end";
    let set_and_jump = format!(
        "(call $log (local.tee 0 (call $setjmp (i32.const 0)))) (if (i32.eqz (local.get 0)) (then {jump}))"
    );
    let in_body = format!("{set_and_jump} (call $throw (i32.const 5))");
    let in_handler =
        format!("try (call $throw (i32.const 5)) catch_all {set_and_jump} rethrow 0 end");
    for code in [in_body, in_handler] {
        assert_eq!(log(&format!("(local i32) try {code} catch $a call $log end")), [0, 7, 5]);
    }
}

#[test]
fn a_loop_that_only_throws_and_catches_still_polls() {
    for repeated in ["try (throw $a (i32.const 0)) catch_all br 1 end", "try br 1 delegate 0"] {
        let mut guest = guest(&format!(r#"(func (export "run") call $stop loop {repeated} end)"#));
        assert_eq!(guest.run().unwrap_err().root_cause().to_string(), "stopped");
    }
}

#[test]
fn typed_references_and_locals_that_cannot_be_null_stay_valid() {
    translate(
        "(rec (type $pair (struct (field (ref null $pair)))) (type (struct)))
        (tag $typed (param (ref $pair)))
        (func (param (ref $pair)) (result (ref $pair)) (local $set (ref $pair))
            (local.tee $set (local.get 0))
            try (param (ref $pair)) (result (ref $pair))
                try try (throw $typed (local.get $set)) delegate 1 catch_all end
            catch $typed
                local.set $set
                rethrow 0
            end)",
    )
    .unwrap();
}

#[test]
fn a_reference_is_taken_only_where_it_is_needed() {
    let rethrows = "try catch_all rethrow 0 end ";
    let cases = [
        ("try catch $a drop catch_all end", (0, 0)),
        ("try catch $a drop catch $b rethrow 0 catch_all end", (1, 1)),
        (&rethrows.repeat(3), (1, 3)),
        (&format!("try catch_all {rethrows} end"), (1, 1)),
        (&format!("try catch_all {rethrows} {rethrows} rethrow 0 end"), (2, 3)),
        // These two skip no handler.
        ("try block try try delegate 2 end end catch_all end", (0, 0)),
        ("try catch_all try delegate 1 end", (0, 0)),
        ("try try try delegate 2 delegate 1 catch_all end", (0, 1)),
    ];
    for (body, expected) in cases {
        assert_eq!(references(body), expected, "{body}");
    }
}

#[test]
fn deep_nests_grow_by_a_constant_factor() {
    const DEPTH: usize = 30_000;
    let to_function: String =
        (0..DEPTH).map(|depth| format!("try try delegate {} ", depth + 1)).collect();
    let nests = [
        "try ".repeat(DEPTH) + &"delegate 0 ".repeat(DEPTH),
        "try catch_all ".repeat(DEPTH) + &"rethrow 0 end ".repeat(DEPTH),
        to_function + &"catch $a drop catch_all end ".repeat(DEPTH),
    ];
    for nest in nests {
        assert!(translate(&format!("(func {nest})")).unwrap().len() < 50 * DEPTH);
    }
}

#[test]
fn the_limits_on_nesting_follow_try_and_delegate() {
    let refusal = |body: String| translate(&format!("(func {body})")).unwrap_err().to_string();
    assert!(refusal("try ".repeat(70_000) + &"end ".repeat(70_000)).contains("65535 blocks"));
    assert!(refusal("loop try end ".repeat(1001) + &"end ".repeat(1001)).contains("1000 loops"));
    translate(&format!("(func {})", "loop try delegate 0 end ".repeat(70_000))).unwrap();
}

#[test]
fn what_is_invalid_is_refused_for_its_own_fault() {
    let cases = [
        // The translation would give each of the first three a meaning.
        ("try catch_all local.get 0 drop rethrow 0 end", "unknown local"),
        ("try br 2 catch_all end", "unknown label"),
        (
            "try (result i32) i32.const 0 catch $a i32.const 1 catch_all i32.const 2 end drop",
            "type mismatch",
        ),
        ("try delegate 1", "unknown label"),
        ("try rethrow 0 end", "invalid rethrow label"),
        ("try catch 2 end", "unknown tag"),
        ("try catch_all catch $a end", "catch"),
        ("try catch_all delegate 0", "delegate"),
        ("block catch_all end", "catch_all"),
        ("try end i32.add", "type mismatch"),
    ];
    for (body, cause) in cases {
        let fields = format!("(func {body})");
        let error = translate(&fields).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("feature"), "{body}: {error}");
        assert!(function_imports(&wat::parse_str(module(&fields)).unwrap()).is_err());
    }
}
