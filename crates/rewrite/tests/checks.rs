//! Where the checks that stop a guest stand.

mod common;

use thinwall_rewrite::Rewriter;
use wasmparser::{Operator, Parser, Payload};

const FIELDS: &str = r#"(import "env" "host" (func $host)) (import "wali" "SYS_sync" (func $sync))
    (type $pair (struct (field (mut i32)) (field (mut anyref))))
    (type $numbers (array (mut i32))) (type $objects (array (mut anyref)))
    (memory 1) (table $functions 1 funcref) (table $objects 1 anyref) (tag $tag) (data $data "")
    (elem $elem funcref) (elem $any anyref)
    (global $number (mut i32) (i32.const 0)) (global $object (mut anyref) (ref.null any))"#;

/// How many checks the first function has, if it holds this instruction.
fn checks(instruction: &str) -> usize {
    let text = format!("(module {FIELDS} (func $own unreachable {instruction} unreachable))");
    let wasm = common::rewrite(Rewriter::new().adapt_casts(false), &text);
    let bodies = Parser::new(0).parse_all(&wasm).filter_map(|payload| match payload.unwrap() {
        Payload::CodeSectionEntry(body) => Some(body),
        _ => None,
    });
    let bodies = Vec::from_iter(bodies);
    let check = Operator::Call { function_index: u32::try_from(bodies.len()).unwrap() + 1 };
    let operators = bodies[0].get_operators_reader().unwrap().into_iter();
    operators.filter(|operator| *operator.as_ref().unwrap() == check).count()
}

#[test]
fn code_that_stays_in_the_module_has_none() {
    let unchecked =
        "loop br 0 end; call $own; return_call $own; call_indirect $functions; call $sync;
        global.get $number; global.set $number; table.get $functions; struct.get $pair 0;
        array.set $objects; global.set $object; i32.const 128 memory.copy";
    for instruction in unchecked.split(';') {
        assert_eq!(checks(instruction), 0, "{instruction}");
    }
}

#[test]
fn each_way_into_the_engine_or_the_embedder_has_one() {
    let checked = "call $host; throw $tag; throw_ref; memory.grow; memory.fill; memory.copy;
        i32.const 129 memory.copy; memory.init $data; table.grow $functions; table.fill $functions;
        table.copy; table.init $elem; elem.drop $elem; struct.new $pair;
        struct.new_default $pair; array.new $numbers; array.new_default $numbers;
        array.new_fixed $numbers 1; array.new_data $numbers $data; array.new_elem $objects $any;
        array.fill $numbers; array.copy $numbers $numbers;
        array.init_data $numbers $data; array.init_elem $objects $any";
    for instruction in checked.split(';') {
        assert_eq!(checks(instruction), 1, "{instruction}");
    }
}
