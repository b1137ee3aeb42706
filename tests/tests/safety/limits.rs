//! Each limit fails in the way that programs expect, and the status names it.

use std::io::Read;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use thinwall::wasi::{Context, Wasi};
use thinwall::wasmtime::{Engine, Linker, Module, Store, Trap};
use thinwall::{Command, Error, ExitStatus, Limit, Mount, Runtime, Stdio};
use thinwall_tests::strategies;

use crate::guests::{Kind, RUNTIME};

const MIB: u64 = 1 << 20;

fn hits(status: &ExitStatus) -> Vec<Limit> {
    status.usage().limits_hit().collect()
}

/// Code that prints a number.
fn print(value: &str) -> String {
    format!(
        "(i32.store (i32.const 256) {value}) (drop (call $write (i32.const 256) (i32.const 4)))"
    )
}

fn printed(command: &Command) -> (Vec<i32>, ExitStatus) {
    let output = command.output().unwrap();
    (output.stdout.as_chunks().0.iter().map(|it| i32::from_le_bytes(*it)).collect(), output.status)
}

fn until_it_fails(grow: &str) -> String {
    format!("(loop (br_if 0 (i32.ne {grow} (i32.const -1))))")
}

#[test]
fn a_guests_memories_share_one_limit() {
    let main = format!(
        "(drop (memory.grow $other (i32.const 99))) {} {}",
        until_it_fails("(memory.grow (i32.const 1))"),
        print("(memory.size)")
    );
    for &bounds in strategies() {
        let runtime = Runtime::builder().bounds(bounds).build().unwrap();
        for (kind, ty) in Kind::ALL.into_iter().flat_map(|it| [(it, "1"), (it, "1 999 shared")]) {
            let fields = format!(r#"(memory (export "memory") {ty}) (memory $other 1)"#);
            let (pages, status) =
                printed(kind.command_in(&runtime, &fields, &main).max_memory(16 * MIB));
            assert_eq!(pages, [256 - 100], "{bounds}, {kind:?}, {ty}");
            assert_eq!(status.to_string(), "exited with status 0 (at its limit on memory)");
            assert_eq!(status.usage().peak_memory(), 16 * MIB);
        }
    }
}

#[test]
fn a_modules_own_maximum_is_not_the_limit() {
    let fields = r#"(memory (export "memory") 1 3) (table 0 5 funcref)"#;
    let main = until_it_fails("(memory.grow (i32.const 1))")
        + "(drop (table.grow (ref.null func) (i32.const 0x7fffffff)))";
    for kind in Kind::ALL {
        let status = kind.command(fields, &main).max_memory(MIB).status().unwrap();
        assert_eq!((hits(&status), status.usage().peak_memory()), (vec![], 3 << 16), "{kind:?}");
    }
}

#[test]
fn tables_count_beyond_their_first_two_mebibytes() {
    let main =
        until_it_fails("(table.grow (ref.null func) (i32.const 8192))") + &print("(table.size)");
    for kind in Kind::ALL {
        let (entries, status) =
            printed(kind.command("(table 0 funcref)", &main).max_memory(4 * MIB));
        // Of 96 pages, one is the memory's. WASI's own table takes part of another.
        assert_eq!(entries, [8192 * if kind == Kind::Wasi { 94 } else { 95 }]);
        assert_eq!(hits(&status), [Limit::Memory]);

        let error =
            kind.command("(table 1000000 funcref)", "").max_memory(MIB).status().unwrap_err();
        assert!(error.to_string().contains("starts with more memory than it may have"), "{error}");
    }
    // Even with the default limit, it does not get 16 GiB.
    let huge = print("(table.grow (ref.null func) (i32.const 0x7fffffff))");
    assert_eq!(printed(&Kind::Wasi.command("(table 0 funcref)", &huge)).0, [-1]);
}

#[test]
fn a_guest_at_its_limit_can_still_throw_but_not_hoard_exceptions() {
    let fields = "(tag $link (param exnref i64 i64 i64))";
    let throw = |previous| {
        format!(
            "(local.set $last (block (result exnref) (try_table (catch_all_ref 0)
                (throw $link {previous} (i64.const 0) (i64.const 0) (i64.const 0))) unreachable))"
        )
    };
    let repeat = |throw| {
        format!(
            "(local $last exnref) (local $n i32) {} (loop {throw}
            (br_if 0 (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 100000))))",
            until_it_fails("(memory.grow (i32.const 1))")
        )
    };
    for kind in [Kind::Wasi, Kind::THREAD] {
        let [forgets, hoards] = ["(ref.null exn)", "(local.get $last)"].map(|previous| {
            kind.command(fields, &repeat(throw(previous))).max_memory(MIB).status().unwrap()
        });
        assert!(forgets.success(), "{forgets}");
        assert!(hoards.trap().is_some() && hoards.usage().peak_memory() == MIB, "{hoards:?}");
    }
}

