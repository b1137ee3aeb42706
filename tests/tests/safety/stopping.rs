//! Every kind of guest, stuck in every way, under every strategy.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::thread;
use std::time::Duration;

use thinwall::kernel::{self, Exit, Kernel};
use thinwall::rewrite::Rewriter;
use thinwall::wasi::{Context, Wasi};
use thinwall::wasmtime::{Config, Engine, Linker, Module, Store, Trap};
use thinwall::{Bounds, Command, Error, ExitStatus, Host, KillHandle, Limit, Runtime};
use thinwall_tests::alone;

use crate::guests::{Census, Kind, PATIENCE, eventually};

const SOON: Duration = Duration::from_millis(5);

const READ: &str = "(drop (call $read (i32.const 256) (i32.const 1)))";
const WRITE: &str = "(loop (drop (call $write (i32.const 256) (i32.const 4096))) (br 0))";
const WAIT: &str = "(drop (memory.atomic.wait32 (i32.const 32) (i32.const 0) (i64.const -1)))";
const BLOCKED: [&str; 3] = [READ, WRITE, "(call $sleep)"];

/// A name, some fields, and code that must be stopped where it is.
const STUCK: [(&str, &str, &str); 9] = [
    ("a loop", "", "(loop (br 0))"),
    ("tail calls", "(func $again (return_call $again))", "(call $again)"),
    (
        "recursion",
        "(func $tree (param i32) (if (local.get 0) (then
            (call $tree (i32.sub (local.get 0) (i32.const 1)))
            (call $tree (i32.sub (local.get 0) (i32.const 1))))))",
        "(call $tree (i32.const 100))",
    ),
    (
        "a loop that catches everything",
        "(tag $thrown)",
        "(loop $again (try_table (catch_all $again) (throw $thrown)))",
    ),
    (
        "a sleep that catches everything",
        "",
        "(loop $again (try_table (catch_all $again) (call $sleep)))",
    ),
    ("a read", "", READ),
    ("a write", "", WRITE),
    ("a sleep", "", "(call $sleep)"),
    ("a wait", "", WAIT),
];

/// Input that never comes, and output that is never read.
struct Stalled([(PipeReader, PipeWriter); 2]);

impl Stalled {
    fn new() -> Self {
        Self([(); 2].map(|()| io::pipe().unwrap()))
    }

    fn ends(&self) -> [OwnedFd; 2] {
        [self.0[0].0.try_clone().unwrap().into(), self.0[1].1.try_clone().unwrap().into()]
    }

    fn connect(&self, mut command: Command) -> Command {
        let [input, output] = self.ends();
        command.stdin(input).stdout(output);
        command
    }
}

fn kill_soon<R>(handle: KillHandle, wait: impl FnOnce() -> R) -> R {
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(SOON);
            handle.kill();
        });
        wait()
    })
}

fn ended<R: std::fmt::Debug>(result: Result<R, Error>) -> ExitStatus {
    match result {
        Err(Error::Ended(status)) => status,
        other => panic!("the guest has not ended: {other:?}"),
    }
}

fn stop_command(name: &str, command: &Command) {
    let began = std::time::Instant::now();
    let status = command.clone().timeout(SOON).status().unwrap();
    assert!(status.timed_out() && began.elapsed() >= SOON / 2, "{name}: {status:?}");
    let mut child = command.spawn().unwrap();
    let status = kill_soon(child.kill_handle(), || child.wait().unwrap());
    assert_eq!(status.signal(), Some(9), "{name}: {status}");
}

fn stop_reactor(name: &str, command: &Command) {
    // Initialising can time out too, if this thread is held up.
    let status = ended(
        command
            .clone()
            .timeout(SOON)
            .instantiate()
            .and_then(|mut it| it.call::<(), ()>("_start", ())),
    );
    assert!(status.timed_out(), "{name}: {status}");
    let mut instance = command.instantiate().unwrap();
    let status = kill_soon(instance.kill_handle(), || ended(instance.call::<(), ()>("_start", ())));
    assert_eq!(status.signal(), Some(9), "{name}: {status}");
}

