//! Instances that live on between calls, and the host functions that they call.

use std::time::Duration;
use std::{fmt, io, thread};

use thinwall::wasmtime::{self, Trap};
use thinwall::{Command, Error, Host, Instance};

use crate::commands::{ACTIONS, main};
use crate::guest::{MEMORY, command};

fn reactor(imports: &str, functions: &str) -> Command {
    command(&format!("{imports} {MEMORY} {ACTIONS} {functions}"))
}

/// Counts from 10, once it has been initialised.
const COUNTER: &str = r#"(global $count (mut i64) (i64.const 0))
    (func $start (global.set $count (i64.const 5))) (start $start)
    (func (export "_initialize")
        (global.set $count (i64.shl (global.get $count) (i64.const 1))) call $hello)
    (func (export "add") (param i64) (result i64)
        (global.set $count (i64.add (global.get $count) (local.get 0))) (global.get $count))
    (func (export "swap") (param f32 i32) (result i32 f32) local.get 1 local.get 0)
    (func (export "trap") call $hello unreachable)
    (func (export "exit") call $hello (call $proc_exit (i32.const 3)))
    (func (export "spin") call $hello (loop br 0))
    (func (export "sleep") call $hello call $sleep)
    (func (export "read") call $hello (drop (call $copy)))"#;

fn add(counter: &mut Instance, step: i64) -> i64 {
    counter.call("add", step).unwrap()
}

#[test]
fn each_instance_is_initialised_once_and_keeps_its_own_state() {
    let command = reactor("", COUNTER);
    let [mut first, mut second] = [(); 2].map(|()| command.instantiate().unwrap());
    assert_eq!([add(&mut first, 1), add(&mut first, 2), add(&mut second, 0)], [11, 13, 10]);
    assert_eq!(first.call::<_, (i32, f32)>("swap", (1.5_f32, 2)).unwrap(), (2, 1.5));
    assert_eq!(first.take_stdout(), b"hello\n");
}

#[test]
fn a_mistake_of_the_callers_leaves_the_instance_alive() {
    let mut counter = reactor("", COUNTER).instantiate().unwrap();
    let mistakes = [
        counter.call::<(), ()>("missing", ()),
        counter.call::<(), ()>("memory", ()),
        counter.call::<i32, ()>("add", 1),
        counter.call_bytes("add", "no allocator").map(drop),
        counter.read((1 << 20) - 1, 2).map(drop),
        counter.read(u32::MAX, u32::MAX).map(drop),
        counter.write(1 << 20, b"x"),
    ];
    assert!(matches!(&mistakes[0], Err(Error::Call { name, .. }) if name == "missing"));
    for mistake in mistakes {
        assert!(matches!(mistake, Err(Error::Call { .. })), "{mistake:?}");
    }
    assert_eq!(add(&mut counter, 1), 11);
}

#[test]
fn after_a_trap_an_exit_or_a_timeout_every_call_is_refused() {
    let (idle, _writer) = io::pipe().unwrap();
    let mut command = reactor("", COUNTER);
    command.stdin(idle).timeout(Duration::from_millis(200));
    let timed_out = ["spin", "sleep", "read"].map(|name| (name, "timed out"));
    for (name, how) in [("trap", "unreachable"), ("exit", "status 3")].into_iter().chain(timed_out)
    {
        let mut counter = command.instantiate().unwrap();
        let ended = counter.call::<(), ()>(name, ());
        assert!(
            matches!(&ended, Err(Error::Ended(it)) if it.to_string().contains(how)),
            "{ended:?}"
        );
        for later in [counter.call::<i64, i64>("add", 1).map(drop), counter.call(name, ())] {
            let same =
                matches!(&later, Err(Error::AlreadyEnded(it)) if it.to_string().contains(how));
            assert!(same, "{later:?}");
        }
        assert_eq!(counter.take_stdout(), b"hello\nhello\n");
    }
}