#[test]
fn what_the_host_asks_for_in_vain_is_not_the_guests_hit() {
    // There is no room for a new stack, nor to round the mapping up.
    let fields = r#"(import "wali" "SYS_mmap" (func $mmap (param i32 i32 i32 i32 i32) (result i32)))
        (global $__stack_pointer (mut i32) (i32.const 0x8000))"#;
    let map = |len| {
        print(&format!(
            "(call $mmap (i32.const 0) (i32.const {len}) (i32.const 3) (i32.const 0x22) (i32.const -1))"
        ))
    };
    let run = |len| printed(Kind::THREAD.command(fields, &map(len)).max_memory(MIB / 4));
    let (results, status) = run(4096);
    assert_eq!((results, hits(&status)), (vec![0x10000], vec![]));
    let (results, status) = run(1 << 20);
    assert_eq!((results, hits(&status)), (vec![-libc::ENOMEM], vec![Limit::Memory]));
}

#[test]
fn the_stack_has_the_size_that_the_runtime_gives_it() {
    let fields = "(func $down (param i32) (if (local.get 0) (then (call $down (i32.sub (local.get 0) (i32.const 1))))))";
    let small = Runtime::builder().max_stack(64 << 10).build().unwrap();
    for kind in Kind::ALL {
        let [deep, shallow] = [&*RUNTIME, &small].map(|it| {
            kind.command_in(it, fields, "(call $down (i32.const 50000))").status().unwrap()
        });
        assert!(deep.success(), "{deep}");
        assert_eq!(shallow.trap().unwrap().code(), Some(Trap::StackOverflow));
        assert_eq!(hits(&shallow), [Limit::Stack]);
    }
    let fields = "(global $__stack_pointer (mut i32) (i32.const 0x8000))";
    let main = "(loop (global.set 0 (i32.sub (global.get 0) (i32.const 0x10000)))
        (i32.store (global.get 0) (i32.const 1)) (br 0))";
    assert_eq!(hits(&Kind::PROCESS.command(fields, main).status().unwrap()), [Limit::Stack]);
}

#[test]
fn a_linux_guest_gets_emfile_at_its_limit_and_can_ask_what_that_is() {
    let fields = r#"(import "wali" "SYS_dup" (func $dup (param i32) (result i32)))
        (import "wali" "SYS_dup2" (func $dup2 (param i32 i32) (result i32)))
        (import "wali" "SYS_getrlimit" (func $getrlimit (param i32 i32)))"#;
    let dup = print("(call $dup (i32.const 0))");
    let main = format!(
        "{dup} {dup} {dup} {} (call $getrlimit (i32.const 7) (i32.const 512)) {}",
        print("(call $dup2 (i32.const 0) (i32.const 5))"),
        print("(i32.load (i32.const 512))")
    );
    for kind in [Kind::THREAD, Kind::PROCESS] {
        // A number that the embedder chooses can be beyond it.
        let (results, status) =
            printed(kind.command(fields, &main).max_descriptors(5).fd(9, Stdio::null()));
        assert_eq!(results, [3, 4, -libc::EMFILE, -libc::EBADF, 5]);
        assert_eq!(hits(&status), [Limit::Descriptors]);
    }
}

#[test]
fn a_wasi_guest_gets_emfile_at_its_limit() {
    const EMFILE: i32 = 33;
    let fields = r#"(import "wasi_snapshot_preview1" "path_open"
        (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32))) (data (i32.const 512) ".")"#;
    let open = print(
        "(call $open (i32.const 3) (i32.const 0) (i32.const 512) (i32.const 1) (i32.const 0)
            (i64.const 0) (i64.const 0) (i32.const 0) (i32.const 516))",
    );
    let folder = tempfile::tempdir().unwrap();
    for (expected, limits) in [(vec![0], vec![]), (vec![0, EMFILE], vec![Limit::Descriptors])] {
        let mut command = Kind::Wasi.command(fields, &open.repeat(expected.len()));
        let (results, status) = printed(command.mount(Mount::dir(&folder, "/")).max_descriptors(5));
        assert_eq!((results, hits(&status)), (expected, limits));
    }
}