/// Two more threads get as stuck as the first.
const THREADS: &str = r#"(import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32) (result i32)))
    (table 2 funcref) (elem (i32.const 1) $thread) (func $thread (param i32 i32) (call $stuck))"#;
const SPAWN: &str =
    "(if (i32.lt_s (call $spawn (i32.const 1) (i32.const 0)) (i32.const 0)) (then unreachable))";

/// The same for wasi-threads.
const WASI_THREADS: &str = r#"(import "wasi" "thread-spawn" (func $spawn (param i32) (result i32)))
    (func (export "wasi_thread_start") (param i32 i32)
        (if (local.get 1) (then (call $end)) (else (call $stuck))))"#;
const WASI_SPAWN: &str =
    "(if (i32.lt_s (call $spawn (i32.const 0)) (i32.const 0)) (then unreachable))";

fn matrix(bounds: Bounds) {
    alone(|| {
        let (runtime, stalled) =
            (Runtime::builder().bounds(bounds).build().unwrap(), Stalled::new());
        let mut cases = Vec::new();
        for (way, fields, code) in STUCK {
            let fields = format!("{fields} (func $stuck {code} unreachable)");
            for kind in Kind::ALL {
                let mut add = |place: &str, fields: &str, main: &str, stop: fn(&str, &Command)| {
                    let command = stalled.connect(kind.command_in(&runtime, fields, main));
                    cases.push((format!("{kind:?}, {way} in {place}"), command, stop));
                };
                add("`_start`", &fields, "(call $stuck)", stop_command);
                add("a start function", &format!("{fields} (start $stuck)"), "", stop_command);
                if kind == Kind::Wasi {
                    add("a call", &fields, "(call $stuck)", stop_reactor);
                    let fields = format!("{WASI_THREADS} {fields} (func $end)");
                    let main = format!("{WASI_SPAWN} {WASI_SPAWN} (call $stuck)");
                    add("three threads", &fields, &main, stop_command);
                    add("a call and two threads", &fields, &main, stop_reactor);
                } else {
                    let main = format!("{SPAWN} {SPAWN} (call $stuck)");
                    add("three threads", &format!("{THREADS} {fields}"), &main, stop_command);
                }
            }
        }
        let round = || cases.iter().for_each(|(name, command, stop)| stop(name, command));
        // The first round fills the pools and starts the threads that keep time.
        round();
        let before = Census::take();
        round();
        before.assert_restored();
    });
}

#[test]
fn every_guest_is_stopped_under_none() {
    matrix(Bounds::None);
}

#[test]
fn every_guest_is_stopped_under_clamp() {
    matrix(Bounds::Clamp);
}

#[test]
fn every_guest_is_stopped_under_trap() {
    matrix(Bounds::Trap);
}

#[test]
fn every_guest_is_stopped_under_mprotect() {
    matrix(Bounds::Mprotect);
}

#[test]
fn every_guest_is_stopped_under_uffd() {
    matrix(Bounds::Uffd);
}

#[test]
fn a_reactor_without_a_timeout_is_killed_in_a_call_or_between_calls() {
    let module = Kind::Wasi.module(
        r#"(func (export "poke") (i32.store (i32.const 300) (i32.const 1)))"#,
        "(call $sleep)",
    );
    let command = crate::guests::RUNTIME.load_bytes(module).unwrap().command();
    let mut busy = command.instantiate().unwrap();
    let status = kill_soon(busy.kill_handle(), || ended(busy.call::<(), ()>("_start", ())));
    assert_eq!(status.signal(), Some(9));

    let mut idle = command.instantiate().unwrap();
    idle.kill_handle().kill();
    assert_eq!(ended(idle.call::<(), ()>("poke", ())).signal(), Some(9));
    assert_eq!(idle.read(300, 1).unwrap(), [0], "a guest that has been killed ran on");
}

