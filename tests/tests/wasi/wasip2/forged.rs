//! Core modules that import WASI 0.2 as a fused component does, and break its rules.

use thinwall::Command;

use super::trap;
use crate::guest::RUNTIME;

/// It asks for its arguments twice, and catches any exception.
fn with_allocator(body: &str) -> Command {
    let module = format!(
        r#"(module (import "thinwall:canon" "finish" (func $finish))
        (import "wasi:cli/environment@0.2" "get-arguments" (func $arguments (param i32)))
        (memory (export "memory") 1) (tag $t)
        (func (export "cabi_alloc") (param i32 i32) (result i32) {body} (i32.const 64))
        (func $ask (block (try_table (catch_all 0) (call $arguments (i32.const 0)))))
        (func (export "_start") (call $ask) (call $ask)))"#
    );
    RUNTIME.load_bytes(module).unwrap().command()
}

#[test]
fn no_call_is_taken_until_the_allocator_has_returned() {
    assert!(with_allocator("").status().unwrap().success());
    for body in ["(throw $t)", "(call $finish)", "(call $ask)"] {
        let message = trap(&with_allocator(body));
        assert!(message.contains("before its allocator had returned"), "{body}: {message}");
    }
}

#[test]
fn only_as_many_memories_are_connected_as_a_module_can_have() {
    let exports = (1..1000).map(|index| format!(r#"(export "memory#{index}" (memory 0))"#));
    let module = format!(
        r#"(module (import "thinwall:canon" "select" (func $select (param i32 i32 i32)))
        (memory (export "memory") 1) {}
        (func (export "select") (param i32) (call $select (i32.const 0) (local.get 0) (i32.const 0))))"#,
        String::from_iter(exports)
    );
    let mut guest = RUNTIME.load_bytes(module).unwrap().command().instantiate().unwrap();
    guest.call::<u32, ()>("select", 99).unwrap();
    let error = guest.call::<u32, ()>("select", 100).unwrap_err();
    assert!(error.to_string().contains("no such memory"), "{error}");
}