#[test]
fn a_thread_too_many_is_reported_even_if_the_guest_is_then_killed() {
    let fields = r#"(import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32) (result i32)))
        (table 1 funcref)"#;
    let main = print("(call $spawn (i32.const 0) (i32.const 0))") + "(call $sleep)";
    for kind in [Kind::THREAD, Kind::PROCESS] {
        let mut child =
            kind.command(fields, &main).max_threads(1).stdout(Stdio::piped()).spawn().unwrap();
        let mut result = [0; 4];
        child.stdout.as_mut().unwrap().read_exact(&mut result).unwrap();
        assert_eq!(i32::from_le_bytes(result), -libc::EAGAIN);
        child.kill();
        assert_eq!(
            child.wait().unwrap().to_string(),
            "killed by SIGKILL (at its limit on threads)"
        );
    }
}

/// Prints this many times 4,000 bytes, and exits with the errno of a write that fails.
fn flood(writes: u32) -> String {
    format!(
        "(local $n i32) (local $result i32) (memory.fill (i32.const 256) (i32.const 7) (i32.const 4000))
        (loop (if (i32.lt_s (local.tee $result (call $write (i32.const 256) (i32.const 4000))) (i32.const 0))
                (then (call $exit (i32.sub (i32.const 0) (local.get $result)))))
            (br_if 0 (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const {writes}))))"
    )
}

#[test]
fn a_capture_is_cut_at_its_limit_and_a_stream_is_not() {
    const EPIPE: i32 = 64;
    for kind in Kind::ALL {
        let mut command = kind.command("", &flood(2622));
        let output = command.max_output(1 << 20).output().unwrap();
        assert!(output.stdout == [7; 1 << 20], "{kind:?}: {} bytes", output.stdout.len());
        assert_eq!(hits(&output.status), [Limit::Output]);
        match kind {
            Kind::Wasi => assert_eq!(output.status.code(), Some(EPIPE)),
            Kind::Linux(_) => assert_eq!(output.status.signal(), Some(libc::SIGPIPE)),
        }

        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let streamed = std::io::copy(child.stdout.as_mut().unwrap(), &mut std::io::sink());
        assert_eq!(streamed.unwrap(), 2622 * 4000);
        assert_eq!(child.wait().unwrap().to_string(), "exited with status 0");
        assert!(command.status().unwrap().success());

        for (limit, limits) in [(8000, vec![]), (7999, vec![Limit::Output])] {
            let output = kind.command("", &flood(2)).max_output(limit).output().unwrap();
            assert_eq!((output.stdout.len(), hits(&output.status)), (limit, limits));
        }
    }
}

#[test]
fn output_that_has_been_taken_no_longer_counts() {
    let mut instance = Kind::Wasi.command("", &flood(1)).max_output(5000).instantiate().unwrap();
    for _ in 0..3 {
        instance.call::<(), ()>("_start", ()).unwrap();
        assert_eq!(instance.take_stdout().len(), 4000);
    }
    assert!(!instance.usage().hit(Limit::Output));
    instance.call::<(), ()>("_start", ()).unwrap();
    instance.call::<(), ()>("_start", ()).unwrap_err();
    assert!(instance.usage().hit(Limit::Output) && instance.take_stdout().len() == 5000);
}