#[test]
fn when_one_thread_ends_the_guest_those_that_sleep_or_wait_end_too() {
    for kind in [Kind::THREAD, Kind::PROCESS] {
        for stuck in ["(call $sleep)", WAIT] {
            let fields = format!("{THREADS} (func $stuck {stuck})");
            let pause =
                "(drop (memory.atomic.wait32 (i32.const 36) (i32.const 0) (i64.const 5_000_000)))";
            let [exits, traps] = ["(call $exit (i32.const 3))", "unreachable"].map(|end| {
                kind.command(&fields, &format!("{SPAWN} {pause} {end}")).status().unwrap()
            });
            assert_eq!(exits.code(), Some(3));
            assert!(traps.trap().is_some(), "{traps}");
        }
    }
}

/// Two threads are stuck, and so is the first unless it is the one to end the guest.
#[test]
fn one_wasi_thread_ends_all_however_they_are_stuck() {
    alone(|| {
        let stalled = Stalled::new();
        let end = r#"(import "env" "ending" (func $ending (result i32)))
            (import "env" "who_ends" (func $who_ends (result i32)))"#;
        let ends = "(func $end
            (drop (memory.atomic.wait32 (i32.const 36) (i32.const 0) (i64.const 5_000_000)))
            (block (block (block (br_table 0 1 2 (call $ending))) (call $exit (i32.const 3))) unreachable))";
        let main = format!(
            "{WASI_SPAWN} {WASI_SPAWN}
            (if (call $who_ends) (then (drop (call $spawn (i32.const 1))) (call $stuck)) (else (call $end)))"
        );
        let commands = STUCK.map(|(way, fields, code)| {
            let fields =
                format!("{end} {WASI_THREADS} {ends} {fields} (func $stuck {code} unreachable)");
            (way, stalled.connect(Kind::Wasi.command(&fields, &main)))
        });
        // An exit and a trap in either thread, and the return of `_start`.
        let cases = [(0, 0, Some(3)), (1, 0, Some(3)), (0, 1, None), (1, 1, None), (0, 2, Some(0))];
        let round = || {
            for ((way, command), (thread, ending, code)) in
                commands.iter().flat_map(|command| cases.map(|case| (command, case)))
            {
                let mut command = command.clone();
                command.host_fn("env", "who_ends", move |_: &mut Host| Ok(thread));
                command.host_fn("env", "ending", move |_: &mut Host| Ok(ending));
                let mut statuses =
                    vec![command.status().unwrap(), command.spawn().unwrap().wait().unwrap()];
                // After a return, the threads are still there when the instance is dropped.
                let called = command.instantiate().unwrap().call::<(), ()>("_start", ());
                statuses.extend((code != Some(0)).then(|| ended(called)));
                for status in statuses {
                    let trap = status.trap().and_then(|trap| trap.code());
                    let expected = code.is_none().then_some(Trap::UnreachableCodeReached);
                    assert_eq!((status.code(), trap), (code, expected), "{way}, thread {thread}");
                }
            }
        };
        round();
        let before = Census::take();
        round();
        before.assert_restored();
    });
}

#[test]
fn a_reactors_threads_are_held_to_its_limits_between_calls() {
    let fields = format!(
        r#"{WASI_THREADS} (func $stuck (loop (br 0))) (func $end (call $sleep)) (func (export "nothing"))
        (func (export "begin") (param i32) (drop (call $spawn (local.get 0))))"#
    );
    let (command, limit) = (Kind::Wasi.command(&fields, ""), Duration::from_millis(100));
    for command in [command.clone().timeout(limit), command.clone().max_cpu(limit)] {
        let [mut spins, mut sleeps] = [0, 1].map(|sleeps| {
            let mut instance = command.instantiate().unwrap();
            instance.call::<u32, ()>("begin", sleeps).unwrap();
            instance
        });
        assert!(eventually(|| spins.usage().hit(Limit::Cpu)));
        assert!(ended(spins.call::<(), ()>("nothing", ())).timed_out());
        thread::sleep(limit);
        sleeps.call::<(), ()>("nothing", ()).unwrap();
    }
}

#[test]
fn the_budget_counts_the_time_of_every_wasi_thread() {
    let fields = format!("{WASI_THREADS} (func $stuck (loop (br 0))) (func $end)");
    let mut command = Kind::Wasi.command(&fields, &format!("{WASI_SPAWN} (call $sleep)"));
    let budget = Duration::from_millis(50);
    command.max_cpu(budget);
    for status in [command.status().unwrap(), command.spawn().unwrap().wait().unwrap()] {
        let usage = status.usage();
        assert!(
            status.timed_out() && usage.hit(Limit::Cpu) && usage.cpu_time() >= budget / 2,
            "{status:?}"
        );
    }
}

