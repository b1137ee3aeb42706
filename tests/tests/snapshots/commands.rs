//! An unmodified command, for preview1 and as a component, captured when it first reads its input.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use thinwall::functions::{Item, Set};
use thinwall::layers::Endpoints;
use thinwall::{Command, Error, Host, Isolation, Mount, Program, Runtime, Scratch, Stdio, Tar};

use crate::{STEPS, answer, fails, load};

/// The cache spares each test the compilation of the same instrumented module.
static PROGRAMS: LazyLock<[Program; 2]> = LazyLock::new(|| {
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/snapshots");
    let runtime = Runtime::builder().cache_dir(cache).build().unwrap();
    STEPS.map(|wasm| runtime.load_bytes(wasm).unwrap())
});

fn commands(steps: &[&str]) -> [Command; 2] {
    PROGRAMS.each_ref().map(|program| program.command().args(steps).clone())
}

#[test]
fn each_run_goes_on_from_the_first_read_and_sees_no_other() {
    for mut command in commands(&["count", "fill 3000000", "count"]) {
        let input = "count\nfill 5000000\nsum\nargs\nvars";
        let cold = answer(command.env("A", "b"), input);
        let (reader, writer) = io::pipe().unwrap();
        let snapshot = command.stdout(writer).snapshot().unwrap();
        drop(command);
        let early = io::read_to_string(reader).unwrap();
        assert_eq!(early, "1\n2\n");

        let stored = load(snapshot.to_bytes().unwrap());
        for program in [&snapshot, &snapshot, &stored] {
            assert_eq!(early.clone() + &answer(&mut program.command(), input), cold);
        }
        let mut apart = snapshot.command();
        assert_eq!(answer(apart.linux(Isolation::Process), "count\nsum"), "3\n3000000\n");
        assert_eq!(answer(&mut snapshot.command().snapshot().unwrap().command(), "count"), "3\n");
    }
}

#[test]
fn streams_are_of_any_kind() {
    for command in commands(&["say early"]) {
        let snapshot = command.snapshot().unwrap();
        let [mut input, mut output] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        input.write_all(b"say file").and_then(|()| input.rewind()).unwrap();
        let mut run = snapshot.command();
        assert!(run.stdin(input).stdout(output.try_clone().unwrap()).status().unwrap().success());
        output.rewind().unwrap();
        assert_eq!(io::read_to_string(output).unwrap(), "file\n");

        let mut run = snapshot.command();
        let mut child = run.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(b"say pipe").unwrap();
        assert_eq!(child.wait_with_output().unwrap().stdout, b"pipe\n");
        assert!(snapshot.command().status().unwrap().success());
    }
}

