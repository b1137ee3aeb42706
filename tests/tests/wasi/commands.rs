//! WASI commands under `Command`: which modules run, and how they are stopped.

use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::process::{Resource, Rlimit, setrlimit};
use thinwall::wasmtime::Trap;
use thinwall::{Bounds, Command, Error, Isolation, Mount, Runtime, Stdio};
use thinwall_tests::{TOOLS, alone, strategies};

use crate::guest::{Guest, MEMORY, PAGE, ROOT, RUNTIME, command, module, puppet, puppet_module};
use crate::preview1::*;
use crate::tree::folder;

/// `$hello` prints a line, `$sleep` sleeps for an hour, and `$copy` copies some input to output.
pub(crate) const ACTIONS: &str = r#"
    (data (i32.const 0) "\08\00\00\00\06\00\00\00hello\n")
    (data (i32.const 124) "\00\a0\b8\30\46\03")
    (func $hello (drop (call $fd_write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16))))
    (func $sleep
        (drop (call $poll_oneoff (i32.const 100) (i32.const 200) (i32.const 1) (i32.const 16))))
    (func $copy (result i32)
        (i64.store (i32.const 24) (i64.const 0x1000_00001000))
        (drop (call $fd_read (i32.const 0) (i32.const 24) (i32.const 1) (i32.const 28)))
        (drop (call $fd_write (i32.const 1) (i32.const 24) (i32.const 1) (i32.const 16)))
        (i32.load (i32.const 28)))"#;

/// The fields of a command with this body, which may use [`ACTIONS`].
pub(crate) fn main(body: &str) -> String {
    format!(r#"{MEMORY} {ACTIONS} (func $main (export "_start") {body})"#)
}

fn printed(command: &Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

fn count(list: &str) -> usize {
    fs::read_dir(format!("/proc/self/{list}")).unwrap().count()
}

#[test]
fn a_command_runs_any_number_of_times_in_each_of_three_ways() {
    let mut cat = command(&main("(loop (br_if 0 (call $copy)))"));
    let text = "more than a pipe holds ".repeat(10_000);
    cat.stdin(Stdio::bytes(&*text));
    assert!(printed(&cat) == text && printed(&cat) == text);
    assert!(cat.status().unwrap().success());
    cat.stdout(Stdio::piped());
    assert!(printed(&cat) == text && cat.status().unwrap().success());

    let mut child = cat.stdin(Stdio::piped()).spawn().unwrap();
    io::Write::write_all(child.stdin.as_mut().unwrap(), b"piped").unwrap();
    assert_eq!(child.wait_with_output().unwrap().stdout, b"piped");
    // Nobody could write to this pipe.
    assert_eq!(printed(cat.timeout(Duration::from_secs(20))), "");
}

#[test]
fn a_start_section_can_call_wasi_and_can_exit() {
    assert_eq!(printed(&command(&(main("call $hello") + "(start $hello)"))), "hello\nhello\n");
    let exits = main("unreachable") + "(func $exit (call $proc_exit (i32.const 9))) (start $exit)";
    assert_eq!(command(&exits).status().unwrap().code(), Some(9));
}

#[test]
fn guests_may_use_simd_tail_calls_exceptions_and_several_memories() {
    let guests = [
        main("(if (i32x4.all_true (i32x4.splat (memory.size))) (then call $hello))"),
        main("(drop (call $tail))")
            + "(func $tail (result i32)
                (return_call $fd_write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16)))",
        main(
            "(block $caught (try_table (catch $oops $caught) (throw $oops)) unreachable)
            call $hello",
        ) + "(tag $oops)",
        main("(drop (call_indirect (result i32) (i32.const 0))) call $hello")
            + "(table funcref (elem $sched_yield))",
        main("call $hello") + "(memory $other 1)",
    ];
    for fields in guests {
        assert_eq!(printed(&command(&fields)), "hello\n", "{fields}");
    }
}

#[test]
fn a_guest_cannot_catch_its_own_exit() {
    let body = "(block $caught (try_table (catch_all $caught) (call $proc_exit (i32.const 5))))";
    assert_eq!(command(&main(body)).status().unwrap().code(), Some(5));
}

