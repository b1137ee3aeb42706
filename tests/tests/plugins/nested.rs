//! Calls from a host function into its guest.

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use thinwall::wasmtime::{Result, Trap};
use thinwall::{Backend, Command, Error, Host, Isolation, KillHandle, Limit, Program, Runtime};

use crate::{BACKENDS, COMPONENT, assert_says, ended, load, precompiled};

const GUEST: &str = include_str!("nested.wat");

/// Small, so that it is soon full.
const STACK: usize = 1 << 20;

static PROGRAMS: LazyLock<[Program; 3]> = LazyLock::new(|| {
    BACKENDS.map(|backend| precompiled(Runtime::builder().max_stack(STACK), backend, GUEST))
});

/// A command for each back end, with this as the guest's import.
fn commands<S: 'static>(
    function: impl Fn(&mut Host<'_, S>, u32) -> Result<u32> + Clone + Send + Sync + 'static,
) -> [Command; 3] {
    PROGRAMS.each_ref().map(|it| it.command().host_fn("host", "call", function.clone()).clone())
}

/// A host function that calls this export, and pretends that all is well.
fn swallowing(export: &'static str) -> impl Fn(&mut Host<'_>, u32) -> Result<u32> + Clone {
    move |host, _| {
        assert_says(host.call::<u32, u32>(export, 0).unwrap_err(), "has failed");
        assert_says(host.call::<u32, u32>("leaf", 0).unwrap_err(), "takes no more calls");
        Ok(0)
    }
}

#[test]
fn a_host_function_returns_a_string_in_memory_that_has_grown() {
    for command in commands(|host: &mut Host<'_>, _| host.alloc_bytes("*")) {
        let mut instance = command.instantiate().unwrap();
        assert_eq!(instance.call::<_, u32>("fetch", ()).unwrap(), 201_042);
        assert_eq!(instance.call::<_, u32>("fetch", ()).unwrap(), 301_042);
    }
}

#[test]
fn calls_nest_and_return_in_order() {
    let sum = |host: &mut Host<'_>, number: u32| match number {
        0 => Ok(0),
        _ => Ok(host.call::<_, u32>("ask", number - 1)? + number),
    };
    for command in commands(sum) {
        let mut instance = command.instantiate().unwrap();
        for _ in 0..3 {
            assert_eq!(instance.call::<_, u32>("ask", 50).unwrap(), 1275);
        }
    }
}

#[test]
fn a_command_is_called_back_however_it_runs() {
    for command in commands(|host: &mut Host<'_>, _| host.call("leaf", 42)) {
        assert_eq!(command.output().unwrap().status.code(), Some(42));
        assert_eq!(command.spawn().unwrap().wait().unwrap().code(), Some(42));
    }
}

#[test]
fn a_mistake_of_the_hosts_leaves_the_guest_alive() {
    let mistaken = |host: &mut Host<'_>, _| {
        assert_says(host.call::<(), ()>("missing", ()).unwrap_err(), "no such function");
        assert_says(host.call::<u32, ()>("thinwall.check", 0).unwrap_err(), "no such function");
        assert_says(host.call::<(), ()>("leaf", ()).unwrap_err(), "its type is");
        let elsewhere = || host.call::<u32, u32>("leaf", 1).unwrap_err();
        assert_says(thread::scope(|it| it.spawn(elsewhere).join().unwrap()), "only on the thread");
        host.call("leaf", 5)
    };
    for command in commands(mistaken) {
        assert_eq!(command.instantiate().unwrap().call::<_, u32>("ask", 0).unwrap(), 5);
    }
}

#[test]
fn a_trap_or_an_exit_ends_the_guest_although_the_host_ignores_it() {
    for (export, trap, code) in [
        ("trap", Some(Trap::UnreachableCodeReached), None),
        ("stray", Some(Trap::MemoryOutOfBounds), None),
        ("exit", None, Some(9)),
    ] {
        for command in commands(swallowing(export)) {
            let mut instance = command.instantiate().unwrap();
            let status = ended(instance.call::<_, u32>("ask", 0));
            for status in [status, command.spawn().unwrap().wait().unwrap()] {
                assert_eq!((status.trap().and_then(|it| it.code()), status.code()), (trap, code));
            }
            assert_eq!(instance.read(0, 1).unwrap(), [0], "the guest has gone on");
            assert!(matches!(instance.call::<_, u32>("leaf", 0), Err(Error::AlreadyEnded(_))));
        }
    }
}

#[test]
fn limits_on_time_end_a_nested_call() {
    let limits = [Command::timeout, Command::max_cpu];
    let keep_calling = |host: &mut Host<'_>, _| {
        while host.call::<u32, u32>("leaf", 0).is_ok() {}
        Ok(0)
    };
    for command in [commands(swallowing("spin")), commands(keep_calling)].concat() {
        for limit in limits {
            let mut command = command.clone();
            limit(&mut command, Duration::from_millis(20));
            let called = command.instantiate().and_then(|mut it| it.call::<_, u32>("ask", 0));
            assert!(ended(called).timed_out());
            assert!(command.spawn().unwrap().wait().unwrap().timed_out());
        }
    }
}

