//! Guests are stopped and trap as usual, whatever their host has done to its process.
#![expect(unsafe_code, reason = "forks, and blocks signals")]

use std::time::Duration;
use std::{io, mem, panic, ptr, thread};

use rustix::process::{Resource, Rlimit, setrlimit};
use thinwall::layers::Trace;
use thinwall::{Error, Host, Limit, Program};
use thinwall_tests::{alone, pure_function};

use crate::guests::{Census, Kind, PATIENCE, RUNTIME};

const SOON: Duration = Duration::from_millis(10);
const SPIN: &str = "(loop (br 0))";

fn assert_all_time_out() {
    for kind in Kind::ALL {
        for code in [SPIN, "(call $sleep)"] {
            assert!(kind.command("", code).timeout(SOON).status().unwrap().timed_out());
        }
        assert!(kind.command("", SPIN).max_cpu(SOON).status().unwrap().usage().hit(Limit::Cpu));
    }
    let mut pure = RUNTIME.load_bytes(pure_function("", SPIN)).unwrap().command();
    let invoked = pure.timeout(SOON).function([""; 0]).unwrap().invoke(&[]);
    assert!(matches!(invoked, Err(Error::Ended(status)) if status.timed_out()));
}

/// Returns the mask before.
fn block_all_signals() -> [u8; 8] {
    // SAFETY: the sets are ours, and zeroes are a valid one.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed::<libc::sigset_t>());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        ptr::from_ref(&before).cast::<[u8; 8]>().read()
    }
}

#[test]
fn in_a_host_that_blocks_every_signal() {
    alone(|| {
        assert_all_time_out();
        block_all_signals();
        let mask = block_all_signals();
        assert_all_time_out();

        let stray = "(drop (i32.load (i32.const -4)))";
        for code in
            [stray, "unreachable", "(drop (i32.div_u (i32.const 1) (memory.grow (i32.const 0))))"]
        {
            let module = format!(r#"(module (memory 0) (func (export "_start") {code}))"#);
            let command = RUNTIME.load_bytes(module).unwrap().command();
            assert!(command.status().unwrap().trap().is_some());
            let called = command.instantiate().unwrap().call::<(), ()>("_start", ());
            assert!(matches!(called, Err(Error::Ended(status)) if status.trap().is_some()));
        }
        let misplaced = r#"(module (memory 0) (data (i32.const 9) "x") (func (export "_start")))"#;
        let started = RUNTIME.load_bytes(misplaced).unwrap().command().status();
        assert!(matches!(started, Err(Error::Instantiate { .. })), "{started:?}");
        assert_eq!(block_all_signals(), mask);
    });
}

#[test]
fn in_a_host_that_blocks_every_signal_between_two_calls() {
    alone(|| {
        let mut command = Kind::Wasi.command(r#"(func (export "nothing"))"#, SPIN);
        let mut instance = command.timeout(SOON * 50).instantiate().unwrap();
        instance.call::<(), ()>("nothing", ()).unwrap();
        block_all_signals();
        let called = instance.call::<(), ()>("_start", ());
        assert!(matches!(called, Err(Error::Ended(status)) if status.timed_out()));
    });
}

#[test]
fn in_a_host_that_can_queue_no_signal() {
    alone(|| {
        setrlimit(Resource::Sigpending, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        assert_all_time_out();
    });
}

#[test]
fn in_a_child_that_the_host_has_forked() {
    alone(|| {
        assert_all_time_out();
        // SAFETY: the other threads are Thinwall's and the harness's, and are asleep.
        unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::alarm(60);
                libc::_exit(panic::catch_unwind(assert_all_time_out).is_err().into());
            }
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        }
    });
}

/// `run(1)` calls the host, and `run(0)` computes for a while.
const NESTED: &str = r#"(module (import "host" "nest" (func $nest)) (memory (export "memory") 1)
    (func (export "run") (param i32) (local $n i64)
        (if (local.get 0) (then (call $nest) (loop (br 0))))
        (loop (br_if 0 (i64.lt_u (local.tee $n (i64.add (local.get $n) (i64.const 1))) (i64.const 100_000_000))))))"#;

