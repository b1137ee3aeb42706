//! Traps, stops, limits and host functions.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use thinwall::wasmtime::{self, Trap};
use thinwall::{Backend, Command, Error, ExitStatus, Host, Limit, Program, Runtime};

use crate::{BUILDS, REACTOR, compile, load};

fn command(program: &Program) -> Command {
    let mut command = program.command();
    command.host_fn("host", "call", |_: &mut Host<'_>, number: i32| Ok(number));
    let mix = |_: &mut Host<'_>, a: i32, b: i64, c: f32, d: f64| {
        Ok((f64::from(c) * d, a + i32::try_from(b >> 40)?))
    };
    command.host_fn("host", "mix", mix);
    command
}

fn commands() -> impl Iterator<Item = Command> {
    BUILDS.iter().map(|(options, code)| command(&load(options, code)))
}

fn ending(command: &Command, export: &str, number: i32) -> ExitStatus {
    match command.instantiate().unwrap().call::<_, ()>(export, number) {
        Err(Error::Ended(status)) => status,
        other => panic!("{export}({number}) gave {other:?}"),
    }
}

#[test]
fn traps_are_those_of_cranelift() {
    let cases = [
        ("unreachable", 0, Trap::UnreachableCodeReached),
        ("dead load", 65533, Trap::MemoryOutOfBounds),
        ("far load", -1, Trap::MemoryOutOfBounds),
        ("store, then spin", 65529, Trap::MemoryOutOfBounds),
        ("fill", 65536, Trap::MemoryOutOfBounds),
        ("copy", -4, Trap::MemoryOutOfBounds),
        ("divide", 0, Trap::IntegerDivisionByZero),
        ("divide", -1, Trap::IntegerOverflow),
        ("convert", -1, Trap::BadConversionToInteger),
        ("convert", 0x4f00_0000, Trap::IntegerOverflow),
        ("call", 0, Trap::IndirectCallToNull),
        ("call", 1, Trap::BadSignature),
        ("call", 2, Trap::StackOverflow),
        ("call", 3, Trap::TableOutOfBounds),
        ("recurse", 0, Trap::StackOverflow),
        ("recurse in turns", 0, Trap::StackOverflow),
    ];
    let cranelift = command(&Runtime::new().unwrap().load_bytes(REACTOR).unwrap());
    for mut command in commands() {
        command.timeout(Duration::from_secs(20));
        for (export, number, expected) in cases {
            let [ours, theirs] = [&command, &cranelift].map(|command| {
                let trap = ending(command, export, number).trap().cloned();
                trap.map(|trap| (trap.code(), trap.to_string(), trap.signal()))
            });
            assert_eq!(ours, theirs, "{export}({number})");
            assert_eq!(ours.unwrap().0, Some(expected));
        }
    }
}

const ENDLESS: [(&str, i32); 9] = [
    ("spin", 0),
    ("keep filling", 256),
    ("keep filling", 60 << 20),
    ("keep copying", 256),
    ("keep copying", 100_000),
    ("keep copying", 60 << 20),
    ("keep storing", 0),
    ("keep growing", 0),
    ("keep calling", 0),
];

#[test]
fn a_timeout_stops_every_loop_at_any_moment() {
    for mut command in commands() {
        for (export, number) in ENDLESS {
            for micros in (0..12).map(|step| 1 + 83 * step) {
                command.timeout(Duration::from_micros(micros));
                let ended =
                    command.instantiate().and_then(|mut it| it.call::<_, ()>(export, number));
                assert!(
                    matches!(&ended, Err(Error::Ended(it)) if it.timed_out()),
                    "{export}: {ended:?}"
                );
            }
        }
    }
}

#[test]
fn another_thread_kills_an_instance_that_has_moved() {
    for command in commands() {
        let mut instance = command.instantiate().unwrap();
        assert_eq!(instance.call::<_, i32>("count", ()).unwrap(), 41);
        let kill = instance.kill_handle();
        let small = thread::Builder::new().stack_size(128 << 10);
        let calls = small.spawn(move || {
            let count = instance.call::<_, i32>("count", ()).unwrap();
            thread::spawn(move || kill.kill());
            (count, instance.call::<_, ()>("spin", 0))
        });
        let (count, ended) = calls.unwrap().join().unwrap();
        assert_eq!(count, 42);
        assert!(matches!(ended, Err(Error::Ended(it)) if it.signal() == Some(libc::SIGKILL)));
    }
}

#[test]
fn the_limits_on_memory_and_on_the_stack_hold() {
    for (options, code) in &*BUILDS {
        let mut instance = command(&load(options, code)).max_memory(3 << 16).instantiate().unwrap();
        let grown = [1, 2, 1, 0, -1].map(|pages| instance.call::<_, i32>("grow", pages).unwrap());
        assert_eq!(grown, [1, -1, 2, 3, -1]);
        assert!(instance.usage().hit(Limit::Memory));
        instance.call::<_, ()>("dead load", (3 << 16) - 4).unwrap();
        assert_eq!(instance.call::<_, i32>("descend", 50_000).unwrap(), 50_000);

        let small = command(&load(options.clone().max_stack(100_000), code));
        let ended = small.instantiate().unwrap().call::<_, i32>("descend", 50_000);
        let is_full =
            |status: &ExitStatus| status.trap().unwrap().code() == Some(Trap::StackOverflow);
        assert!(matches!(&ended, Err(Error::Ended(status)) if is_full(status)), "{ended:?}");
    }
}