#[test]
fn a_kill_ends_a_nested_call() {
    let kill_and_spin = |host: &mut Host<'_, Option<KillHandle>>, _| {
        let kill = host.state().take().unwrap();
        thread::spawn(move || kill.kill());
        assert_says(host.call::<u32, u32>("spin", 0).unwrap_err(), "killed by SIGKILL");
        Ok(0)
    };
    for command in commands(kill_and_spin) {
        let mut instance = command.instantiate_with(None::<KillHandle>).unwrap();
        *instance.state_mut() = Some(instance.kill_handle());
        assert_eq!(ended(instance.call::<_, u32>("ask", 0)).signal(), Some(libc::SIGKILL));
        assert_eq!(instance.read(0, 1).unwrap(), [0], "the guest has gone on");
    }
}

/// A host function with a frame of `FRAME` bytes, which calls `export` and ignores its error.
fn recursing<const FRAME: usize>(
    export: &'static str,
) -> impl Fn(&mut Host<'_>, u32) -> Result<u32> + Clone {
    move |host, _| {
        let mut frame = [1_u8; FRAME];
        let result = host.call::<u32, u32>(export, black_box(&mut frame)[0].into());
        Ok(result.unwrap_or(black_box(&frame)[FRAME - 1].into()))
    }
}

#[test]
fn endless_recursion_through_the_host_is_a_stack_overflow() {
    // No pass wraps the import of this one, so there is no guest's frame in `host itself`.
    let bare = Runtime::builder().interruptible(false).build().unwrap().load_bytes(GUEST).unwrap();
    for program in PROGRAMS.iter().chain([&bare]) {
        for export in ["ask", "host itself"] {
            let [mut thin, mut fat] = [program.command(), program.command()];
            thin.host_fn("host", "call", recursing::<1>(export));
            fat.host_fn("host", "call", recursing::<{ 700 << 10 }>(export));
            for command in [thin, fat] {
                for status in [command.status(), command.spawn().unwrap().wait()] {
                    let status = status.unwrap();
                    assert_eq!(status.trap().unwrap().code(), Some(Trap::StackOverflow));
                    assert!(status.usage().hit(Limit::Stack));
                }
            }
        }
    }
}

#[test]
fn nested_calls_share_one_limit_on_the_stack() {
    // Each level takes at least 16 bytes a frame, so that 20 of them exceed the limit.
    const FRAMES: u32 = 4000;
    let again = |host: &mut Host<'_, u32>, _| {
        *host.state() -= 1;
        if *host.state() == 0 { Ok(0) } else { host.call("descend", FRAMES) }
    };
    for command in commands(again) {
        let descend =
            |levels: u32| command.instantiate_with(levels)?.call::<_, u32>("descend", FRAMES);
        descend(2).unwrap();
        assert_eq!(ended(descend(20)).trap().unwrap().code(), Some(Trap::StackOverflow));
    }
}

#[test]
fn that_limit_holds_for_large_frames_that_recurse_only_through_the_host() {
    // These 8 KiB of vectors wait on the stack during the host's call.
    let loads = (0..512).map(|it| format!("(i32.const 0) (v128.load (i32.const {}))", 16 * it));
    let stores = (0..512).map(|it| format!("(v128.store offset={})", 16 * it));
    let module = format!(
        r#"(module (import "host" "call" (func $host (param i32))) (memory (export "memory") 1)
        (func (export "wide") (param i32) {} (call $host (local.get 0)) {}))"#,
        String::from_iter(loads),
        String::from_iter(stores)
    );
    let again = |host: &mut Host<'_>, levels: u32| match levels {
        0 => Ok(()),
        _ => host.call("wide", levels - 1),
    };
    for backend in [Backend::Cranelift, Backend::Rustc] {
        let program = precompiled(Runtime::builder().max_stack(256 << 10), backend, &module);
        let instance = program.command().host_fn("host", "call", again).instantiate();
        let mut instance = instance.unwrap();
        // On riscv64, Cranelift gives a vector far more than its 16 bytes of the stack.
        instance.call::<_, ()>("wide", if cfg!(target_arch = "riscv64") { 1 } else { 10 }).unwrap();
        let status = ended(instance.call::<_, ()>("wide", 40));
        assert_eq!(status.trap().unwrap().code(), Some(Trap::StackOverflow));
    }
}

#[test]
fn a_panic_passes_on_and_ends_the_guest_even_if_it_is_caught() {
    let panicking = |host: &mut Host<'_>, number: u32| match number {
        0 => panic!("on purpose"),
        1 => host.call("ask", 0),
        _ => Ok(catch_unwind(AssertUnwindSafe(|| host.call::<_, u32>("ask", 0))).is_ok().into()),
    };
    for command in commands(panicking) {
        let mut instance = command.instantiate().unwrap();
        let panic = catch_unwind(AssertUnwindSafe(|| instance.call::<_, u32>("ask", 1)));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"on purpose"));
        assert!(matches!(instance.call::<_, u32>("leaf", 0), Err(Error::AlreadyEnded(_))));
        assert_says(ended(command.instantiate().unwrap().call::<_, u32>("ask", 2)), "panicked");
    }
}

