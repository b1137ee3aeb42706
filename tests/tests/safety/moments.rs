//! A stop can land between any two instructions. It must crash nothing, leak nothing, and leave
//! nothing for the next guest to see.

use std::time::Duration;
use std::{env, thread};

use proptest::prelude::Rng;
use proptest::test_runner::TestRunner;
use thinwall::{Command, Error, ExitStatus};
use thinwall_tests::{EMULATOR_LACKS, alone, pure_function, seeded};

use crate::guests::{Census, Kind, PATIENCE, RUNTIME};

/// `cargo xtask soak` sets this.
const STOPS: &str = "THINWALL_SOAK_STOPS";

const MEMORY: &str = r#"(memory (export "memory") 4)"#;

/// `$churn` goes once through every kind of code, and marks the memory from its second page on.
const CHURN: &str = r#"
    (type $node (struct (field (mut (ref null $node))))) (type $bytes (array (mut i8)))
    (type $step (func (param i32))) (tag $thrown (param i32))
    (global $list (mut (ref null $node)) (ref.null $node))
    (table $steps 4 funcref) (elem (table $steps) (i32.const 2) func $recurse)
    (func $recurse (type $step) (if (local.get 0) (then
        (call_indirect $steps (type $step) (i32.sub (local.get 0) (i32.const 1)) (i32.const 2))
        (i32.store offset=65536 (local.get 0) (i32.const -1)))))
    ;; Each tail call changes how many arguments are on the stack.
    (func $narrow (param $n i32) (if (local.get $n) (then (return_call $wide
        (i32.sub (local.get $n) (i32.const 1)) (i64.const 1) (i64.const 2) (i64.const 3) (i64.const 4)
        (i64.const 5) (i64.const 6) (i64.const 7) (i64.const 8) (i64.const 9) (i64.const 10)))))
    (func $wide (param i32 i64 i64 i64 i64 i64 i64 i64 i64 i64 i64) (return_call $narrow (local.get 0)))
    (func $churn (local $n i32)
        (call $recurse (i32.const 500))
        (call $narrow (i32.const 2000))
        (memory.fill (i32.const 65536) (i32.const -1) (i32.const 100000))
        (loop (global.set $list (struct.new $node (global.get $list)))
            (i64.store offset=196608 (local.get $n) (i64.const -1))
            (br_if 0 (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 4000))) (i32.const 40000))))
        (global.set $list (ref.null $node))
        (drop (array.new $bytes (i32.const -1) (i32.const 1000)))
        (drop (block $caught (result i32) (try_table (catch $thrown $caught) (throw $thrown (i32.const 1))) unreachable))
        (drop (table.grow $steps (ref.func $recurse) (i32.const 1))))"#;
const CHURN_AND_WRITE: &str =
    "(loop (call $churn) (drop (call $write (i32.const 65536) (i32.const 8))) (br 0))";

/// Traps unless the second, third and fourth pages hold only zeroes.
const INSPECT: &str = "(func $inspect (local $at i32) (loop
    (if (i64.ne (i64.load offset=65536 (local.get $at)) (i64.const 0)) (then unreachable))
    (br_if 0 (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 8))) (i32.const 196608)))))";

fn ended<R>(result: Result<R, Error>) -> ExitStatus {
    match result {
        Err(Error::Ended(status)) => status,
        other => panic!("the guest has not ended: {:?}", other.map(drop)),
    }
}

/// `stop` runs a guest and has it stopped after this long. `inspect` runs the next.
fn stop_often(stop: impl Fn(Duration) -> ExitStatus, inspect: impl Fn()) {
    let mut runner = TestRunner::new(seeded(1));
    let mut round = |_| {
        let status = stop(Duration::from_nanos(runner.rng().next_u64() % 600_000));
        assert!(status.timed_out() || status.signal() == Some(9), "{status:#}");
        inspect();
    };
    let stops = env::var(STOPS).map_or(200, |stops| stops.parse().unwrap());
    // These fill the pools, and start the threads that keep time.
    (0..stops / 10).for_each(&mut round);
    let before = Census::take();
    (0..stops).for_each(round);
    before.assert_restored();
    // `cargo xtask cross` says so, and why.
    if !EMULATOR_LACKS.iter().any(|it| it == "resident memory") {
        let now = Census::take();
        assert!(now.resident_kib < before.resident_kib + 8000, "{before:?} became {now:?}");
    }
}

