//! The kernel interface in someone else's Wasmtime embedding.

use std::os::unix::fs::FileExt;
use std::thread;

use thinwall::kernel::{self, Exit, Kernel};
use thinwall::rewrite::Rewriter;
use thinwall::wasmtime::{
    Config, Engine, Instance, Linker, MemoryType, Module, SharedMemory, Store, Trap,
};

fn instantiate(config: &Config, wat: &str, kernel: Kernel) -> (Store<Kernel>, Instance) {
    let engine = Engine::new(config).unwrap();
    let mut linker = Linker::new(&engine);
    kernel::add_to_linker(&mut linker, |kernel| kernel).unwrap();
    let mut store = Store::new(&engine, kernel);
    let module = Module::new(&engine, wat::parse_str(wat).unwrap()).unwrap();
    let instance = linker.instantiate(&mut store, &module).unwrap();
    (store, instance)
}

const GUEST: &str = r#"(module
    (import "wali" "SYS_chdir" (func $chdir (param i32) (result i64)))
    (import "wali" "SYS_getcwd" (func $getcwd (param i32 i32) (result i64)))
    (import "wali" "SYS_exit" (func $exit (param i32) (result i64)))
    (import "wali" "SYS_mmap" (func $mmap (param i32 i32 i32 i32 i32 i64) (result i64)))
    (memory (export "memory") 1) (data (i32.const 8) "/")
    (func (export "chdir") (result i64) (call $chdir (i32.const 8)))
    (func (export "getcwd") (result i64) (call $getcwd (i32.const 16) (i32.const 4096)))
    (func (export "exit") (result i64) (call $exit (i32.const 3)))
    (func $map (export "map") (result i64)
        (call $mmap (i32.const 0) (i32.const 4096) (i32.const 3) (i32.const 1) (i32.const 0) (i64.const 0)))
    (func (export "_start") (i32.store8 (i32.wrap_i64 (call $map)) (i32.const 7))))"#;

fn kernel_with_file() -> (Kernel, std::fs::File) {
    let file = tempfile::tempfile().unwrap();
    file.set_len(4096).unwrap();
    (Kernel::builder().fd(0, file.try_clone().unwrap()).build().unwrap(), file)
}

#[test]
fn a_direct_call_can_make_syscalls_but_not_change_the_callers_thread() {
    let (mut store, instance) = instantiate(&Config::new(), GUEST, kernel_with_file().0);
    let mut call =
        |name| instance.get_typed_func::<(), i64>(&mut store, name)?.call(&mut store, ());
    assert!(call("getcwd").unwrap() > 0);
    assert_eq!(call("chdir").unwrap(), -1);
    assert_eq!(call("exit").unwrap_err().downcast_ref(), Some(&Exit::Code(3)));
    assert_eq!(call("getcwd").unwrap_err().downcast_ref(), Some(&Exit::Code(3)));
}

#[test]
fn mapping_memory_in_a_direct_call_names_the_remedy() {
    let (mut store, instance) = instantiate(&Config::new(), GUEST, kernel_with_file().0);
    let map = instance.get_typed_func::<(), i64>(&mut store, "map").unwrap();
    assert!(format!("{:#}", map.call(&mut store, ()).unwrap_err()).contains("kernel::spawn"));
}

#[test]
fn the_memory_comes_back_accessible_and_without_files() {
    let (kernel, file) = kernel_with_file();
    let (store, instance) = instantiate(&Config::new(), GUEST, kernel);
    let (exit, mut store) = kernel::spawn(store, instance, |kernel| kernel).unwrap().join();
    assert_eq!(exit.unwrap(), Exit::Code(0));
    instance.get_memory(&mut store, "memory").unwrap().data_mut(&mut store).fill(1);
    let mut start = [0; 2];
    file.read_exact_at(&mut start, 0).unwrap();
    assert_eq!(start, [7, 0]);
}

#[test]
fn an_engine_that_cannot_hold_mappings_is_refused() {
    let (mut moving, mut unguarded) = (Config::new(), Config::new());
    moving.memory_reservation(0);
    unguarded.signals_based_traps(false);
    for (config, cause) in [(moving, "never move"), (unguarded, "signals_based_traps")] {
        let (store, instance) = instantiate(&config, GUEST, kernel_with_file().0);
        let error = kernel::spawn(store, instance, |kernel| kernel).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

/// The results of a series of waits and notifications, with or without the pass
/// that hands them to the host.
fn wait_outcomes(rewritten: bool) -> Vec<Result<i32, Trap>> {
    let wat = r#"(module (import "env" "memory" (memory 1 1 shared))
        (func (export "wait32") (param i32 i64 i64) (result i32)
            (memory.atomic.wait32 offset=8 (local.get 0) (i32.wrap_i64 (local.get 1)) (local.get 2)))
        (func (export "wait64") (param i32 i64 i64) (result i32)
            (memory.atomic.wait64 offset=8 (local.get 0) (local.get 1) (local.get 2)))
        (func (export "notify") (param i32 i64 i64) (result i32)
            (memory.atomic.notify offset=8 (local.get 0) (i32.wrap_i64 (local.get 1)))))"#;
    let mut wasm = wat::parse_str(wat).unwrap();
    if rewritten {
        wasm = Rewriter::new().interruptible(false).rewrite(&wasm).unwrap();
    }
    let engine = Engine::new(Config::new().shared_memory(true)).unwrap();
    let module = Module::new(&engine, wasm).unwrap();
    let memory = SharedMemory::new(&engine, MemoryType::shared(1, 1)).unwrap();
    let call = |name: &str, args: (i32, i64, i64)| -> Result<i32, Trap> {
        let mut store = Store::new(&engine, Kernel::builder().build().unwrap());
        let mut linker = Linker::new(&engine);
        kernel::add_imports_to_linker(&mut linker, &module, |kernel| kernel).unwrap();
        linker.define(&store, "env", "memory", memory.clone()).unwrap();
        let instance = linker.instantiate(&mut store, &module).unwrap();
        let function = instance.get_typed_func(&mut store, name).unwrap();
        function.call(&mut store, args).map_err(|error| error.downcast().unwrap())
    };

    let mut outcomes = Vec::new();
    for name in ["wait32", "wait64", "notify"] {
        for address in [0, 1, 4, 0xfff0, 0xfff4, 0xfff8, -8] {
            outcomes.extend([0, 1, 1 << 32].map(|expected| call(name, (address, expected, 1000))));
        }
    }
    thread::scope(|scope| {
        let waiters = ["wait32", "wait64"].map(|name| scope.spawn(move || call(name, (0, 0, -1))));
        let mut woken = 0;
        while woken < 2 {
            assert_eq!([call("notify", (8, 2, 0)), call("notify", (0, 0, 0))], [Ok(0); 2]);
            let one = call("notify", (0, 1, 0)).unwrap();
            assert!(one <= 1);
            woken += one;
        }
        outcomes.extend(waiters.map(|waiter| waiter.join().unwrap()));
    });
    outcomes
}

#[test]
fn waits_in_the_host_behave_as_in_stock_wasmtime() {
    assert_eq!(wait_outcomes(true), wait_outcomes(false));
}
