//! Stopping, signals and threads with an embedder's own engine, linker and stores.

use std::time::Duration;

use thinwall::kernel::{self, Exit, Kernel};
use thinwall::rewrite::Rewriter;
use thinwall::wasmtime::{Caller, Config, Engine, Instance, Linker, Module, Result, Store};

use crate::guests::{Kind, PATIENCE};

const SOON: Duration = Duration::from_millis(10);

fn compile(engine: &Engine, rewriter: &Rewriter, text: &str) -> Module {
    Module::new(engine, rewriter.rewrite(&wat::parse_str(text).unwrap()).unwrap()).unwrap()
}

fn run(store: &mut Store<Kernel>, instance: Instance, argument: i32) -> Result<()> {
    let run = instance.get_typed_func::<i32, ()>(&mut *store, "run")?;
    kernel::supervise(store, instance, |kernel| kernel, |store| run.call(store, argument))
}

#[test]
fn a_guest_that_computes_is_stopped_whatever_the_engine_puts_in_its_code() {
    let settings: [fn(&mut Config) -> &mut Config; 4] = [
        |config| config,
        |config| config.consume_fuel(true),
        |config| config.epoch_interruption(true),
        |config| config.signals_based_traps(false),
    ];
    for setting in settings {
        let engine = Engine::new(setting(&mut Config::new())).unwrap();
        let text = r#"(module (func (export "run") (param i32) (loop (br 0))))"#;
        let module = compile(&engine, &Rewriter::new(), text);
        for limit in [kernel::KernelBuilder::timeout, kernel::KernelBuilder::max_cpu] {
            let mut store =
                Store::new(&engine, limit(&mut Kernel::builder(), SOON).build().unwrap());
            let _ = store.set_fuel(u64::MAX);
            store.set_epoch_deadline(1);
            let instance = Instance::new(&mut store, &module, &[]).unwrap();
            let error = run(&mut store, instance, 0).unwrap_err();
            assert_eq!(error.downcast_ref(), Some(&Exit::TimedOut));
        }
    }
}

/// `run(1)` calls the host and then computes for ever, `run(2)` computes for ever, and `run(0)`
/// for a while.
const NESTED: &str = r#"(module (import "host" "nest" (func $nest))
    (func (export "run") (param i32) (local $n i64)
        (if (i32.eq (local.get 0) (i32.const 1)) (then (call $nest)))
        (loop (br_if 0 (local.get 0))
            (br_if 0 (i64.lt_u (local.tee $n (i64.add (local.get $n) (i64.const 1))) (i64.const 100_000_000))))))"#;

fn run_nested(nest: fn(Caller<'_, Kernel>, &Module) -> Result<()>) -> Option<Exit> {
    let engine = Engine::default();
    let (module, mut linker) = (compile(&engine, &Rewriter::new(), NESTED), Linker::new(&engine));
    let copy = module.clone();
    linker
        .func_wrap("host", "nest", move |caller: Caller<'_, Kernel>| nest(caller, &copy))
        .unwrap();
    let mut store = Store::new(&engine, Kernel::builder().timeout(SOON * 10).build().unwrap());
    let instance = linker.instantiate(&mut store, &module).unwrap();
    run(&mut store, instance, 1).unwrap_err().downcast().ok()
}

#[test]
fn a_guest_is_stopped_in_a_call_that_its_host_function_has_made() {
    let exit = run_nested(|mut caller, _| {
        let run = caller.get_export("run").unwrap().into_func().unwrap();
        run.typed::<i32, ()>(&caller)?.call(caller, 2)
    });
    assert_eq!(exit, Some(Exit::TimedOut));
}

#[test]
fn the_same_code_runs_on_for_another_store_that_a_host_function_calls() {
    let exit = run_nested(|caller, module| {
        let (mut store, mut linker) =
            (Store::new(caller.engine(), ()), Linker::new(caller.engine()));
        let other = linker.func_wrap("host", "nest", || ())?.instantiate(&mut store, module)?;
        let run = other.get_typed_func::<i32, ()>(&mut store, "run")?;
        caller.data().kill_handle().kill();
        run.call(&mut store, 0).expect("only the outer guest was killed");
        Ok(())
    });
    assert!(matches!(exit, Some(Exit::Signal(9) | Exit::TimedOut)), "{exit:?}");
}

/// The second thread signals the first, which computes until its handler exits.
#[test]
fn a_guest_has_signal_handlers_and_threads() {
    let fields = r#"(import "wali" "SYS_rt_sigaction" (func $action (param i32 i32 i32 i32) (result i64)))
        (import "wali" "SYS_gettid" (func $id (result i64)))
        (import "wali" "SYS_tkill" (func $signal (param i32 i32) (result i64)))
        (import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32) (result i32)))
        (table 4 funcref) (elem (i32.const 2) $handler $thread)
        (func $handler (param i32) (call $exit (local.get 0)))
        (func $thread (param i32 i32) (drop (call $signal (local.get 1) (i32.const 10))))"#;
    let main = "(i32.store (i32.const 256) (i32.const 2))
        (drop (call $action (i32.const 10) (i32.const 256) (i32.const 0) (i32.const 8)))
        (drop (call $action (i32.const 12) (i32.const 256) (i32.const 0) (i32.const 8)))
        (if (i32.lt_s (call $spawn (i32.const 3) (i32.wrap_i64 (call $id))) (i32.const 0))
            (then (drop (call $signal (i32.wrap_i64 (call $id)) (i32.const 12)))))
        (loop (br 0))";
    let engine =
        Engine::new(Config::new().shared_memory(true).wasm_custom_page_sizes(true)).unwrap();
    for (threads, signal) in [(false, 12), (true, 10)] {
        let module =
            compile(&engine, Rewriter::new().threads(threads), &Kind::THREAD.module(fields, main));
        let mut linker = Linker::new(&engine);
        kernel::add_imports_to_linker(&mut linker, &module, |kernel| kernel).unwrap();
        let (kernel, engine) =
            (Kernel::builder().timeout(PATIENCE).build().unwrap(), engine.clone());
        let new_store = move |kernel| Store::new(&engine, kernel);
        let (store, instance) =
            kernel::instantiate_with_threads(&linker, &module, kernel, new_store, |it| it).unwrap();
        let (exit, _) = kernel::spawn(store, instance, |kernel| kernel).unwrap().join();
        assert_eq!(exit.unwrap(), Exit::Code(signal));
    }
}
