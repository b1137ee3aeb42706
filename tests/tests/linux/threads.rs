//! Guests with several threads, in both kinds of isolation.

use std::time::Duration;

use thinwall::wasmtime::Trap;
use thinwall::{Command, ExitStatus, Isolation, Runtime};
use thinwall_tests::{command, strategies};

/// A module whose threads run `thread` with `$arg`, and whose first runs `main`.
fn module(thread: &str, main: &str) -> String {
    format!(
        r#"(module
        (import "wali" "__wasm_thread_spawn" (func $spawn_in (param i32 i32) (result i32)))
        (import "wali" "SYS_futex" (func $futex (param i32 i32 i32 i32 i32 i32) (result i64)))
        (import "wali" "SYS_mmap" (func $mmap (param i32 i32 i32 i32 i32 i64) (result i64)))
        (import "wali" "SYS_exit" (func $exit (param i32)))
        (import "wali" "SYS_exit_group" (func $exit_group (param i32)))
        (import "wali" "SYS_set_robust_list" (func $set_list (param i32 i32)))
        (import "wali" "SYS_setpriority" (func $set_nice (param i32 i32 i32) (result i64)))
        (import "wali" "SYS_getpriority" (func $get_nice (param i32 i32) (result i64)))
        (import "wali" "SYS_fork" (func $fork (result i64)))
        (import "wali" "SYS_wait4" (func $wait (param i32 i32 i32 i32)))
        (memory (export "memory") 1 16384 shared)
        (table 2 funcref) (elem (i32.const 1) $thread)
        (func $spawn (param i32) (result i32) (call $spawn_in (i32.const 1) (local.get 0)))
        (func $on (param $at i32) (param $op i32) (param $value i32)
            (drop (call $futex (local.get $at) (local.get $op) (local.get $value)
                (i32.const 0) (i32.const 0) (i32.const 0))))
        (func $count_up (param $at i32)
            (drop (i32.atomic.rmw.add (local.get $at) (i32.const 1)))
            (call $on (local.get $at) (i32.const 129) (i32.const 1000)))
        (func $await (param $at i32) (param $wanted i32) (local $seen i32)
            (loop (if (i32.ne (local.tee $seen (i32.atomic.load (local.get $at))) (local.get $wanted))
                (then (call $on (local.get $at) (i32.const 128) (local.get $seen)) (br 1)))))
        (func $block (call $await (i32.const 64) (i32.const 1)))
        (func $thread (param $id i32) (param $arg i32) (local $n i32) {thread})
        (func (export "_start") (local $n i32) (local $result i32) {main}))"#
    )
}

fn in_both(command: &mut Command, check: impl Fn(&ExitStatus) -> bool) {
    for isolation in [Isolation::Thread, Isolation::Process] {
        let status = command.linux(isolation).output().unwrap().status;
        assert!(check(&status), "{isolation:?}: the guest {status}");
    }
}

fn patient(module: String) -> Command {
    let mut command = command(module);
    command.timeout(Duration::from_secs(60));
    command
}

#[test]
fn a_stray_access_to_the_shared_memory_is_a_trap_in_any_thread() {
    let stray = "(drop (i32.load (i32.const -4)))";
    for (thread, main) in [("", stray), (stray, "(drop (call $spawn (i32.const 0))) (call $block)")]
    {
        in_both(&mut patient(module(thread, main)), |status| {
            status.trap().and_then(|trap| trap.code()) == Some(Trap::MemoryOutOfBounds)
        });
    }
}

#[test]
fn threads_share_a_growing_memory_under_every_strategy() {
    // Each thread adds a page, and leaves its argument there.
    let thread = "(i32.store (i32.shl (memory.grow (i32.const 1)) (i32.const 16)) (local.get $arg))
        (call $count_up (i32.const 0)) (call $exit (i32.const 99))";
    let main = "(loop (drop (call $spawn (local.tee $n (i32.add (local.get $n) (i32.const 1)))))
            (br_if 0 (i32.lt_u (local.get $n) (i32.const 8))))
        (call $await (i32.const 0) (i32.const 8))
        (loop (local.set $result
                (i32.add (local.get $result) (i32.load (i32.shl (local.get $n) (i32.const 16)))))
            (br_if 0 (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
        (call $exit_group (local.get $result))";
    for &bounds in strategies() {
        let runtime = Runtime::builder().bounds(bounds).build().unwrap();
        let mut command = runtime.load_bytes(module(thread, main)).unwrap().command();
        in_both(command.timeout(Duration::from_secs(60)), |status| status.code() == Some(36));
    }
}

#[test]
fn a_thread_can_map_what_another_has_just_grown() {
    let thread = "(call $await (i32.const 4) (i32.const 1))
        (loop (if (i64.lt_s (call $mmap (i32.const 0) (i32.const 0x40000) (i32.const 3)
                (i32.const 0x22) (i32.const -1) (i64.const 0)) (i64.const 0)) (then unreachable))
            (br_if 0 (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 1000))))
        (call $count_up (i32.const 0)) (call $exit (i32.const 0))";
    let main = "(drop (call $spawn (i32.const 0))) (drop (call $spawn (i32.const 0)))
        (drop (call $spawn (i32.const 0))) (call $count_up (i32.const 4))
        (call $await (i32.const 0) (i32.const 3)) (call $exit_group (i32.const 0))";
    in_both(&mut patient(module(thread, main)), ExitStatus::success);
}

#[test]
fn a_second_memory_rules_threads_out() {
    let main = "(call $exit_group (i32.sub (i32.const 0) (call $spawn (i32.const 0))))";
    let module = module("", main).replace("(table", "(memory 1) (table");
    in_both(&mut patient(module), |status| status.code() == Some(libc::ENOSYS));
}

#[test]
fn a_thread_beyond_the_limit_gives_eagain() {
    let main = "(loop (local.set $n (i32.add (local.get $n) (i32.const 1)))
            (br_if 0 (i32.gt_s (local.tee $result (call $spawn (i32.const 0))) (i32.const 0))))
        (call $exit_group (i32.sub (i32.mul (local.get $n) (i32.const 20)) (local.get $result)))";
    let mut command = patient(module("(call $block)", main));
    in_both(command.max_threads(4), |status| status.code() == Some(4 * 20 + libc::EAGAIN));
}

