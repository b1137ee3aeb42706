//! WASI 0.2 calls a component's allocator while the component waits for it.

use thinwall::{Backend, Runtime, Target};

use crate::on_both;

/// `count` asks for the arguments, and returns how often its allocator has run. Each allocation
/// grows the memory.
const COUNTER: &str = r#"(component
    (import "wasi:cli/environment@0.2.0" (instance $environment
        (export "get-arguments" (func (result (list string))))))
    (core module $libc
        (memory (export "memory") 1)
        (global $count (export "count") (mut i32) (i32.const 0))
        (func (export "realloc") (param i32 i32 i32 i32) (result i32)
            (global.set $count (i32.add (global.get $count) (i32.const 1)))
            (i32.shl (memory.grow (i32.const 1)) (i32.const 16))))
    (core instance $libc (instantiate $libc))
    (core func $arguments (canon lower (func $environment "get-arguments")
        (memory $libc "memory") (realloc (func $libc "realloc"))))
    (core module $code
        (import "libc" "memory" (memory 1))
        (import "libc" "count" (global $count (mut i32)))
        (import "" "arguments" (func $arguments (param i32)))
        (func (export "count") (result i32)
            (global.set $count (i32.const 100))
            (call $arguments (i32.const 0))
            (i32.store (i32.const 16) (global.get $count))
            (i64.store (i32.const 20) (i64.load offset=8 (i32.load (i32.const 0))))
            (i32.const 16)))
    (core instance $code (instantiate $code
        (with "libc" (instance $libc)) (with "" (instance (export "arguments" (func $arguments))))))
    (func (export "count") (result (tuple u32 string))
        (canon lift (core func $code "count") (memory $libc "memory"))))"#;

#[test]
fn a_component_sees_what_its_allocator_has_changed() {
    for program in on_both(COUNTER) {
        let mut instance = program.command().arg("first").instantiate().unwrap();
        for _ in 0..10 {
            let found: (u32, String) = instance.call_typed("count", ()).unwrap();
            assert_eq!(found, (103, "first".into()));
        }
    }
}

#[test]
fn a_component_cannot_stand_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, COUNTER).unwrap();
    let (options, target) = (Runtime::builder(), Target::default().backend(Backend::SafeRust));
    let errors = [options.emit_object(&target, &file).err(), options.emit_rust("a", &file).err()];
    for error in errors {
        assert!(error.unwrap().to_string().contains("it is a component"));
    }
}