#[test]
fn without_an_exported_memory_a_guest_runs_until_it_passes_a_pointer() {
    for memory in ["", "(memory 1)"] {
        let run = |call| {
            let fields = format!(r#"{memory} (func (export "_start") (call $proc_exit {call}))"#);
            command(&fields).status().unwrap()
        };
        assert!(run("(call $fd_close (i32.const 1))").success());
        let status = run("(call $args_sizes_get (i32.const 0) (i32.const 4))");
        assert!(status.trap().unwrap().to_string().contains("exports no memory"), "{status}");
    }
}

#[test]
fn files_and_the_end_of_memory_are_the_same_under_every_strategy() {
    let folder = folder(&["file = text"]);
    for &bounds in strategies() {
        let runtime = Runtime::builder().bounds(bounds).build().unwrap();
        for memory in ["16", "16 32 shared"] {
            let wat = puppet_module(&format!(r#"(memory (export "memory") {memory})"#));
            let mut command = runtime.load_bytes(wat).unwrap().command();
            let mut guest = Guest::of(command.mount(Mount::dir(&folder, "/")));
            let file = guest.open("file", 0, READ).unwrap();
            assert_eq!(guest.list(ROOT, 50).unwrap().len(), 3);
            for end in [16 * PAGE, 17 * PAGE] {
                for (at, expected) in [(end - 4, Ok(())), (end - 3, Err("EFAULT"))] {
                    let iovecs = guest.iovecs(&[(at, 4)]);
                    let outcomes = [
                        guest.call_raw("args_sizes_get", &[0, at]),
                        guest.call_raw("fd_pread", &[file, iovecs, 1, 0, 0]),
                    ];
                    assert_eq!(outcomes, [expected; 2], "{bounds} {memory} {at:#x}");
                }
                assert_eq!(guest.load(end - 4, 4), b"text");
                guest.invoke(".grow", &[1]).unwrap();
            }
        }
    }
}

#[test]
fn a_stray_access_to_a_shared_memory_is_a_trap() {
    let fields = main("call $hello (drop (i32.load (i32.const -4)))");
    let output =
        command(&fields.replace(MEMORY, r#"(memory (export "memory") 1 2 shared)"#)).output();
    assert_eq!(output.unwrap().status.trap().unwrap().code(), Some(Trap::MemoryOutOfBounds));
}

#[test]
fn memory_stops_growing_at_its_cap_and_wasi_still_works() {
    let body = "(loop (br_if 0 (i32.ne (memory.grow (i32.const 1)) (i32.const -1))))
        call $hello (call $proc_exit (i32.sub (memory.size) (i32.const 200)))";
    for memory in ["1", "1 65536 shared"] {
        let fields = main(body).replace(MEMORY, &format!(r#"(memory (export "memory") {memory})"#));
        let output = command(&fields).max_memory(16 << 20).output().unwrap();
        assert_eq!((output.status.code(), &*output.stdout), (Some(256 - 200), &b"hello\n"[..]));
    }
}

#[test]
fn with_little_address_space_trap_runs_and_the_others_name_it() {
    alone(|| {
        let hello = [Bounds::Trap, Bounds::default()].map(|bounds| {
            let runtime = Runtime::builder().bounds(bounds).build().unwrap();
            runtime.load_bytes(module(&main("call $hello"))).unwrap().command()
        });
        let throws = r#"(module (tag $t) (func (export "_start") throw $t))"#;
        let throws =
            Runtime::builder().bounds(Bounds::Trap).build().unwrap().load_bytes(throws).unwrap();
        setrlimit(Resource::As, Rlimit { current: Some(3 << 30), maximum: None }).unwrap();
        let error = throws.command().status().unwrap_err();
        assert!(error.to_string().contains("address space for exceptions"), "{error}");
        assert_eq!(printed(&hello[0]), "hello\n");
        let error = hello[1].output().unwrap_err();
        assert!(error.to_string().contains("strategy trap"), "{error}");
    });
}

#[test]
fn what_cannot_run_is_refused_with_its_cause() {
    let folder = folder(&["file = "]);
    let run = |wat: &str| RUNTIME.load_bytes(wat).and_then(|it| it.command().status()).map(drop);
    let mounting =
        |name| puppet().mount(Mount::dir(folder.path().join(name), "/")).instantiate().map(drop);
    let mut linux = RUNTIME.load_bytes(TOOLS).unwrap().command();
    let importing = |import| {
        format!(r#"(module (import "wasi_snapshot_preview1" {import}) (func (export "_start")))"#)
    };
    let cases = [
        (run("(component)"), "`wasi:cli/run`"),
        (run(&importing(r#""fd_frobnicate" (func)"#)), "fd_frobnicate"),
        (run(&importing(r#""fd_close" (func (param i64))"#)), "fd_close"),
        (run(&module(MEMORY)), "_start"),
        (mounting("missing"), "missing"),
        (mounting("file"), "Not a directory"),
        (linux.linux(Isolation::Thread).mount(Mount::dir(&folder, "")).status().map(drop), "empty"),
    ];
    for (result, cause) in cases {
        let error: &dyn std::error::Error = &result.expect_err(cause);
        let mut chain = std::iter::successors(Some(error), |error| error.source());
        assert!(chain.any(|error| error.to_string().contains(cause)), "{cause}: {error:?}");
    }
}

#[test]
fn an_unknown_import_is_an_error_only_once_the_command_runs() {
    let mut command = command(&format!(r#"(import "host" "f" (func)) {}"#, main("")));
    assert!(matches!(command.status(), Err(Error::Link { .. })));
    command.host_fn("host", "f", |_: &mut thinwall::Host<'_, ()>| Ok(()));
    assert!(command.status().unwrap().success());
}

#[test]
fn a_timeout_stops_a_guest_wherever_it_is_and_leaves_nothing_behind() {
    const TIMEOUT: Duration = Duration::from_millis(30);
    alone(|| {
        let (idle, _writer) = io::pipe().unwrap();
        let (_reader, full) = io::pipe().unwrap();
        let stuck = [
            main("(loop br 0)"),
            main("(loop (drop (call $sched_yield)) br 0)"),
            main("call $sleep unreachable"),
            main("call $copy unreachable"),
            main("(loop call $hello br 0)"),
            main("unreachable") + "(start $sleep)",
        ];
        let stuck = stuck.map(|fields| {
            let mut command = command(&fields);
            command
                .stdin(idle.try_clone().unwrap())
                .stdout(full.try_clone().unwrap())
                .timeout(TIMEOUT);
            command
        });
        let round = || {
            for (index, command) in stuck.iter().enumerate() {
                let start = Instant::now();
                let here = command.status().unwrap();
                assert!(here.timed_out() && start.elapsed() >= TIMEOUT, "{index}: {here}");
                assert!(command.spawn().unwrap().wait().unwrap().timed_out(), "{index}");
                // No signal is left to interrupt this thread.
                assert_eq!(rustix::event::poll(&mut [], Some(&TIMEOUT.try_into().unwrap())), Ok(0));
            }
            [count("fd"), count("task")]
        };
        assert_eq!(round(), round());
        assert_eq!(printed(command(&main("call $hello")).timeout(TIMEOUT * 1000)), "hello\n");
    });
}

#[test]
fn a_kill_ends_a_sleeping_guest() {
    let mut child =
        command(&main("call $hello call $sleep")).stdout(Stdio::piped()).spawn().unwrap();
    io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0; 6]).unwrap();
    child.kill();
    assert_eq!(child.wait().unwrap().signal(), Some(9));
}

#[test]
fn endless_recursion_traps_even_on_a_small_thread() {
    // An overflow of the host's stack would end the process.
    alone(|| {
        // The second runs out of stack inside the layer, or nearly does.
        for body in
            ["call $main", "(drop (call $fd_fdstat_get (i32.const 1) (i32.const 32))) call $main"]
        {
            let command = command(&main(body));
            let small = thread::Builder::new().stack_size(128 << 10);
            let status = small.spawn(move || command.status().unwrap()).unwrap().join().unwrap();
            assert_eq!(status.trap().and_then(|trap| trap.code()), Some(Trap::StackOverflow));
        }
    });
}

#[test]
fn no_descriptor_outlives_its_call_or_its_guest() {
    alone(|| {
        let folder = folder(&["a/", "a/file = text", "a/link -> file"]);
        let mut command = puppet();
        command.mount(Mount::dir(&folder, "/")).stdin(Stdio::bytes("input"));
        let run = |ending: &str| {
            let mut guest = Guest::of(&command);
            let before = count("fd");
            for path in ["a/link", "a/missing", "a/file/", "a/../..", "missing/a"] {
                let _ = (
                    guest.stat(ROOT, FOLLOW, path),
                    guest.readlink(ROOT, path, 9),
                    guest.call("path_filestat_set_times", &[&ROOT, &FOLLOW, &path, &0, &0, &MTIM]),
                    guest.call("path_link", &[&ROOT, &FOLLOW, &path, &ROOT, &"a/file"]),
                    guest.call("path_rename", &[&ROOT, &"a/missing", &ROOT, &path]),
                    guest.call("path_create_directory", &[&ROOT, &format!("{path}/x/y")]),
                );
            }
            let [a, b, _] = [(); 3].map(|()| guest.open("a/link", 0, READ).unwrap());
            guest.call("fd_renumber", &[&a, &b]).unwrap();
            assert_eq!(count("fd"), before + 2);
            assert_eq!(guest.invoke(ending, &[]).is_err(), ending == "proc_exit");
            drop(guest);
            assert!(
                command
                    .clone()
                    .mount(Mount::dir(folder.path().join("missing"), "/"))
                    .instantiate()
                    .is_err()
            );
            count("fd")
        };
        assert_eq!([run("proc_exit"), run("sched_yield")], [run("proc_exit"); 2]);
    });
}

#[test]
fn a_guest_is_stopped_between_calls_that_make_no_syscall() {
    // The last of a million subscriptions is bad, and no loop or entry has a check for it.
    let poll =
        "(drop (call $poll_oneoff (i32.const 0) (i32.const 0) (i32.const 0x100000) (i32.const 0)))";
    let mut guest = command(&format!(
        r#"(memory (export "memory") 768)
        (func (export "_start") (i32.store (i32.const 50331608) (i32.const 9)) {}
            (i32.store8 (i32.const 0) (i32.const 1)))"#,
        poll.repeat(5000)
    ));
    let mut guest = guest.timeout(Duration::from_millis(50)).instantiate().unwrap();
    let ended = guest.call::<(), ()>("_start", ());
    assert!(matches!(&ended, Err(Error::Ended(status)) if status.timed_out()), "{ended:?}");
    assert_eq!(guest.read(0, 1).unwrap(), [0], "it ran to its end");
}

#[test]
#[expect(unsafe_code, reason = "restores a signal's default action")]
fn the_signals_of_a_guests_writes_spare_the_host_and_the_hosts_own_do_not() {
    let Some(output) = thinwall_tests::rerun_alone() else {
        // SAFETY: this installs no handler.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let (folder, (_, closed)) = (folder(&["file = "]), io::pipe().unwrap());
        let mut command = puppet();
        command.stdout(closed.try_clone().unwrap()).mount(Mount::dir(&folder, "/"));
        let mut guest = Guest::of(&command);
        setrlimit(Resource::Fsize, Rlimit { current: Some(1 << 20), maximum: None }).unwrap();
        let file = guest.open("file", 0, WRITE).unwrap();
        assert_eq!(guest.gather("fd_pwrite", file, &["x"], &[&(1 << 30)]), Err("EFBIG"));
        assert_eq!(guest.write(1, "lost"), Err("EPIPE"));
        drop(folder);
        println!("survived");
        panic!("{:?}", rustix::io::write(&closed, b"fatal"));
    };
    assert!(String::from_utf8_lossy(&output.stdout).contains("survived"), "{output:?}");
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&output.status), Some(libc::SIGPIPE));
}