#[test]
fn exit_group_or_a_trap_in_any_thread_ends_them_all() {
    let main =
        "(drop (call $spawn (i32.const 0))) (drop (call $spawn (i32.const 1))) (call $block)";
    let ending = |how| format!("(if (local.get $arg) (then {how})) (loop (br 0))");
    let mut exits = patient(module(&ending("(call $exit_group (i32.const 7))"), main));
    in_both(&mut exits, |status| status.code() == Some(7));
    in_both(&mut patient(module(&ending("unreachable"), main)), |status| {
        status.trap().and_then(thinwall::Trap::code) == Some(Trap::UnreachableCodeReached)
    });
}

#[test]
fn a_guest_outlives_its_first_thread() {
    let thread = "(call $await (i32.const 0) (i32.const 1))
        (drop (memory.atomic.wait32 (i32.const 8) (i32.const 0) (i64.const 50_000_000)))
        (call $exit_group (i32.const 5))";
    let main = "(drop (call $spawn (i32.const 0))) (call $count_up (i32.const 0))
        (call $exit (i32.const 1))";
    in_both(&mut patient(module(thread, main)), |status| status.code() == Some(5));
}

#[test]
fn a_timeout_stops_threads_that_spin_and_that_wait() {
    let thread = "(if (local.get $arg) (then (loop (br 0))))
        (drop (memory.atomic.wait32 (i32.const 8) (i32.const 0) (i64.const -1)))";
    let main =
        "(drop (call $spawn (i32.const 0))) (drop (call $spawn (i32.const 1))) (call $block)";
    let mut command = command(module(thread, main));
    in_both(command.timeout(Duration::from_millis(100)), ExitStatus::timed_out);
}

#[test]
fn a_guest_sets_the_priority_of_another_of_its_threads() {
    let main = "(local.set $n (call $spawn (i32.const 0)))
        (drop (call $set_nice (i32.const 0) (local.get $n) (i32.const 19)))
        (call $exit_group (i32.wrap_i64 (call $get_nice (i32.const 0) (local.get $n))))";
    in_both(&mut patient(module("(call $block)", main)), |status| status.code() == Some(20 - 19));
}

/// Has a thread hold the futex at `$arg` as a robust mutex, with a head of `len` bytes at 128.
fn hold_robust_mutex(len: u32) -> String {
    format!(
        "(i32.store (local.get $arg) (local.get $id))
        (i32.store offset=8 (local.get $arg) (i32.const 128))
        (i32.store (i32.const 128) (i32.add (local.get $arg) (i32.const 8)))
        (i32.store offset=128 (i32.const {}) (i32.const -8))
        (call $set_list (i32.const 128) (i32.const {len}))
        (call $count_up (i32.const 0))",
        len / 3
    )
}

#[test]
fn a_thread_that_exits_gives_up_its_robust_mutexes() {
    // `FUTEX_WAIT` and `FUTEX_LOCK_PI`.
    for (len, wait) in [(12, 0), (24, 0), (12, 6)] {
        let thread = hold_robust_mutex(len)
            + "(drop (memory.atomic.wait32 (i32.const 8) (i32.const 0) (i64.const 50_000_000)))
            (call $exit (i32.const 0))";
        let main = format!(
            "(local.set $n (call $spawn (i32.const 256))) (call $await (i32.const 0) (i32.const 1))
            (call $on (i32.const 256) (i32.const {wait}) (local.get $n))
            (call $exit_group (i32.and (i32.load8_u (i32.const 259)) (i32.const 0x40)))"
        );
        in_both(&mut patient(module(&thread, &main)), |status| status.code() == Some(0x40));
    }
}

#[test]
fn a_process_that_ends_gives_up_the_robust_mutexes_of_all_its_threads() {
    for ending in ["(call $exit_group (i32.const 0))", "unreachable"] {
        let main = format!(
            "(local.set $n (i32.wrap_i64 (call $mmap (i32.const 0) (i32.const 4096) (i32.const 3)
                (i32.const 0x21) (i32.const -1) (i64.const 0))))
            (if (i64.eqz (call $fork)) (then
                (drop (call $spawn (local.get $n))) (call $await (i32.const 0) (i32.const 1)) {ending}))
            (call $wait (i32.const -1) (i32.const 0) (i32.const 0) (i32.const 0))
            (call $exit_group (i32.load8_u offset=3 (local.get $n)))"
        );
        let mut command = patient(module(&(hold_robust_mutex(12) + "(loop (br 0))"), &main));
        let status = command.linux(Isolation::Process).output().unwrap().status;
        assert_eq!(status.code(), Some(0x40), "{ending}");
    }
}