#[test]
fn another_instance_of_the_program_that_a_host_function_runs_is_not_harmed() {
    let program: Program = RUNTIME.load_bytes(NESTED).unwrap();
    let mut inner = program.command();
    inner.host_fn("host", "nest", |_: &mut Host<'_>| Ok(()));
    let nest = move |host: &mut Host<'_, Option<thinwall::KillHandle>>| {
        let mut instance = inner.instantiate()?;
        host.state().take().unwrap().kill();
        instance.call::<i32, ()>("run", 0).expect("only the outer guest was killed");
        Ok(())
    };
    let mut outer = program
        .command()
        .host_fn("host", "nest", nest)
        .instantiate_with(None::<thinwall::KillHandle>)
        .unwrap();
    *outer.state_mut() = Some(outer.kill_handle());
    assert!(
        matches!(outer.call::<i32, ()>("run", 1), Err(Error::Ended(it)) if it.signal() == Some(9))
    );
}

#[test]
fn a_deep_stack_is_given_back() {
    alone(|| {
        let recurse = "(func $recurse (param i32) (result i32) (if (result i32) (local.get 0)
            (then (i32.xor (call $recurse (i32.sub (local.get 0) (i32.const 1))) (local.get 0)))
            (else (i32.const 0))))";
        let runtime = thinwall::Runtime::builder().max_stack(64 << 20).build().unwrap();
        let [shallow, deep, endless] = [1, 1_000_000, -1].map(|depth| {
            Kind::Wasi.command_in(
                &runtime,
                recurse,
                &format!("(drop (call $recurse (i32.const {depth})))"),
            )
        });
        assert!(shallow.status().unwrap().success());
        let before = Census::take().resident_kib;
        assert!(deep.status().unwrap().success());
        assert!(Census::take().resident_kib < before + 4000);
        assert!(endless.status().unwrap().usage().hit(Limit::Stack));
        assert!(Census::take().resident_kib < before + 32_000);
    });
}

fn layer(fields: &str) -> thinwall::WasmLayer {
    RUNTIME
        .load_layer_bytes(format!(r#"(module (memory (export "memory") 1000) {fields})"#))
        .unwrap()
}

const ON_WRITE: &str = r#"(export "wali#SYS_write") (param i32 i32 i32) (result i64)"#;
const WRITE: &str = "(drop (call $write (i32.const 0) (i32.const 1)))";

#[test]
fn a_wasm_layer_that_never_returns_times_out() {
    let fill = "(loop (memory.fill (i32.const 0) (i32.const 1) (i32.const 60_000_000)) (br 0))";
    let answer = format!("(func {ON_WRITE} (i64.const 1))");
    for fields in [
        format!("(func {ON_WRITE} {SPIN} unreachable)"),
        format!("(func {ON_WRITE} {fill} unreachable)"),
        format!(r#"{answer} (func (export "_initialize") {SPIN})"#),
        format!("{answer} (func $start {SPIN}) (start $start)"),
    ] {
        for kind in Kind::ALL {
            let status =
                kind.command("", WRITE).layer(layer(&fields)).timeout(SOON).status().unwrap();
            assert!(status.timed_out(), "{fields}: {status}");
        }
    }
}

#[test]
fn a_wasm_layer_that_recurses_traps_however_deep_its_guest_is() {
    let endless = layer(&format!(
        "(func $again {ON_WRITE} (i64.add (call $again (i32.const 0) (i32.const 0) (i32.const 0)) (i64.const 1)))"
    ));
    let descend = format!(
        "(func $descend (param i32) (result i32) (if (result i32) (local.get 0)
            (then (i32.xor (call $descend (i32.sub (local.get 0) (i32.const 1))) (local.get 0)))
            (else {WRITE} (i32.const 0))))"
    );
    for kind in Kind::ALL {
        let mut command = kind.command(&descend, "(drop (call $descend (i32.const 120_000)))");
        assert!(command.status().unwrap().success());
        assert!(command.layer(endless.clone()).status().unwrap().usage().hit(Limit::Stack));
    }
}

#[test]
fn a_trace_that_nobody_reads_holds_no_guest_up() {
    let (unread, pipe) = io::pipe().unwrap();
    let trace = Trace::new(pipe);
    let commands = Kind::ALL.map(|kind| {
        let mut command = kind.command("", &format!("(loop {WRITE} (br 0))"));
        command.layer(trace.clone()).timeout(PATIENCE).clone()
    });
    // One is blocked in its write throughout, and the others wait for that one.
    let mut first = commands[0].spawn().unwrap();
    while rustix::io::ioctl_fionread(&unread).unwrap() < 60_000 {
        thread::sleep(SOON);
    }
    let time_out = || {
        for command in &commands {
            assert!(command.clone().timeout(SOON * 5).status().unwrap().timed_out());
        }
    };
    time_out();
    first.kill();
    assert_eq!(first.wait().unwrap().signal(), Some(9));
    time_out();
}
