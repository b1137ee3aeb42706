//! The pass that lets instances share a guest's memory.

mod common;

use common::{ENGINE, compile, frames, rewrite};
use thinwall_rewrite::internal::shared_memory_module;
use thinwall_rewrite::{Rewriter, reserved};
use wasmtime::{Instance, Linker, Module, SharedMemory, Store, Trap};

const SPAWN: &str = r#"(import "wali" "__wasm_thread_spawn" (func (param i32 i32) (result i32)))"#;

fn rewriter() -> Rewriter {
    Rewriter::new().threads(true).clone()
}

fn shared_memory(minimum: u64, maximum: u64) -> SharedMemory {
    let module = Module::new(&ENGINE, shared_memory_module(minimum, maximum)).unwrap();
    let mut store = Store::new(&ENGINE, ());
    let instance = Instance::new(&mut store, &module, &[]).unwrap();
    instance.get_shared_memory(&mut store, "memory").unwrap()
}

fn instantiate(module: &Module, memory: &SharedMemory) -> (Store<()>, Instance) {
    let mut store = Store::new(&ENGINE, ());
    let mut linker = Linker::new(&ENGINE);
    linker.func_wrap("wali", "__wasm_thread_spawn", |_: i32, _: i32| 0).unwrap();
    linker.define(&store, reserved::MODULE, reserved::SHARED_MEMORY, memory.clone()).unwrap();
    let instance = linker.instantiate(&mut store, module).unwrap();
    (store, instance)
}

fn thread(module: &Module, memory: &SharedMemory, args: (i32, i32, i32)) -> wasmtime::Result<()> {
    let (mut store, instance) = instantiate(module, memory);
    instance.get_typed_func(&mut store, reserved::THREAD)?.call(&mut store, args)
}

#[test]
fn threads_share_the_memory_and_no_global() {
    let wat = format!(
        r#"(module {SPAWN} (memory (export "memory") 2 5 shared) (data "passive")
            (global $own (mut i32) (i32.const 0))
            (table funcref (elem $fail $add))
            (func $fail (param i32 i32) unreachable)
            (func $add (param $tid i32) (param $arg i32)
                (global.set $own (local.get $tid))
                (drop (i32.atomic.rmw.add (local.get $arg) (global.get $own))))
            (func (export "read") (result i32 i32)
                (i32.load (i32.const 64)) (global.get $own)))"#
    );
    let (module, memory) = (compile(&rewriter(), &wat), shared_memory(2, 5));
    let import = module.imports().find_map(|import| import.ty().memory().cloned());
    assert_eq!(import, Some(memory.ty()));
    std::thread::scope(|scope| {
        for tid in 1..=4 {
            let (module, memory) = (&module, &memory);
            scope.spawn(move || thread(module, memory, (1, tid, 64)).unwrap());
        }
    });
    let (mut store, instance) = instantiate(&module, &memory);
    let read = instance.get_typed_func::<(), (i32, i32)>(&mut store, "read").unwrap();
    assert_eq!(read.call(&mut store, ()).unwrap(), (10, 0));
    assert!(instance.get_shared_memory(&mut store, "memory").is_some());

    let error = thread(&module, &memory, (0, 0, 0)).unwrap_err();
    assert_eq!(frames(&error), ["fail", "thinwall.thread"]);
}

#[test]
fn a_thread_traps_without_a_table_of_functions() {
    for table in ["", "(table 1 externref)"] {
        let module = compile(&rewriter(), &format!("(module {SPAWN} (memory 1 1 shared) {table})"));
        let error = thread(&module, &shared_memory(1, 1), (0, 0, 0)).unwrap_err();
        assert_eq!(error.downcast_ref(), Some(&Trap::UnreachableCodeReached));
    }
}

#[test]
fn a_module_that_cannot_have_threads_is_unchanged() {
    let cases = [
        r#"(import "wali" "SYS_exit" (func)) (memory 1 1 shared)"#.to_owned(),
        r#"(import "env" "__wasm_thread_spawn" (func)) (memory 1 1 shared)"#.to_owned(),
        SPAWN.to_owned(),
        format!("{SPAWN} (memory 1 1)"),
        format!("{SPAWN} (memory 1 1 shared) (memory 1)"),
        format!(r#"{SPAWN} (import "env" "memory" (memory 1 1 shared))"#),
        format!(r#"{SPAWN} (memory 1 1 shared) (data (i32.const 0) "active")"#),
    ];
    for fields in cases {
        let wat = format!("(module {fields})");
        assert_eq!(rewrite(&rewriter(), &wat), rewrite(Rewriter::new().threads(false), &wat));
    }
}
