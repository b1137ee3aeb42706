//! Guests that start threads through wasi-threads. tests/safety has the ways in which they end.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{fs, iter, thread};

use tempfile::TempDir;
use thinwall::layers::{Policy, Profiler, Trace};
use thinwall::wasmtime::Trap;
use thinwall::{
    Backend, Bounds, Command, Error, Host, Isolation, Limit, Mount, Output, Program, Runtime,
    Scratch, Stdio, Syscall, Target,
};
use thinwall_tests::{Recorder, rerun_alone, strategies};

use crate::guest::{Guest, ROOT, RUNTIME, threaded_puppet};
use crate::preview1::*;

/// The program in tests/threaded.
const THREADED: &[u8] = include_bytes!("../../threaded/threaded.wasm");
const SUM: &str = "2002000\n";

static PROGRAM: LazyLock<Program> = LazyLock::new(|| RUNTIME.load_bytes(THREADED).unwrap());

fn scenario_of(program: &Program, name: &str) -> Command {
    program.command().arg(name).timeout(Duration::from_secs(60)).clone()
}

fn scenario(name: &str) -> Command {
    scenario_of(&PROGRAM, name)
}

/// Mounts a new folder as `/rw`, and another as `/ro`.
fn with_mounts(mut command: Command) -> (Command, [TempDir; 2]) {
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    command.mount(Mount::dir(&folders[0], "/rw")).mount(Mount::dir(&folders[1], "/ro").read_only());
    (command, folders)
}

#[track_caller]
fn printed(output: &Output) -> &str {
    assert!(output.status.success(), "{}: {}", output.status, output.stderr.escape_ascii());
    str::from_utf8(&output.stdout).unwrap()
}

/// A module whose threads run `thread`, with their argument in `$arg`. `$join` waits until they
/// have run it so many times in all.
fn module(imports: &str, thread: &str, fields: &str) -> String {
    format!(
        r#"(module (import "wasi" "thread-spawn" (func $spawn (param i32) (result i32))) {imports}
        (import "any" "name" (memory 1 1 shared)) {fields}
        (func (export "wasi_thread_start") (param $id i32) (param $arg i32) {thread}
            (drop (i32.atomic.rmw.add (i32.const 0) (i32.const 1)))
            (drop (memory.atomic.notify (i32.const 0) (i32.const 1))))
        (func $join (param $all i32) (local $done i32)
            (loop (if (i32.ne (local.tee $done (i32.atomic.load (i32.const 0))) (local.get $all)) (then
                (drop (memory.atomic.wait32 (i32.const 0) (local.get $done) (i64.const -1)))
                (br 1))))))"#
    )
}

#[test]
fn a_rust_program_runs_in_every_way() {
    for isolation in [Isolation::Thread, Isolation::Process] {
        let mut command = scenario("sum");
        command.linux(isolation);
        assert!(command.status().unwrap().success());
        assert_eq!(printed(&command.output().unwrap()), SUM);
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            assert_eq!(printed(&command.output_async().await.unwrap()), SUM);
            assert!(command.spawn_async().await.unwrap().wait().await.unwrap().success());
        });
        let child = command.stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(printed(&child.wait_with_output().unwrap()), SUM);
    }
}

#[test]
fn it_runs_in_place_of_the_host() {
    let Some(output) = rerun_alone() else { panic!("{}", scenario("sum").exec()) };
    assert!(output.status.success() && output.stdout.ends_with(SUM.as_bytes()), "{output:?}");
}

#[test]
#[expect(unsafe_code, reason = "loads precompiled code")]
fn it_runs_precompiled_and_from_the_cache() {
    let cache = tempfile::tempdir().unwrap();
    let mut builder = Runtime::builder();
    builder.bounds(Bounds::Clamp).cache_dir(cache.path().join("code"));
    let code = builder.precompile_bytes(&Target::default(), THREADED).unwrap();
    // SAFETY: the code has just been made.
    let precompiled = unsafe { builder.build().unwrap().load_precompiled_bytes(code) }.unwrap();
    assert_eq!(printed(&scenario_of(&precompiled, "sum").output().unwrap()), SUM);
    // All that is compiled goes to the cache.
    let cached = || fs::read_dir(cache.path().join("code")).map_or(0, Iterator::count);
    assert_eq!(cached(), 0);

    let [first, second] = [(); 2].map(|()| {
        let program = builder.build().unwrap().load_bytes(THREADED).unwrap();
        assert_eq!(printed(&scenario_of(&program, "sum").output().unwrap()), SUM);
        cached()
    });
    assert!(first > 0 && second == first);
}

