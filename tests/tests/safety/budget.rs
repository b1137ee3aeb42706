//! Budgets of CPU time.

use std::time::Duration;

use thinwall::{Error, ExitStatus, Isolation, Limit};
use thinwall_tests::{command, pure_function, shell, unprivileged};

use crate::guests::{Kind, PATIENCE, RUNTIME};

const BUDGET: Duration = Duration::from_millis(100);
const SPIN: &str = "(loop (br 0))";

fn assert_out_of_cpu(status: &ExitStatus) {
    assert!(status.timed_out() && status.usage().hit(Limit::Cpu), "{status}");
    assert!(status.usage().cpu_time() >= BUDGET * 9 / 10, "{status:?}");
    assert_eq!(status.to_string(), "timed out (at its limit on CPU time)");
}

#[test]
fn every_guest_that_computes_uses_its_budget_up() {
    for kind in Kind::ALL {
        assert_out_of_cpu(&kind.command("", SPIN).max_cpu(BUDGET).status().unwrap());
    }
    let mut pure = RUNTIME.load_bytes(pure_function("", SPIN)).unwrap().command();
    match pure.max_cpu(BUDGET).function([""; 0]).unwrap().invoke(&[]) {
        Err(Error::Ended(status)) => assert_out_of_cpu(&status),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_guest_that_sleeps_uses_none() {
    for kind in Kind::ALL {
        let mut command = kind.command("", "(call $sleep)");
        let status = command.max_cpu(BUDGET).timeout(BUDGET * 3).status().unwrap();
        assert!(status.timed_out() && !status.usage().hit(Limit::Cpu), "{status}");
    }
}

#[test]
fn an_instance_has_its_budget_for_each_call() {
    let count = r#"(func (export "count") (param $n i32)
        (loop (br_if 0 (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))"#;
    let mut instance = Kind::Wasi.command(count, SPIN).max_cpu(BUDGET).instantiate().unwrap();
    while instance.usage().cpu_time() < BUDGET * 2 {
        instance.call::<u32, ()>("count", 100_000).unwrap();
    }
    match instance.call::<(), ()>("_start", ()) {
        Err(Error::Ended(status)) => assert_out_of_cpu(&status),
        other => panic!("{other:?}"),
    }
}

/// One after another, each computes for far less than the budget.
#[test]
fn threads_that_have_exited_count() {
    let fields = r#"(import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32) (result i32)))
        (table 2 funcref) (elem (i32.const 1) $thread)
        (func $thread (param i32) (param $n i32)
            (loop (br_if 0 (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
            (i32.atomic.store (i32.const 32) (i32.const 1))
            (drop (memory.atomic.notify (i32.const 32) (i32.const 1))))"#;
    let main = "(local $left i32) (local.set $left (i32.const 100))
        (loop (i32.atomic.store (i32.const 32) (i32.const 0))
            (drop (call $spawn (i32.const 1) (i32.const 20_000_000)))
            (drop (memory.atomic.wait32 (i32.const 32) (i32.const 0) (i64.const -1)))
            (br_if 0 (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))";
    for kind in [Kind::THREAD, Kind::PROCESS] {
        assert_out_of_cpu(&kind.command(fields, main).max_cpu(BUDGET).status().unwrap());
    }
}

#[test]
fn children_count_also_if_they_are_native_orphans() {
    unprivileged(|_| {
        let mut command = command(shell("(setsid sh -c 'while :; do :; done' &); sleep 100"));
        command.linux(Isolation::Process).max_cpu(BUDGET).timeout(PATIENCE);
        assert_out_of_cpu(&command.status().unwrap());
    });
}