#[test]
fn a_failure_of_the_initialiser_is_the_failure_of_instantiate() {
    let error = reactor("", r#"(func (export "_initialize") unreachable)"#).instantiate().map(drop);
    let Err(Error::Ended(status)) = error else { panic!("{error:?}") };
    assert_eq!(status.trap().unwrap().code(), Some(Trap::UnreachableCodeReached));
}

#[test]
fn the_timeout_counts_for_each_call_and_follows_the_instance_between_threads() {
    const TIMEOUT: Duration = Duration::from_millis(200);
    let mut counter = reactor("", COUNTER).timeout(TIMEOUT).instantiate().unwrap();
    assert_eq!(add(&mut counter, 1), 11);
    thread::sleep(TIMEOUT + TIMEOUT / 2);
    let elsewhere =
        thread::spawn(move || (add(&mut counter, 1), counter.call::<(), ()>("sleep", ())));
    let (count, slept) = elsewhere.join().unwrap();
    assert!(count == 12 && matches!(&slept, Err(Error::Ended(it)) if it.timed_out()), "{slept:?}");
}

/// Each allocation grows the memory. `log` is the pages that were freed, a byte each.
const ALLOCATOR: &str = r#"(global $log (mut i32) (i32.const 0))
    (func $alloc (export "alloc") (param $len i32) (result i32)
        (memory.grow (i32.add (i32.shr_u (local.get $len) (i32.const 16)) (i32.const 1)))
        (i32.shl (i32.const 16)))
    (func (export "tail") (param $at i32) (param $len i32) (result i64) (local $reply i32)
        (local.set $len (i32.sub (local.get $len) (i32.ne (local.get $len) (i32.const 0))))
        (memory.copy (local.tee $reply (call $alloc (local.get $len)))
            (i32.add (local.get $at) (i32.const 1)) (local.get $len))
        (i64.or (i64.shl (i64.extend_i32_u (local.get $reply)) (i64.const 32))
            (i64.extend_i32_u (local.get $len))))
    (func (export "lie") (param i32 i32) (result i64) (i64.const 0x10_ffffffff))
    (func (export "log") (result i32) (global.get $log))"#;

const DEALLOC: &str = r#"(func (export "dealloc") (param $at i32) (param $len i32)
    (memory.fill (local.get $at) (i32.const 0) (local.get $len))
    (global.set $log (i32.or (i32.shl (global.get $log) (i32.const 8))
        (i32.shr_u (local.get $at) (i32.const 16)))))"#;

#[test]
fn bytes_go_in_and_out_through_the_guests_allocator() {
    for (dealloc, freed) in [("", 0), (DEALLOC, 16 << 8 | 17)] {
        let mut plugin = reactor("", &[ALLOCATOR, dealloc].concat()).instantiate().unwrap();
        assert_eq!(plugin.call_bytes("tail", b"a\0\xff").unwrap(), b"\0\xff");
        assert_eq!(plugin.call::<(), i32>("log", ()).unwrap(), freed);
        assert!(matches!(plugin.call_bytes("lie", "x"), Err(Error::Call { .. })));
        assert_eq!(plugin.call_bytes("tail", "").unwrap(), b"");
        assert!(plugin.call_bytes("tail", vec![7; 1 << 20]).unwrap() == vec![7; (1 << 20) - 1]);
    }
}

#[test]
fn a_request_that_the_guest_has_no_room_for_is_an_error() {
    let mut plugin = reactor("", ALLOCATOR).max_memory(2 << 20).instantiate().unwrap();
    assert!(matches!(plugin.call_bytes("tail", vec![7; 4 << 20]), Err(Error::Call { .. })));
    assert_eq!(plugin.call_bytes("tail", "ok").unwrap(), b"k");
}