#[test]
fn threads_share_files_and_listings() {
    let (command, _folders) = with_mounts(scenario("files"));
    assert_eq!(printed(&command.output().unwrap()), "one two\n");
}

#[test]
fn a_call_that_blocks_holds_up_no_other() {
    let (mut command, _folders) = with_mounts(scenario("blocked"));
    let (input, _never_written) = io::pipe().unwrap();
    assert_eq!(printed(&command.stdin(input).output().unwrap()), "went on\n");

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = scenario("serve").listener(listener).stdout(Stdio::piped()).spawn().unwrap();
    // The first client stays silent until the second has been served.
    for mut client in [(); 2].map(|()| TcpStream::connect(address).unwrap()).into_iter().rev() {
        client.write_all(b"echo").and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
        let mut reply = [0; 4];
        client.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"echo");
    }
    assert_eq!(printed(&server.wait_with_output().unwrap()), "8\n");
}

#[test]
fn no_call_reaches_another_file_for_a_racing_close() {
    for name in ["close", "renumber", "mounts", "open"] {
        let (command, [_, read_only]) = &with_mounts(scenario(name));
        assert_eq!(printed(&command.output().unwrap()), "", "{name}");
        assert_eq!(fs::read_dir(read_only).unwrap().count(), 0);
    }
}

#[test]
fn a_racing_seek_gets_a_file_no_more_room_than_its_scratch_has() {
    let scratch = Scratch::new(1 << 20, 10).unwrap();
    let output = scenario("seek").mount(Mount::scratch(&scratch, "/scratch")).output().unwrap();
    assert_eq!(printed(&output), "");
}

#[test]
fn every_thread_can_call_wasi_although_the_guest_has_taken_all_its_memory() {
    let imports = r#"(import "wasi_snapshot_preview1" "sched_yield" (func $yield (result i32)))"#;
    let thread = "(drop (memory.atomic.wait32 (i32.const 8) (i32.const 0) (i64.const -1)))
        (if (call $yield) (then unreachable))";
    let start = r#"(func (export "_start") (local $started i32)
        (loop (if (i32.gt_s (call $spawn (i32.const 0)) (i32.const 0))
            (then (local.set $started (i32.add (local.get $started) (i32.const 1))) (br 1))))
        (if (i32.ne (local.get $started) (i32.const 99)) (then unreachable))
        (i32.atomic.store (i32.const 8) (i32.const 1))
        (drop (memory.atomic.notify (i32.const 8) (i32.const -1)))
        (call $join (local.get $started)))"#;
    let mut command = RUNTIME.load_bytes(module(imports, thread, start)).unwrap().command();
    assert_eq!(printed(&command.max_memory(64 << 10).max_threads(100).output().unwrap()), "");
}

#[test]
fn a_panic_on_the_calling_thread_ends_the_others() {
    let imports = r#"(import "env" "tick" (func $tick)) (import "env" "fail" (func $fail))"#;
    let exports = r#"(func (export "f") (drop (call $spawn (i32.const 0))) (call $fail))"#;
    let program = RUNTIME.load_bytes(module(imports, "(loop (call $tick) (br 0))", exports));
    let (mut command, ticks) = (program.unwrap().command(), Arc::new(AtomicU32::new(0)));
    let (counted, seen) = (Arc::clone(&ticks), Arc::clone(&ticks));
    command.host_fn("env", "tick", move |_: &mut Host| {
        counted.fetch_add(1, Ordering::Relaxed);
        Ok(())
    });
    command.host_fn("env", "fail", move |_: &mut Host| -> thinwall::wasmtime::Result<()> {
        while seen.load(Ordering::Relaxed) == 0 {
            thread::yield_now();
        }
        panic!("on purpose")
    });
    let mut instance = command.instantiate().unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| instance.call::<(), ()>("f", ()))).is_err());
    let last = ticks.load(Ordering::Relaxed);
    thread::sleep(Duration::from_millis(100));
    assert_eq!(ticks.load(Ordering::Relaxed), last);
}