#[test]
fn a_blocked_wasi_call_is_interrupted_in_a_stock_engine() {
    let (engine, stalled) = (Engine::default(), Stalled::new());
    let wasi = Wasi::new(&engine).unwrap();
    for code in BLOCKED {
        let wat =
            Kind::Wasi.module(r#"(memory (export "memory") 1)"#, &format!("{code} unreachable"));
        let module = Module::new(&engine, wat::parse_str(wat).unwrap()).unwrap();
        let pre = wasi.link(&Linker::new(&engine), &module, |context| context).unwrap();
        for (timeout, expected) in [(SOON, Exit::TimedOut), (PATIENCE, Exit::Signal(9))] {
            let [input, output] = stalled.ends();
            let context = Context::builder().stdin(input).stdout(output).timeout(timeout).build();
            let mut store = Store::new(&engine, context.unwrap());
            let (handle, instance) =
                (store.data().kill_handle(), pre.instantiate(&mut store).unwrap());
            let start = instance.get_typed_func::<(), ()>(&mut store, "_start").unwrap();
            let mut call = || {
                // One use inside another must leave the outer one in force.
                pre.supervise(&mut store, instance, |mut store| {
                    pre.supervise(&mut store, instance, |_| Ok(()))?;
                    start.call(store, ())
                })
            };
            let error = if timeout == SOON { call() } else { kill_soon(handle, call) }.unwrap_err();
            assert_eq!(error.downcast_ref(), Some(&expected), "{code}");
        }
    }
}

#[test]
fn a_rewritten_linux_guest_is_stopped_in_a_direct_call_however_it_is_stuck() {
    let engine =
        Engine::new(Config::new().shared_memory(true).wasm_custom_page_sizes(true)).unwrap();
    let stalled = Stalled::new();
    for (way, fields, code) in STUCK {
        let wasm =
            wat::parse_str(Kind::THREAD.module(fields, &format!("{code} unreachable"))).unwrap();
        let module = Module::new(&engine, Rewriter::new().rewrite(&wasm).unwrap()).unwrap();
        let mut linker = Linker::new(&engine);
        kernel::add_imports_to_linker(&mut linker, &module, |kernel| kernel).unwrap();
        let [input, output] = stalled.ends();
        let kernel = Kernel::builder().fd(0, input).fd(1, output).timeout(SOON).build();
        let mut store = Store::new(&engine, kernel.unwrap());
        let instance = linker.instantiate(&mut store, &module).unwrap();
        let start = instance.get_typed_func::<(), ()>(&mut store, "_start").unwrap();
        let result =
            kernel::supervise(&mut store, instance, |it| it, |store| start.call(store, ()));
        assert_eq!(result.unwrap_err().downcast_ref(), Some(&Exit::TimedOut), "{way}");
    }
}

#[test]
fn twenty_thousand_instances_with_deadlines_fit_in_the_default_mappings() {
    alone(|| {
        let runtime = Runtime::builder().bounds(Bounds::Trap).build().unwrap();
        let fields = r#"(memory (export "memory") 2) (func (export "echo") (param i32) (result i32)
            (i32.store (i32.const 256) (local.get 0)) (call $write (i32.const 256) (i32.const 4)))"#;
        let (command, before) = (Kind::Wasi.command_in(&runtime, fields, ""), Census::take());
        let mut all: Vec<_> = (0..20_000).map(|_| command.instantiate().unwrap()).collect();
        for (number, instance) in (0_u32..).zip(&mut all) {
            assert_eq!(instance.call::<u32, i32>("echo", number).unwrap(), 4);
            assert_eq!(instance.take_stdout(), number.to_le_bytes());
        }
        let now = Census::take();
        println!("{now:?}");
        assert!(now.mappings < 65_530 && now.threads <= before.threads + 1, "{now:?}");
    });
}