#[test]
fn other_arguments_variables_and_mounts_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    for mut command in commands(&["count"]) {
        let mount = |name| Mount::dir(&dir, name);
        let snapshot = command.env("A", "b").mount(mount("/a")).snapshot().unwrap();
        let run = || snapshot.command().mount(mount("/a")).clone();
        assert_eq!(answer(run().arg("count").env("A", "b"), "count"), "2\n");
        fails(run().arg("sum").status(), r#"the arguments ["count"], and this run has ["sum"]"#);
        fails(run().arg0("other").status(), r#"this run has "other""#);
        fails(run().env("A", "c").status(), r#"one value of the variable "A""#);
        fails(run().env("B", "b").status(), r#"no variable "B""#);
        fails(run().mount(mount("/b")).status(), r#"["/a"], and this run has ["/a", "/b"]"#);
        fails(snapshot.command().linux(Isolation::Process).status(), "this run has []");
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        fails(run().listener(listener).status(), "0 listeners");
    }
}

#[test]
fn entropy_is_fresh_and_random_state_is_shared_only_on_request() {
    for command in commands(&[]) {
        let snapshot = command.snapshot().unwrap();
        assert_ne!(
            answer(&mut snapshot.command(), "hash"),
            answer(&mut snapshot.command(), "hash")
        );
    }
    for mut command in commands(&["hash"]) {
        fails(command.snapshot(), "--share-random-state");
        let snapshot = command.share_random_state().snapshot().unwrap();
        assert_eq!(
            answer(&mut snapshot.command(), "hash"),
            answer(&mut snapshot.command(), "hash")
        );
    }
    let dir = tempfile::tempdir().unwrap();
    for mut command in commands(&["open /dev/urandom", "close"]) {
        fails(command.mount(Mount::dir(&dir, "/a")).snapshot(), "random bytes");
    }
}

#[test]
fn the_monotonic_clock_stands_still_between_the_snapshot_and_a_run() {
    for command in commands(&["start", "sleep 20"]) {
        let began = Instant::now();
        let snapshot = command.snapshot().unwrap();
        let capturing = began.elapsed();
        std::thread::sleep(Duration::from_millis(100));
        let began = Instant::now();
        let elapsed = answer(&mut snapshot.command(), "sleep 10\nelapsed");
        let elapsed = Duration::from_millis(elapsed.trim().parse().unwrap());
        assert!((Duration::from_millis(30)..=capturing + began.elapsed()).contains(&elapsed));
    }
}

#[test]
fn files_that_are_open_for_reading_are_opened_again() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("sub")).unwrap();
    let path = dir.path().join("sub/file");
    let tar = Tar::builder().file("deep/file", "ABCDEF").dir("empty").build().unwrap();
    let steps =
        ["open /a/sub/file", "open /tar/deep/file", "open /dev/zero", "read 2", "list /tar/empty"];
    for mut command in commands(&steps) {
        fs::write(&path, "abcdef").unwrap();
        let mount = |command: &mut Command| {
            command.mount(Mount::dir(&dir, "/a")).mount(Mount::tar(&tar, "/tar")).clone()
        };
        let snapshot = mount(&mut command).snapshot().unwrap();
        let mut run = mount(&mut snapshot.command());
        for _ in 0..2 {
            assert_eq!(answer(&mut run, "read 3\nentries 9"), "cde\nCDE\n\0\0\0\n");
        }
        fs::write(&path, "abc").unwrap();
        fails(run.status(), "`/a/sub/file`, which it has open, has changed");
        fs::remove_file(&path).unwrap();
        fails(run.status(), "cannot open `/a/sub/file` again");
    }
}

#[test]
fn what_cannot_be_captured_is_named() {
    let dir = tempfile::tempdir().unwrap();
    (0..300).for_each(|name| fs::write(dir.path().join(name.to_string()), "").unwrap());
    let cases: [(&[&str], _); 3] = [
        (&["list /a", "entries 1"], "whose entries it has begun to read"),
        (&["create /a/log"], "`/a/log` open for writing"),
        (&["open /a/old", "remove /a/old"], "has been removed"),
    ];
    for (steps, cause) in cases {
        for mut command in commands(steps) {
            File::create(dir.path().join("old")).unwrap();
            fails(command.mount(Mount::dir(&dir, "/a")).snapshot(), cause);
        }
    }
    let [_, mut component] = commands(&["bind 127.0.0.1:0"]);
    fails(component.net("127.0.0.1".parse::<Endpoints>().unwrap()).snapshot(), "a socket open");

    fails(load(thinwall_tests::FAMILY).command().snapshot(), "the Linux interface");
    fails(load(include_bytes!("../../threaded/threaded.wasm")).command().snapshot(), "threads");
}

#[test]
fn a_guest_that_ends_first_is_reported_with_its_output() {
    for command in commands(&["complain sorry", "exit 1"]) {
        let error = command.snapshot().unwrap_err();
        assert!(matches!(error, Error::Snapshot { .. }));
        assert_eq!(error.stderr(), b"sorry\n");
        fails(Err::<(), _>(error), "never read its standard input: it exited with status 1");
    }
    let spinner = load(r#"(module (func (export "_start") (loop br 0)))"#);
    fails(spinner.command().timeout(Duration::from_millis(10)).snapshot(), "timed out");
    fails(load(r#"(module (func (export "_start")))"#).command().snapshot(), "status 0");
}

#[test]
fn early_output_is_passed_on_after_a_refusal_and_is_never_cut() {
    for mut command in commands(&["say early", "hash"]) {
        let (reader, writer) = io::pipe().unwrap();
        fails(command.stdout(writer).snapshot(), "random bytes");
        drop(command);
        assert!(io::read_to_string(reader).unwrap().starts_with("early\n"));
    }
    let [mut command, _] = commands(&["complain ignored"]);
    fails(command.max_output(3).snapshot(), "cannot make a snapshot");
}

#[test]
fn too_much_data_and_too_deep_a_stack_are_refused_before_anything_is_written() {
    let runtime = Runtime::builder().max_module_size(1 << 20).build().unwrap();
    let mut command = runtime.load_bytes(STEPS[0]).unwrap().command();
    fails(command.arg("fill 2000000").snapshot(), "bytes of data, and a module may have 1048576");

    let deep = format!(
        r#"(module
        (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
        (memory (export "memory") 1) (data (i32.const 4) "\01")
        (func $down (param i32) {} (if (local.get 0)
            (then (call $down (i32.sub (local.get 0) (i32.const 1))))
            (else (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8))))))
        (func (export "_start") (call $down (i32.const 2000))))"#,
        "nop ".repeat(1000)
    );
    fails(runtime.load_bytes(deep).unwrap().command().snapshot(), "so deep in calls");
}

#[test]
fn a_snapshot_serves_as_a_function() {
    let stdin = |input: &str| Set::new("stdio", [Item::new("stdin", input)]);
    let scratch = Scratch::new(1 << 20, 10).unwrap();
    for mut command in commands(&["count"]) {
        let snapshot = command.snapshot().unwrap();
        let outputs = snapshot.command().function(["stdio"]).unwrap().invoke(&[stdin("count")]);
        assert_eq!(outputs.unwrap()[0].items()[0].data(), b"2\n");
        let function = snapshot.command().function(["copy"]).unwrap();
        fails(function.invoke(&[]), "/in and /out as its last mounts");

        command.mount(Mount::scratch(&scratch, "/in")).mount(Mount::scratch(&scratch, "/out"));
        let function = command.snapshot().unwrap().command().function(["copy"]).unwrap();
        let inputs = [stdin("copy /in/set/item"), Set::new("set", [Item::new("item", "data")])];
        assert_eq!(function.invoke(&inputs).unwrap()[0].items()[0].data(), b"data");
    }
}

/// It reads in the third round of a loop, beneath an operand, in a call through its table, and after
/// a start function. Its last note is 4321.
const DEEP: &str = r#"(module
    (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
    (import "env" "note" (func $note (param i32)))
    (memory (export "memory") 1) (data (i32.const 0) "\10\00\00\00\01")
    (table funcref (elem $digit)) (tag $done (param i32))
    (func $start (call $note (i32.const 0))) (start $start)
    (func $digit (param $round i32) (result i32) (local $wide v128)
        (local.set $wide (i32x4.splat (local.get $round)))
        (if (i32.eq (local.get $round) (i32.const 2))
            (then (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))))
        (call $note (local.get $round))
        (i32x4.extract_lane 3 (local.get $wide)))
    (func (export "_start") (local $round i32)
        (local.set $round (i32.const 4))
        (call $note (block (result i32) (try_table (result i32) (catch $done 0)
            (i32.const 0)
            (loop (param i32) (result i32)
                (i32.mul (i32.const 10))
                (i32.add (call_indirect (param i32) (result i32) (local.get $round) (i32.const 0)))
                (br_if 0 (local.tee $round (i32.sub (local.get $round) (i32.const 1)))))
            (throw $done))))))"#;

#[test]
fn a_stack_resumes_under_every_strategy() {
    let note = |host: &mut Host<'_, Vec<u32>>, value: u32| {
        host.state().push(value);
        Ok(())
    };
    for &bounds in thinwall_tests::strategies() {
        let program = Runtime::builder().bounds(bounds).build().unwrap().load_bytes(DEEP).unwrap();
        let mut command = program.command();
        let (snapshot, early) =
            command.host_fn("env", "note", note).snapshot_with(vec![9_u32]).unwrap();
        assert_eq!(early, [9, 0, 4, 3]);
        let mut run = snapshot.command();
        let (status, late) = run.host_fn("env", "note", note).status_with(vec![9_u32]).unwrap();
        assert!(status.success(), "{status:#}");
        assert_eq!(late, [9, 2, 1, 4321]);
    }
}