/// Such a chain, if long enough, would pass the reserve below the stack and crash the host.
#[test]
fn temporaries_count_towards_the_stack_without_recursion() {
    const CHAIN: usize = 16;
    // Each link has no local but its parameter, and 16 kB of values in transit.
    let link = |n: usize| {
        format!(
            "(func $link{n} (export \"{n}\") (param i32)
                (if (local.get 0) (then (call $take (call $give))))
                (call $link{} (local.get 0)) (i32.store (i32.const 0) (i32.const 1)))",
            n + 1
        )
    };
    let module = format!(
        r#"(module (type $give (func (result {values}))) (type $take (func (param {values})))
            (memory 1) (table 2 funcref)
            (func (export "hide the table") (table.set (i32.const 0) (table.get (i32.const 1))))
            (func $give (type $give) (call_indirect (type $give) (i32.const 0)))
            (func $take (type $take) {params} (call_indirect (type $take) (i32.const 1)))
            {chain} (func $link{CHAIN} (param i32)))"#,
        values = "v128 ".repeat(1000),
        params = String::from_iter((0..1000).map(|n| format!("local.get {n} "))),
        chain = String::from_iter((0..CHAIN).map(link)),
    );
    let options = Runtime::builder().max_stack(100_000).clone();
    let command = load(&options, &compile(&options, Backend::Rustc, module)).command();
    command.instantiate().unwrap().call::<_, ()>(&(CHAIN - 1).to_string(), 0).unwrap();
    assert_eq!(ending(&command, "0", 0).trap().unwrap().code(), Some(Trap::StackOverflow));
}

#[test]
fn a_table_grows_within_its_room() {
    for command in commands() {
        let mut instance = command.instantiate().unwrap();
        let grown =
            [2, 4095, 4094, 1, 0].map(|by| instance.call::<_, i32>("grow table", by).unwrap());
        assert_eq!(grown, [1, -1, 3, -1, 4097]);
        assert_eq!(instance.call::<_, i32>("call grown", 4096).unwrap(), 7);
        assert!(matches!(instance.call::<_, i32>("call grown", 4097), Err(Error::Ended(_))));
    }
}

#[test]
fn long_copies_may_overlap_and_data_stays_data() {
    let pattern = Vec::from_iter((0..3 << 20).map(|at: u32| (at % 251).to_le_bytes()[0]));
    for command in commands() {
        let mut instance = command.instantiate().unwrap();
        instance.call::<_, i32>("grow", 64).unwrap();
        instance.write(0, &pattern).unwrap();
        for (to, from) in [(7, 0), (2, 7)] {
            instance.call::<_, ()>("move", (to, from, 3 << 20)).unwrap();
            assert!(instance.read(to, 3 << 20).unwrap() == pattern);
        }
        instance.call::<_, ()>("text", ()).unwrap();
        assert_eq!(instance.read(0, 25).unwrap(), b"\"#); compile_error!(\"\\\n*/");
    }
}

#[test]
fn a_host_function_gets_values_and_the_memory_and_may_run_other_guests() {
    for mut outer in commands() {
        let inner = outer.clone();
        outer.host_fn("host", "call", move |host: &mut Host<'_>, number: i32| {
            assert_eq!(host.read(0, 1)?, [5]);
            host.write(0, &[100])?;
            assert!(ending(&inner, "dead load", -1).trap().is_some());
            Ok(inner.instantiate()?.call::<_, i32>("ask", number)?)
        });
        let mut instance = outer.instantiate().unwrap();
        assert_eq!(instance.call::<_, i32>("ask", 20).unwrap(), 125);
        let mixed: (f64, i32) = instance.call("mix", (-1, 3_i64 << 40, 1.5_f32, -2.0)).unwrap();
        assert_eq!(mixed, (-3.0, 2));
    }
}

#[test]
fn a_stop_spares_the_guest_that_a_host_function_runs() {
    for mut outer in commands() {
        let mut inner = outer.clone();
        inner.timeout(Duration::from_millis(60));
        outer.timeout(Duration::from_millis(10)).host_fn(
            "host",
            "call",
            move |_: &mut Host<'_>, _: i32| {
                assert!(ending(&inner, "spin", 0).timed_out());
                Ok(0)
            },
        );
        let ended = outer.instantiate().and_then(|mut it| it.call::<_, ()>("keep calling", 0));
        assert!(matches!(ended, Err(Error::Ended(status)) if status.timed_out()));
    }
}

#[test]
fn the_error_or_the_panic_of_a_host_function_ends_the_guest() {
    for mut command in commands() {
        command.host_fn("host", "call", |_: &mut Host<'_>, number: i32| -> wasmtime::Result<i32> {
            assert!(number == 0, "on purpose");
            wasmtime::bail!("refused")
        });
        assert_eq!(ending(&command, "keep calling", 0).trap().unwrap().to_string(), "refused");
        let panic = catch_unwind(AssertUnwindSafe(|| ending(&command, "keep calling", 1)));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"on purpose"));
    }
}