#[test]
fn one_threads_change_to_a_descriptor_holds_for_another() {
    let folder = tempfile::tempdir().unwrap();
    let mut guest = Guest::of(threaded_puppet().mount(Mount::dir(&folder, "/")));
    let file = guest.open("file", CREAT, WRITE).unwrap();
    // Two calls in a row are those of two threads.
    assert_eq!([(); 2].map(|()| guest.write(file, "x")), [Ok(1); 2]);
    guest.call("fd_fdstat_set_flags", &[&file, &APPEND]).unwrap();
    assert_eq!([(); 2].map(|()| guest.fdstat(file).unwrap().flags), [APPEND; 2]);
    guest.call("fd_fdstat_set_rights", &[&file, &0, &0]).unwrap();
    assert_eq!([(); 2].map(|()| guest.write(file, "x")), [Err("EBADF"); 2]);
    guest.call("fd_close", &[&ROOT]).unwrap();
    assert_eq!([(); 2].map(|()| guest.preopen(ROOT)), [Err("EBADF"), Err("EBADF")]);
}

#[test]
fn a_thread_polls_many_descriptors() {
    let folder = tempfile::tempdir().unwrap();
    let mut guest =
        Guest::of(threaded_puppet().mount(Mount::dir(&folder, "/")).max_descriptors(200));
    let files = Vec::from_iter((0..150).map(|_| guest.open("file", CREAT, WRITE).unwrap()));
    let subscriptions = Vec::from_iter(files.iter().map(|&fd| Subscription::Writable(fd)));
    for _ in 0..2 {
        assert_eq!(guest.ready(&subscriptions), Vec::from_iter(0..150));
    }
}

#[test]
fn the_limits_count_all_threads() {
    let count = |output: &Output, limit| {
        assert!(output.status.usage().hit(limit), "{limit}");
        printed(output).trim().parse::<u32>().unwrap()
    };
    assert_eq!(count(&scenario("threads").max_threads(5).output().unwrap(), Limit::Threads), 4);

    // The streams and the two mounts take five.
    let (mut command, _folders) = with_mounts(scenario("descriptors"));
    assert_eq!(count(&command.max_descriptors(50).output().unwrap(), Limit::Descriptors), 45);

    // The threads' stacks take some of it.
    let (mut command, _folders) = with_mounts(scenario("memory"));
    let allocated = count(&command.max_memory(32 << 20).output().unwrap(), Limit::Memory);
    assert!((16..32).contains(&allocated), "{allocated}");

    let output = scenario("output").max_output(100_000).output().unwrap();
    assert!(output.status.usage().hit(Limit::Output) && output.stdout.len() == 100_000);
}

#[test]
fn a_panic_in_a_thread_ends_the_guest_with_its_message() {
    let Output { status, stderr, .. } = scenario("panic").output().unwrap();
    assert_eq!(status.trap().unwrap().code(), Some(Trap::UnreachableCodeReached));
    assert!(String::from_utf8_lossy(&stderr).contains("in a thread"));
}

#[test]
fn layers_see_the_calls_of_every_thread() {
    let trace = Recorder::default();
    let mut command = scenario("sum");
    let output = command.layer(Trace::new(trace.clone())).layer(Profiler::new()).output().unwrap();
    assert_eq!(printed(&output), SUM);
    assert!(trace.text().contains("2002000"), "{}", trace.text());
    assert!(output.profile("sum").unwrap().wasi.contains_key("fd_write"));

    let Output { status, stdout, .. } = scenario("sum")
        .layer(Policy::allow_all().deny([Syscall::write, Syscall::writev]))
        .output()
        .unwrap();
    assert!(status.trap().is_some() && stdout.is_empty(), "{status}");
}

#[test]
fn a_stray_access_in_a_thread_is_treated_as_the_strategy_says() {
    let start = r#"(func (export "_start") (drop (call $spawn (i32.const 0x10000))) (call $join (i32.const 1)))"#;
    let module = module("", "(i32.store (local.get $arg) (i32.const 1))", start);
    for &bounds in strategies() {
        let runtime = Runtime::builder().bounds(bounds).build().unwrap();
        let status = runtime.load_bytes(&module).unwrap().command().status().unwrap();
        match bounds {
            Bounds::None | Bounds::Clamp => assert!(status.success(), "{bounds}: {status}"),
            _ => assert_eq!(status.trap().unwrap().code(), Some(Trap::MemoryOutOfBounds)),
        }
    }
}