fn inspector(kind: Kind, memory: &str) -> impl Fn() + use<> {
    let command = kind.command(&format!("{memory} {INSPECT}"), "(call $inspect)");
    move || assert!(command.status().unwrap().success(), "an earlier guest has left something")
}

/// By a timeout, or else by a kill.
fn stop_command(command: &Command, delay: Duration) -> ExitStatus {
    if delay.as_nanos().is_multiple_of(2) {
        return command.clone().timeout(delay).status().unwrap();
    }
    let mut child = command.spawn().unwrap();
    thread::sleep(delay);
    child.kill();
    child.wait().unwrap()
}

fn stop_commands(kind: Kind, imports: &str, memory: &str, first: &str) {
    alone(|| {
        let fields = format!("{imports} {memory} {CHURN}");
        let command = kind.command(&fields, &format!("{first} {CHURN_AND_WRITE}"));
        stop_often(|delay| stop_command(&command, delay), inspector(kind, memory));
    });
}

#[test]
fn a_wasi_command() {
    stop_commands(Kind::Wasi, "", MEMORY, "");
}

#[test]
fn a_linux_guest() {
    stop_commands(Kind::THREAD, "", MEMORY, "");
}

#[test]
fn a_linux_guest_in_its_own_process() {
    stop_commands(Kind::PROCESS, "", MEMORY, "");
}

#[test]
fn a_linux_guest_with_threads_and_polls() {
    let imports = format!(
        r#"(import "wali" "SYS_rt_sigaction" (func (param i32 i32 i32 i32)))
        (import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32) (result i32)))
        (elem (table $steps) (i32.const 1) func $thread) (func $thread (param i32 i32) {CHURN_AND_WRITE})"#
    );
    let spawn = "(if (i32.lt_s (call $spawn (i32.const 1) (i32.const 0)) (i32.const 0)) (then unreachable))";
    stop_commands(Kind::THREAD, &imports, r#"(memory (export "memory") 4 4 shared)"#, spawn);
}

#[test]
fn a_reactor() {
    alone(|| {
        let command = Kind::Wasi.command(&format!("{MEMORY} {CHURN}"), CHURN_AND_WRITE);
        let stop = |delay| {
            let instance = command.clone().timeout(delay).instantiate();
            ended(instance.and_then(|mut it| it.call::<(), ()>("_start", ())))
        };
        stop_often(stop, inspector(Kind::Wasi, MEMORY));
    });
}

#[test]
fn a_pure_function() {
    alone(|| {
        let command =
            |fields, body| RUNTIME.load_bytes(pure_function(fields, body)).unwrap().command();
        let (busy, next) =
            (command(CHURN, "(loop (call $churn) (br 0))"), command(INSPECT, "(call $inspect)"));
        let next = next.function([""; 0]).unwrap();
        let stop =
            |delay| ended(busy.clone().timeout(delay).function([""; 0]).unwrap().invoke(&[]));
        stop_often(stop, || _ = next.invoke(&[]).expect("an earlier guest has left something"));
    });
}

#[test]
fn a_wasm_layer() {
    alone(|| {
        let layer = format!(
            r#"(module {MEMORY} {} (func (export "wali#SYS_write") (param i32 i32 i32) (result i64)
                (call $churn) (i64.const 8)))"#,
            // A layer's table cannot grow.
            CHURN.replace("(drop (table.grow $steps (ref.func $recurse) (i32.const 1)))", "")
        );
        let mut command = Kind::THREAD
            .command(MEMORY, "(loop (drop (call $write (i32.const 0) (i32.const 8))) (br 0))");
        command.layer(RUNTIME.load_layer_bytes(layer).unwrap()).timeout(PATIENCE);
        stop_often(|delay| stop_command(&command, delay), inspector(Kind::THREAD, MEMORY));
    });
}
