//! Each pass, run on stock Wasmtime.

use thinwall_rewrite::{Rewriter, reserved};
use wasmtime::{Caller, Config, Engine, Instance, Linker, Module, Store, WasmBacktrace};

/// The arguments of every host call so far.
type Log = Vec<Vec<i64>>;

fn rewrite(wat: &str) -> Result<Vec<u8>, thinwall_rewrite::Error> {
    Rewriter::new().rewrite(&wat::parse_str(wat).unwrap())
}

fn instantiate(wasm: &[u8]) -> (Store<Log>, Instance) {
    let engine =
        Engine::new(Config::new().wasm_custom_page_sizes(true).shared_memory(true)).unwrap();
    let module = Module::new(&engine, wasm).unwrap();
    let mut linker = Linker::new(&engine);
    for import in module.imports() {
        let ty = import.ty().unwrap_func().clone();
        let log = |mut caller: Caller<'_, Log>, args: &[wasmtime::Val], results: &mut [_]| {
            let args = args.iter().map(|arg| arg.i64().unwrap_or_else(|| arg.unwrap_i32().into()));
            caller.data_mut().push(args.collect());
            results.fill(wasmtime::Val::I32(0));
            Ok(())
        };
        linker.func_new(import.module(), import.name(), ty, log).unwrap();
    }
    let mut store = Store::new(&engine, Log::new());
    let instance = linker.instantiate(&mut store, &module).unwrap();
    (store, instance)
}

fn call(store: &mut Store<Log>, instance: Instance, name: &str) -> wasmtime::Result<()> {
    instance.get_typed_func::<(), ()>(&mut *store, name)?.call(store, ())
}

#[test]
fn checks_can_be_left_out() {
    let wasm = wat::parse_str("(module (func (loop)))").unwrap();
    let (mut store, instance) =
        instantiate(&Rewriter::new().interruptible(false).rewrite(&wasm).unwrap());
    assert!(instance.get_export(&mut store, reserved::CHECK).is_none());
}

#[test]
fn a_guest_cannot_name_what_the_passes_add() {
    let refused = [
        ("(module (memory 1) (func (i32.store 1 (i32.const 0) (i32.const 0))))", "unknown memory"),
        ("(module (func (i32.store (i32.const 0) (i32.const 0))))", "unknown memory"),
        ("(module (memory 4 4 (pagesize 1)))", "custom page sizes"),
        (r#"(module (memory (export "thinwall.stop") 1))"#, "reserved"),
        (r#"(module (import "thinwall" "notify" (func)))"#, "reserved"),
    ];
    for (wat, cause) in refused {
        let error = rewrite(wat).unwrap_err().to_string();
        assert!(error.contains(cause), "{wat}: {error}");
    }
}

#[test]
fn the_start_function_waits_to_be_called() {
    let wat = r#"(module (import "env" "log" (func $log (param i32)))
        (func $start (call $log (i32.const 7))) (start $start))"#;
    let (mut store, instance) = instantiate(&rewrite(wat).unwrap());
    assert!(store.data().is_empty());
    call(&mut store, instance, reserved::START).unwrap();
    assert_eq!(store.data(), &[[7]]);
}

#[test]
fn waits_become_host_calls_and_every_function_reference_follows() {
    let wat = r#"(module
        (import "env" "log" (func $log (param i32)))
        (memory 1) (memory $shared 1 1 shared)
        (table $a 2 funcref (ref.func $three)) (elem (table $a) (i32.const 0) func $one)
        (global $g funcref (ref.func $two)) (elem declare func $four)
        (func $one (call $log (i32.const 1)))
        (func $two (call $log (i32.const 2)))
        (func $three (call $log (i32.const 3)))
        (func $four (call $log (i32.const 4)))
        (func $through (param funcref)
            (table.set $a (i32.const 0) (local.get 0)) (call_indirect $a (i32.const 0)))
        (func $last unreachable)
        (func (export "run")
            (call_indirect $a (i32.const 0)) (call $through (global.get $g))
            (call_indirect $a (i32.const 1)) (call $through (ref.func $four))
            (drop (memory.atomic.wait32 $shared offset=4 (i32.const 8) (i32.const 5) (i64.const -1)))
            (drop (memory.atomic.wait64 $shared (i32.const 16) (i64.const 6) (i64.const 9)))
            (drop (memory.atomic.notify $shared (i32.const 24) (i32.const 2)))
            (drop (memory.atomic.notify 0 (i32.const 32) (i32.const 2)))
            (return_call $last)))"#;
    let (mut store, instance) = instantiate(&rewrite(wat).unwrap());
    let error = call(&mut store, instance, "run").unwrap_err();
    let expected: [&[i64]; 7] =
        [&[1], &[2], &[3], &[4], &[8, 5, -1, 4, 1], &[16, 6, 9, 0, 1], &[24, 2, 0, 1]];
    assert_eq!(store.data(), &expected);
    assert!(instance.get_shared_memory(&mut store, &reserved::memory(1)).is_some());
    let backtrace = error.downcast_ref::<WasmBacktrace>().unwrap();
    assert_eq!(backtrace.frames()[0].func_name(), Some("last"));
}

#[test]
fn returning_from_main_goes_through_exit_only_if_its_type_fits() {
    for (exit_params, expected) in [("(param i32)", [[100]]), ("(param i64)", [[3]])] {
        let wat = format!(
            r#"(module (import "wali" "__proc_exit" (func $proc_exit (param i32)))
                (func $exit {exit_params} (call $proc_exit (i32.const 100)))
                (func $_start (export "_start") (call $proc_exit (i32.const 3))))"#
        );
        let (mut store, instance) = instantiate(&rewrite(&wat).unwrap());
        call(&mut store, instance, "_start").unwrap();
        assert_eq!(store.data(), &expected);
    }
}

#[test]
fn the_stack_pointer_is_exported_only_where_it_is_certain() {
    let cases = [
        (r#""wali" "SYS_exit""#, "$__stack_pointer", Some(2)),
        (r#""wali" "__init""#, "", Some(1)),
        (r#""wali" "SYS_exit""#, "", None),
        (r#""env" "f""#, "$__stack_pointer", None),
    ];
    for (import, name, expected) in cases {
        let wat = format!(
            "(module (import {import} (func))
                (global (mut i32) (i32.const 1)) (global {name} (mut i32) (i32.const 2)))"
        );
        let (mut store, instance) = instantiate(&rewrite(&wat).unwrap());
        let global = instance.get_global(&mut store, reserved::STACK_POINTER);
        assert_eq!(global.map(|global| global.get(&mut store).unwrap_i32()), expected, "{wat}");
    }
}

#[test]
fn a_damaged_name_section_is_ignored() {
    let wat = r#"(module (func (export "f")) (@custom "name" "\01\7f\01"))"#;
    let (mut store, instance) = instantiate(&rewrite(wat).unwrap());
    call(&mut store, instance, "f").unwrap();
}