#[test]
fn an_exception_passes_through_the_host_function_to_the_guests_handler() {
    let program = load(
        r#"(module (import "host" "call" (func $host (param i32) (result i32))) (tag $tag (param i32))
        (func (export "throw") (param i32) (result i32) (throw $tag (i32.const 8)))
        (func (export "catch") (result i32) (try_table (result i32) (catch $tag 0) (call $host (i32.const 0)))))"#,
    );
    let instance = program.command().host_fn("host", "call", swallowing("throw")).instantiate();
    assert_eq!(instance.unwrap().call::<_, u32>("catch", ()).unwrap(), 8);
}

#[tokio::test]
async fn an_async_host_function_calls_its_guest_between_awaits() {
    let count = async |host: &mut Host<'_>, number: u32| {
        tokio::spawn(async {}).await?;
        let inner = match number {
            0 => 0,
            100 => host.call("spin", 0).unwrap_or(0),
            _ => host.call::<_, u32>("ask", number - 1)?,
        };
        Ok(tokio::spawn(async move { inner + 1 }).await?)
    };
    for program in &*PROGRAMS {
        let mut command = program.command();
        let mut instance =
            command.host_fn_async("host", "call", count).instantiate_async().await.unwrap();
        assert_eq!(instance.call_async::<_, u32>("ask", 3).await.unwrap(), 4);
        command.timeout(Duration::from_millis(20));
        let spin =
            async { command.instantiate_async().await?.call_async::<_, u32>("ask", 100).await };
        assert!(ended(spin.await).timed_out());
    }
}

#[test]
fn each_thread_is_called_back_in_its_own_instance() {
    let program = load(
        r#"(module (import "wasi" "thread-spawn" (func $spawn (param i32) (result i32)))
        (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (import "host" "call" (func $host (param i32) (result i32)))
        (memory 1 1 shared) (global $own (mut i32) (i32.const 0))
        (func (export "own") (param i32) (result i32) global.get $own)
        (func (export "trap") (param i32) (result i32) unreachable)
        (func (export "wasi_thread_start") (param i32 i32)
            (global.set $own (local.get 1)) (call $exit (call $host (i32.const 0))))
        (func (export "_start") (drop (call $spawn (i32.const 33))) (loop br 0)))"#,
    );
    let mut command = program.command();
    command.host_fn("host", "call", |host: &mut Host<'_>, _: u32| host.call::<_, u32>("own", 0));
    assert_eq!(command.status().unwrap().code(), Some(33));
    let status = command.host_fn("host", "call", swallowing("trap")).status().unwrap();
    assert_eq!(status.trap().unwrap().code(), Some(Trap::UnreachableCodeReached));
}

#[test]
fn a_linux_guest_is_called_back_too() {
    let wali =
        GUEST.replace(r#""wasi_snapshot_preview1" "proc_exit""#, r#""wali" "SYS_exit_group""#);
    let mut command = load(wali).command();
    command.linux(Isolation::Thread);
    let mut run =
        |export| command.host_fn("host", "call", recursing::<1>(export)).status().unwrap();
    assert_eq!(run("leaf").code(), Some(1));
    assert_eq!(run("exit").code(), Some(9));
    assert_eq!(run("stray").trap().unwrap().code(), Some(Trap::MemoryOutOfBounds));
    assert_eq!(run("ask").trap().unwrap().code(), Some(Trap::StackOverflow));
    command.timeout(Duration::from_millis(20)).host_fn("host", "call", swallowing("spin"));
    assert!(command.status().unwrap().timed_out());
}

#[test]
fn a_component_is_not_called_back() {
    let tick = |host: &mut Host<'_>, _: (u32,)| {
        assert_says(host.call::<(), u32>("$root#run", ()).unwrap_err(), "a component cannot");
        assert_says(host.alloc_bytes("text").unwrap_err(), "a component cannot");
        Ok(())
    };
    let instance = load(COMPONENT).command().host_fn_typed("", "tick", tick).instantiate();
    assert_eq!(instance.unwrap().call_typed::<_, u32>("run", ()).unwrap(), 7);
}

#[test]
fn translated_code_that_imports_only_wasi_is_not_called_back() {
    let module = r#"(module (import "wasi_snapshot_preview1" "sched_yield" (func $yield (result i32)))
        (func (export "run") (result i32) call $yield))"#;
    let mut command = precompiled(&Runtime::builder(), Backend::Rustc, module).command();
    command.host_fn("wasi_snapshot_preview1", "sched_yield", |host: &mut Host<'_>| {
        assert_says(host.call::<(), u32>("run", ()).unwrap_err(), "compile it with Cranelift");
        Ok(3)
    });
    assert_eq!(command.instantiate().unwrap().call::<_, u32>("run", ()).unwrap(), 3);
}