#[test]
fn a_reactors_threads_work_between_calls_and_call_the_host() {
    let imports = r#"(import "env" "add" (func $add (param i32)))"#;
    let exports = r#"(func (export "begin") (param i32) (result i32) (call $spawn (local.get 0)))
        (export "join" (func $join))"#;
    let program = RUNTIME.load_bytes(module(imports, "(call $add (local.get $arg))", exports));
    let (mut command, sum) = (program.unwrap().command(), Arc::new(AtomicU32::new(0)));
    let added = Arc::clone(&sum);
    command.host_fn("env", "add", move |_: &mut Host, number: u32| {
        assert_ne!(number, 0, "nothing to add");
        added.fetch_add(number, Ordering::Relaxed);
        Ok(())
    });
    let mut instance = command.instantiate().unwrap();
    let ids = [10, 20, 30].map(|number| instance.call::<u32, i32>("begin", number).unwrap());
    instance.call::<u32, ()>("join", 3).unwrap();
    assert_eq!((ids, sum.load(Ordering::Relaxed)), ([1, 2, 3], 60));
    assert_eq!(instance.read(0, 4).unwrap(), 3_u32.to_le_bytes());

    let panic = catch_unwind(AssertUnwindSafe(|| {
        instance.call::<u32, i32>("begin", 0).and_then(|_| instance.call::<u32, ()>("join", 4))
    }));
    assert!(panic.unwrap_err().downcast_ref::<String>().unwrap().contains("nothing to add"));

    command.host_fn("env", "add", |_: &mut Host<u32>, _: u32| Ok(()));
    let error = command.instantiate_with(0_u32).unwrap_err().to_string();
    assert!(error.contains("env.add needs state, but the guest has threads"), "{error}");
}

#[test]
fn the_memory_is_imported_under_any_name_or_defined_and_need_not_be_exported() {
    let write = r#"(import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))"#;
    let print = "(i64.store (i32.const 8) (i64.const 0x1_0000_0010)) (i32.store (i32.const 16) (i32.const 33))
        (drop (call $write (i32.const 1) (i32.const 8) (i32.const 1) (i32.const 24)))";
    let start =
        r#"(func (export "_start") (drop (call $spawn (i32.const 0))) (call $join (i32.const 1)))"#;
    let import = r#"(import "any" "name" (memory 1 1 shared))"#;
    let spawns = module(write, print, start);
    let never_spawns = format!(r#"(module {write} {import} (func (export "_start") {print}))"#);
    let defines = spawns.replace(import, "(memory 1 1 shared)");
    let exports = spawns.replace(import, &format!(r#"{import} (export "memory" (memory 0))"#));
    for module in [spawns, never_spawns, defines, exports] {
        assert_eq!(printed(&RUNTIME.load_bytes(module).unwrap().command().output().unwrap()), "!");
    }
    let only_memory = format!(r#"(module {import} (func (export "_start")))"#);
    assert!(RUNTIME.load_bytes(only_memory).unwrap().command().status().unwrap().success());
}

#[test]
fn what_cannot_have_threads_is_refused_with_the_remedy() {
    let good = module("", "", r#"(func (export "_start"))"#);
    let faults = [
        ("wasi_thread_start", "another_name"),
        ("(param $arg i32)", "(param $arg i64)"),
        (r#"(import "any" "name" (memory 1 1 shared))"#, "(memory 1 1)"),
        ("shared))", "shared)) (memory 1)"),
    ];
    for (right, wrong) in faults {
        let program = RUNTIME.load_bytes(good.replace(right, wrong)).unwrap();
        let error = program.command().status().unwrap_err();
        let has_remedy =
            error.to_string().contains("Rebuild it for the target wasm32-wasip1-threads");
        assert!(matches!(error, Error::Link { .. }) && has_remedy, "{wrong}: {error}");
    }
    for (backend, module) in
        iter::zip([Backend::Rustc, Backend::SafeRust], [THREADED, good.as_bytes()])
    {
        let target = Target::default().backend(backend);
        let error = Runtime::builder().precompile_bytes(&target, module).unwrap_err().to_string();
        assert!(error.contains("built for threads") && error.contains("cranelift"), "{error}");
    }
}