/// A guest whose export `f` is its host's `f`.
fn relay() -> Command {
    const TYPE: &str = "(param i32 i32) (result i32)";
    reactor(
        &format!(r#"(import "host" "f" (func $f {TYPE}))"#),
        &format!(r#"(func (export "f") {TYPE} (call $f (local.get 0) (local.get 1)) call $hello)"#),
    )
}

#[test]
fn a_host_function_has_the_instances_state_and_the_guests_memory() {
    let mut command = relay();
    command.host_fn("host", "f", |host: &mut Host<'_, Vec<String>>, at: u32, len: u32| {
        let text = host.read_string(at, len)?;
        host.write(at, text.to_uppercase().as_bytes())?;
        host.state().push(text);
        Ok(u32::try_from(host.state().len())?)
    });
    let mut instance = command.instantiate_with(vec!["first".to_owned()]).unwrap();
    instance.write(500, b"text").unwrap();
    assert_eq!(instance.call::<_, u32>("f", (500, 4)).unwrap(), 2);
    assert_eq!(instance.read(500, 4).unwrap(), b"TEXT");
    assert_eq!(instance.state().len(), 2);
    instance.state_mut().remove(0);
    // The state outlives a trap, here for a range that is not in the memory.
    assert!(matches!(instance.call::<_, u32>("f", (-1, -1)), Err(Error::Ended(_))));
    assert_eq!(instance.into_state(), ["text"]);

    assert!(matches!(command.instantiate_with(0_u8), Err(Error::Link { .. })));
    assert!(matches!(command.instantiate(), Err(Error::Link { .. })));
}

#[derive(Debug, PartialEq)]
struct Refused(i32);

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "refused {}", self.0)
    }
}

impl std::error::Error for Refused {}

#[test]
fn the_error_of_a_host_function_comes_back_as_itself() {
    let mut command = relay();
    command.host_fn("host", "f", |_: &mut Host<'_, ()>, a: i32, _: i32| -> wasmtime::Result<i32> {
        Err(Refused(a).into())
    });
    // A function without state goes with any.
    let error = command.instantiate_with("state").unwrap().call::<_, i32>("f", (7, 0));
    let Err(Error::Ended(status)) = error else { panic!("{error:?}") };
    assert_eq!(status.trap().unwrap().downcast_ref(), Some(&Refused(7)));
    assert_eq!(status.to_string(), "trapped: refused 7");
}

#[test]
fn the_panic_of_a_host_function_reaches_the_caller() {
    let mut command = relay();
    command.host_fn("host", "f", |_: &mut Host<'_, ()>, a: i32, _: i32| {
        if a == 0 { std::panic::resume_unwind(Box::new(Refused(0))) } else { Ok(a) }
    });
    let mut instance = command.instantiate().unwrap();
    let call = std::panic::AssertUnwindSafe(|| instance.call::<_, i32>("f", (0, 0)));
    assert_eq!(std::panic::catch_unwind(call).unwrap_err().downcast_ref(), Some(&Refused(0)));
    assert!(matches!(instance.call::<_, i32>("f", (1, 0)), Err(Error::AlreadyEnded(_))));
    assert_eq!(command.instantiate().unwrap().call::<_, i32>("f", (1, 0)).unwrap(), 1);
}

#[test]
fn a_guest_runs_inside_a_host_function_of_another_and_each_has_its_own_timeout() {
    let inner = ["call $hello", "call $sleep", "call $main"].map(|body| command(&main(body)));
    let mut outer = reactor(
        r#"(import "host" "run" (func $run))"#,
        r#"(func (export "run") call $run call $hello call $sleep)"#,
    );
    outer.host_fn("host", "run", move |host: &mut Host<'_, Vec<String>>| {
        for (mut inner, millis) in inner.clone().into_iter().zip([20_000, 20, 20_000]) {
            let output = inner.timeout(Duration::from_millis(millis)).output()?;
            host.state().push(format!("{} {}", output.stdout.len(), output.status));
        }
        Ok(())
    });
    let mut outer =
        outer.timeout(Duration::from_secs(2)).instantiate_with(Vec::<String>::new()).unwrap();
    assert!(matches!(outer.call::<(), ()>("run", ()), Err(Error::Ended(it)) if it.timed_out()));
    assert_eq!(outer.take_stdout(), b"hello\n");
    let expected = [
        "6 exited with status 0",
        "0 timed out",
        "0 trapped: call stack exhausted (at its limit on stack)",
    ];
    assert_eq!(outer.into_state(), expected);
}
