//! Random loops must compute the same with their polls as stock Wasmtime does without.

mod common;

use proptest::prelude::*;
use thinwall_rewrite::Rewriter;
use wasmtime::{Linker, Module, Store};

/// Mixes the operand into the hash of the path so far.
const MIX: &str = "(i32.mul (local.get $hash) (i32.const 0x9e3779b1)) i32.add local.set $hash";
/// A condition that depends on the path, and is false once the fuel is spent.
const FLIP: &str =
    "(i32.gt_s (local.tee $fuel (i32.sub (local.get $fuel) (i32.const 1))) (i32.const 0))
    (i32.ne (i32.shr_u (local.get $hash) (i32.const 30)) (i32.const 0)) i32.and";

#[derive(Clone, Debug)]
enum Statement {
    Mix(u16),
    /// The numbers choose among the enclosing labels.
    BrIf(usize),
    Br(usize),
    /// Each of these has a result, or has none.
    Block(bool, Vec<Statement>),
    Loop(bool, Vec<Statement>),
    If(Vec<Statement>, Vec<Statement>),
}

fn statements() -> impl Strategy<Value = Vec<Statement>> {
    use Statement::*;

    let leaf = prop_oneof![
        4 => any::<u16>().prop_map(Mix),
        4 => (0..3_usize).prop_map(BrIf),
        1 => (0..9_usize).prop_map(BrIf),
        1 => (0..9_usize).prop_map(Br),
    ];
    let statement = leaf.prop_recursive(4, 40, 3, |inner| {
        let list = || prop::collection::vec(inner.clone(), 0..4);
        prop_oneof![
            1 => (any::<bool>(), list()).prop_map(|(has_result, body)| Block(has_result, body)),
            3 => (any::<bool>(), list()).prop_map(|(has_result, body)| Loop(has_result, body)),
            1 => (list(), list()).prop_map(|(then, other)| If(then, other)),
        ]
    });
    prop::collection::vec(statement, 1..8)
}

/// `loops` says of each enclosing label, innermost first, whether it is a loop's.
fn text(body: &[Statement], loops: &[bool]) -> String {
    let inside = |is_loop, body| text(body, &[&[is_loop], loops].concat());
    let typed = |keyword, has_result, inner| match has_result {
        true => format!("({keyword} (result i32) {inner} (i32.const 7)) {MIX}"),
        false => format!("({keyword} {inner})"),
    };
    // A branch to a label without a result discards this one.
    let statement = |statement| match statement {
        &Statement::Mix(number) => format!("i32.const {number} {MIX}"),
        &Statement::BrIf(choice) => {
            format!("i32.const 1 {MIX} local.get $hash {FLIP} br_if {} drop", choice % loops.len())
        }
        &Statement::Br(choice) if loops[choice % loops.len()] => String::new(),
        &Statement::Br(choice) => format!("local.get $hash br {}", choice % loops.len()),
        Statement::Block(has_result, body) => typed("block", *has_result, inside(false, body)),
        Statement::Loop(has_result, body) => typed("loop", *has_result, inside(true, body)),
        Statement::If(then, other) => {
            format!("{FLIP} if {} else {} end", inside(false, then), inside(false, other))
        }
    };
    body.iter().map(statement).collect::<Vec<_>>().join("\n")
}

fn results(wasm: &[u8], seeds: &[i32]) -> Vec<i32> {
    let mut store = Store::new(&common::ENGINE, ());
    let module = Module::new(&common::ENGINE, wasm).unwrap();
    let mut linker = Linker::new(&common::ENGINE);
    linker.define_unknown_imports_as_traps(&module).unwrap();
    let instance = linker.instantiate(&mut store, &module).unwrap();
    let run = instance.get_typed_func::<(i32, i32), i32>(&mut store, "run").unwrap();
    seeds.iter().map(|&seed| run.call(&mut store, (seed, 60)).unwrap()).collect()
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn polls_change_no_path(body in statements(), seeds in any::<[i32; 16]>()) {
        let wat = format!(
            r#"(module (import "wali" "SYS_rt_sigaction" (func))
                (func (export "run") (param $hash i32) (param $fuel i32) (result i32)
                {} local.get $hash))"#,
            text(&body, &[false])
        );
        let polled = common::rewrite(&Rewriter::new(), &wat);
        let expected = results(&wat::parse_str(&wat).unwrap(), &seeds);
        prop_assert_eq!(results(&polled, &seeds), expected, "{}", wat);
    }
}