#[test]
fn a_capture_is_bounded_in_a_stock_engine_too() {
    let engine = Engine::default();
    let wasm = wat::parse_str(Kind::Wasi.module(r#"(memory (export "memory") 1)"#, &flood(2)));
    let module = Module::new(&engine, wasm.unwrap()).unwrap();
    let pre = Wasi::new(&engine).unwrap().link(&Linker::new(&engine), &module, |it| it).unwrap();
    let context = Context::builder().capture_stdout().max_output(5000).build().unwrap();
    let mut store = Store::new(&engine, context);
    let start = pre.instantiate(&mut store).unwrap().get_typed_func::<(), ()>(&mut store, "_start");
    start.unwrap().call(&mut store, ()).unwrap();
    assert!(store.data().hit(Limit::Output) && store.data_mut().take_stdout().len() == 5000);
}

#[test]
fn a_module_beyond_the_limit_is_refused_even_if_it_is_endless() {
    let runtime = Runtime::builder().max_module_size(8).build().unwrap();
    runtime.load_bytes("(module)").unwrap();
    assert!(matches!(runtime.load_bytes("(module )"), Err(Error::TooLarge { limit: 8, .. })));
    assert_eq!(
        runtime.load("/dev/zero").unwrap_err().to_string(),
        "cannot load /dev/zero: it is larger than the limit of 8 bytes; \
         raise that with `RuntimeBuilder::max_module_size` or --max-module-size"
    );
}

/// These are lower bounds and one loose ratio, which hold however busy the machine is.
#[test]
fn time_that_a_guest_waits_is_wall_time_and_time_that_it_computes_is_cpu_time() {
    const WAIT: Duration = Duration::from_millis(300);
    // A hundred million dependent multiplications take 50 ms on any processor.
    let work = "(local $n i32) (local $x i64) (loop
        (local.set $x (i64.add (i64.mul (local.get $x) (local.get $x)) (i64.const 3)))
        (br_if 0 (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 100000000))))
        (i64.store (i32.const 256) (local.get $x))";
    for kind in Kind::ALL {
        let idle = kind.command("", "(call $sleep)").timeout(WAIT).status().unwrap().usage();
        assert!(idle.wall_time() >= WAIT && idle.cpu_time() < WAIT / 2, "{kind:?}: {idle:?}");
        let busy = kind.command("", work).status().unwrap().usage();
        assert!(busy.cpu_time().min(busy.wall_time()) > WAIT / 6, "{kind:?}: {busy:?}");
    }
    let mut instance = Kind::Wasi.command("", work).instantiate().unwrap();
    (0..2).for_each(|_| instance.call::<(), ()>("_start", ()).unwrap());
    assert!(instance.usage().cpu_time() > WAIT / 3, "{:?}", instance.usage());
}

#[test]
fn short_calls_count_as_cpu_time_and_the_hosts_work_between_them_does_not() {
    let thread_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let mut instance = Kind::Wasi.command("", "").instantiate().unwrap();
    let (before, start) = (instance.usage().cpu_time(), thread_time());
    for _ in 0..100 {
        (0..5).for_each(|_| instance.call::<(), ()>("_start", ()).unwrap());
        let end = thread_time() + Duration::from_millis(2);
        while thread_time() < end {}
    }
    let counted = instance.usage().cpu_time() - before;
    assert!(!counted.is_zero() && counted < (thread_time() - start) / 2, "{counted:?}");
}

#[test]
fn the_largest_numbers_mean_as_much_as_there_can_be() {
    let runtime = Runtime::builder().max_stack(usize::MAX).pool_size(usize::MAX).build().unwrap();
    for kind in Kind::ALL {
        assert!(kind.command_in(&runtime, "", "").status().unwrap().success());
    }
}

#[test]
fn a_mapping_beyond_the_limit_is_not_populated_first() {
    thinwall_tests::alone(|| {
        let import = r#"(import "wali" "SYS_mmap" (func $mmap (param i32 i32 i32 i32 i32 i64) (result i32)))"#;
        // A GiB that is shared, anonymous and populated.
        let main =
            "(call $exit (i32.sub (i32.const 0) (call $mmap (i32.const 0) (i32.const 0x4000_0000)
            (i32.const 3) (i32.const 0x8021) (i32.const -1) (i64.const 0))))";
        let status = Kind::THREAD.command(import, main).max_memory(1 << 20).status().unwrap();
        assert_eq!(status.code(), Some(libc::ENOMEM));
        assert_peak_is_below_a_gib();
    });
}

#[test]
fn a_stop_does_not_wait_for_pages_to_be_populated() {
    thinwall_tests::alone(|| {
        let imports = r#"(import "wali" "SYS_mmap" (func $mmap (param i32 i32 i32 i32 i32 i64) (result i32)))
            (import "wali" "SYS_madvise" (func $madvise (param i32 i32 i32) (result i32)))"#;
        // `MADV_POPULATE_WRITE`, on 1.5 GiB that are private and anonymous.
        let main = "(call $exit (call $madvise (call $mmap (i32.const 0) (i32.const 0x6000_0000) (i32.const 3)
            (i32.const 0x22) (i32.const -1) (i64.const 0)) (i32.const 0x6000_0000) (i32.const 23)))";
        let budget = std::time::Duration::from_millis(20);
        assert!(Kind::THREAD.command(imports, main).max_cpu(budget).status().unwrap().timed_out());
        assert_peak_is_below_a_gib();
    });
}

fn assert_peak_is_below_a_gib() {
    let facts = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = facts.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    assert!(peak.parse::<u64>().unwrap() < 1 << 20, "{peak} KiB");
}
