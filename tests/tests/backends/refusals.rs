//! What is refused before rustc starts, and what is just within the limits.

use thinwall::{Backend, Bounds, Error, Runtime, Target};

use crate::{TRANSLATED, on_both};

fn refusal(backend: Backend, bounds: Bounds, module: &str) -> String {
    let target = Target::default().backend(backend);
    match Runtime::builder()
        .bounds(bounds)
        .max_compile_cost(10_000)
        .precompile_bytes(&target, module)
    {
        Err(error @ Error::Translate { .. }) => error.to_string(),
        other => panic!("{:?} for {module:.200}", other.map(drop)),
    }
}

/// A function that leaves `depth` blocks by a `br_table`, and counts those that it has skipped.
fn switch(depth: usize) -> String {
    let labels = String::from_iter((0..depth).map(|label| format!("{label} ")));
    let case = "end (local.set 1 (i32.add (local.get 1) (i32.const 1))) ";
    let (blocks, cases) = ("block ".repeat(depth), case.repeat(depth));
    format!(
        r#"(module (func (export "switch") (param i32) (result i32) (local i32)
        {blocks} (br_table {labels} (local.get 0)) {cases} (local.get 1)))"#
    )
}

#[test]
fn what_is_not_translated_is_refused_with_the_reason() {
    let wide = format!("(type (func (param {0}) (result {0})))", "i32 ".repeat(1000));
    let cases = [
        ("(module (memory 1 1 shared))".into(), "threads"),
        ("(module (memory 1) (memory 1))".into(), "multiple memories"),
        ("(module (func return_call 0))".into(), "tail calls"),
        ("(module (tag) (func throw 0))".into(), "exceptions"),
        ("(module (table 1 externref))".into(), "without `externref`"),
        (r#"(module (import "wali" "SYS_exit" (func (param i32))))"#.into(), "Linux guest"),
        (r#"(module (import "env" "base" (global i32)))"#.into(), "imports a table or a global"),
        (r#"(module (import "thinwall-native" "get" (func)))"#.into(), "reserved"),
        (r#"(module (func (export "f") (param funcref)))"#.into(), "passes a reference"),
        ("(module (table 1 funcref) (elem (i32.const 1) 0) (func))".into(), "outside its table"),
        ("(module (table 200001 funcref))".into(), "more than 200000 elements"),
        ("(module (table 50000 funcref) (func (drop (table.size))))".into(), "need room"),
        (switch(2001), "function 0 nests more than 2000 blocks"),
        (format!("(module (func {}))", "nop ".repeat(500_000)), "function 0 has 500002 bytes"),
        (
            format!(
                "(module {wide} (func (type 0) {} {}))",
                "local.get 0 ".repeat(1000),
                "call 0 ".repeat(80)
            ),
            "so many values",
        ),
    ];
    for (module, reason) in cases {
        for backend in TRANSLATED {
            let refusal = refusal(backend, Bounds::Mprotect, &module);
            assert!(refusal.contains(reason) && refusal.contains("cranelift"), "{refusal}");
        }
    }
}

#[test]
fn a_strategy_that_cannot_hold_is_refused() {
    for bounds in [Bounds::None, Bounds::Clamp, Bounds::Trap] {
        assert!(refusal(Backend::Rustc, bounds, "(module)").contains("guard pages"));
    }
    for bounds in [Bounds::None, Bounds::Clamp] {
        assert!(refusal(Backend::SafeRust, bounds, "(module)").contains("always traps"));
    }
}

#[test]
fn the_deepest_function_and_a_long_expression_compile() {
    let sum = format!("(local.get 0) {}", "(i32.add (local.get 0)) ".repeat(2000));
    let module = switch(2000).replacen(
        "(func",
        &format!(r#"(func (export "sum") (param i32) (result i32) {sum}) (func"#),
        1,
    );
    for program in on_both(module) {
        let mut instance = program.command().instantiate().unwrap();
        assert_eq!(instance.call::<_, i32>("switch", 1500).unwrap(), 500);
        assert_eq!(instance.call::<_, i32>("sum", 3).unwrap(), 6003);
    }
}
