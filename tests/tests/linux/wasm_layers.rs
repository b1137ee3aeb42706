//! A Wasm layer that has nothing to do with WASI.

use std::io::{self, Read};

use thinwall::kernel::{Kernel, WasmLayer};
use thinwall::wasmtime::{Engine, Linker, Module, Result, Store};

/// `log.line` prints its settings, and then the guest's bytes. `log.swap` swaps a word for the last.
const LOGGER: &str = r#"(module
    (import "wali" "SYS_write" (func $own (param i32 i32 i32) (result i64)))
    (import "wali.guest" "SYS_write" (func $guests (param i32 i32 i32) (result i64)))
    (import "layer" "settings" (func $settings (param i32 i32) (result i32)))
    (import "guest" "copy_in" (func $copy_in (param i32 i32 i32)))
    (import "guest" "store64" (func $store64 (param i32 i64)))
    (memory (export "memory") 1)
    (table 1 1 funcref) (elem (i32.const 0) $prefix)
    (func $prefix
        (drop (call $own (i32.const 1) (i32.const 16) (call $settings (i32.const 16) (i32.const 64)))))
    (func (export "log#line") (param i32 i32) (result i64)
        (call_indirect (i32.const 0))
        (return_call $guests (i32.const 1) (local.get 0) (local.get 1)))
    (func (export "log#swap") (param i32)
        (local.get 0) (i64.load (i32.const 0))
        (call $copy_in (i32.const 0) (local.get 0) (i32.const 8))
        (return_call $store64)))"#;

fn layer(engine: &Engine, wat: &str) -> Result<WasmLayer> {
    WasmLayer::new(engine, &wat::parse_str(wat)?)
}

#[test]
fn a_layer_gives_a_guest_an_interface_of_its_own() -> Result<()> {
    let guest = r#"(module
        (import "log" "line" (func $line (param i32 i32) (result i64)))
        (import "log" "swap" (func $swap (param i32)))
        (memory (export "memory") 1) (data (i32.const 0) "swapped!........")
        (func (export "run") (result i64)
            (call $swap (i32.const 0)) (call $swap (i32.const 8))
            (call $line (i32.const 8) (i32.const 8))))"#;
    let engine = Engine::default();
    let guest = Module::new(&engine, wat::parse_str(guest)?)?;
    let pre = layer(&engine, LOGGER)?.link(&Linker::new(&engine), &guest, |kernel| kernel)?;

    let (mut reader, writer) = io::pipe()?;
    let mut kernel = Kernel::builder().fd(1, writer).build()?;
    kernel.set_layer_settings(*b"log: ");
    let mut store = Store::new(&engine, kernel);
    let run = pre.instantiate(&mut store)?.get_typed_func::<(), i64>(&mut store, "run")?;
    assert_eq!(run.call(&mut store, ())?, 8);
    let mut printed = [0; 13];
    reader.read_exact(&mut printed)?;
    assert_eq!(&printed, b"log: swapped!");
    Ok(())
}

#[test]
fn a_module_that_cannot_be_a_layer_is_refused_with_the_cause() {
    let memory = r#"(memory (export "memory") 1)"#;
    let cases = [
        (String::new(), "does not export `memory`"),
        (r#"(import "a" "b" (memory 1))"#.into(), "only functions"),
        (format!(r#"(import "guest" "size" (func)) {memory}"#), "no accessor \"size\""),
        (format!("{memory} (table 1 funcref) (table 1 funcref)"), "only one table"),
    ];
    for (fields, cause) in cases {
        let error = layer(&Engine::default(), &format!("(module {fields})")).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
