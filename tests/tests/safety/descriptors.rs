//! Guests share the process's descriptors. Runs wait for theirs, and the host keeps its reserve.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{iter, thread};

use tempfile::TempDir;
use thinwall::functions::{Dispatcher, Item, Set};
use thinwall::{Child, Command, Error, Host, Instance, Limit, Mount, Stdio, Tar};
use thinwall_tests::{Role, alone, limit_descriptors, overload};
use tokio::task::JoinSet;

use crate::guests::{CAT, Kind, PATIENCE};

/// `$open` opens the file in the first mount that has this digit as its name, and returns the
/// descriptor or -1. `$hoard` opens files until that fails, and returns how many.
/// `$honest` opens eight, and after a while prints them all.
const FILES: &str = r#"(import "wasi_snapshot_preview1" "path_open"
        (func $path_open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
    (memory (export "memory") 1)
    (func $open (param i32) (result i32)
        (i32.store8 (i32.const 200) (i32.add (local.get 0) (i32.const 48)))
        (if (result i32) (call $path_open (i32.const 3) (i32.const 0) (i32.const 200) (i32.const 1)
                (i32.const 0) (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 204))
            (then (i32.const -1)) (else (i32.load (i32.const 204)))))
    (func $nap (param $millis i64)
        (i64.store (i32.const 88) (i64.mul (local.get $millis) (i64.const 1_000_000)))
        (drop (call $poll (i32.const 64) (i32.const 128) (i32.const 1) (i32.const 16))))
    (func $hoard (export "hoard") (result i32) (local $n i32)
        (loop (if (i32.ge_s (call $open (i32.const 0)) (i32.const 0))
            (then (local.set $n (i32.add (local.get $n) (i32.const 1))) (br 1))))
        (local.get $n))
    (func $honest (local $n i32) (local $last i32)
        (loop (if (i32.lt_s (local.tee $last (call $open (local.get $n))) (i32.const 0)) (then unreachable))
            (br_if 0 (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 8))))
        (call $nap (i64.const 20))
        (loop (drop (call $fd_read (i32.sub (i32.add (local.get $last) (i32.const 1)) (local.get $n))
                (call $iovec (i32.const 256) (i32.const 1))))
            (drop (call $write (i32.const 256) (i32.const 1)))
            (br_if 0 (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))"#;

const CALLBACK: &str = r#"(import "host" "call" (func $callback))"#;

/// Opens as many descriptors as it can, and prints how many.
const LINUX_HOARDER: [&str; 2] = [
    r#"(import "wali" "SYS_dup" (func $dup (param i32) (result i32)))"#,
    "(loop (if (i32.ge_s (call $dup (i32.const 0)) (i32.const 0))
        (then (i32.store (i32.const 256) (i32.add (i32.load (i32.const 256)) (i32.const 1))) (br 1))))
    (drop (call $write (i32.const 256) (i32.const 4)))",
];

/// Runs a test in a process with 1,024 descriptors, and gives it a folder with the files `0` to `7`.
fn short_of_descriptors(test: impl FnOnce(&TempDir)) {
    alone(|| {
        limit_descriptors(1024);
        let folder = tempfile::tempdir().unwrap();
        (0..8).for_each(|n| fs::write(folder.path().join(n.to_string()), n.to_string()).unwrap());
        test(&folder);
    });
}

fn with_files(folder: &TempDir, imports: &str, main: &str) -> Command {
    Kind::Wasi.command(&format!("{imports} {FILES}"), main).mount(Mount::dir(folder, "/")).clone()
}

fn hoard(instance: &mut Instance) -> u32 {
    instance.call("hoard", ()).unwrap()
}

/// How many more files the host can open.
fn room_of_host() -> usize {
    iter::from_fn(|| File::open("/dev/null").ok()).collect::<Vec<_>>().len()
}

fn on_tokio<R>(test: impl Future<Output = R>) -> R {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test)
}

fn assert_names_ulimit(error: &Error) {
    assert!(matches!(error, Error::Descriptors { .. }), "{error:?}");
    assert!(
        error.to_string().contains("1024 descriptors are in use; raise `ulimit -n`"),
        "{error}"
    );
}

#[test]
fn a_guest_gets_a_small_share_unless_it_is_given_more() {
    short_of_descriptors(|folder| {
        let mut wasi = with_files(folder, "", "");
        let mut instance = wasi.instantiate().unwrap();
        assert_eq!(hoard(&mut instance), 32);
        assert!(instance.usage().limits_hit().eq([Limit::Descriptors]));

        instance = wasi.max_descriptors(u32::MAX).instantiate().unwrap();
        assert!(hoard(&mut instance) > 870 && room_of_host() >= 128);
        assert!(instance.usage().hit(Limit::HostDescriptors));
        drop(instance);

        let mut linux = Kind::THREAD.command(LINUX_HOARDER[0], LINUX_HOARDER[1]);
        let count =
            |it: &Command| u32::from_le_bytes(it.output().unwrap().stdout.try_into().unwrap());
        assert!((32..40).contains(&count(&linux)));
        let import = r#"(import "wali" "SYS_getrlimit" (func $getrlimit (param i32 i32)))"#;
        let main = "(call $getrlimit (i32.const 7) (i32.const 256)) (drop (call $write (i32.const 256) (i32.const 4)))";
        assert_eq!(count(&Kind::THREAD.command(import, main)), 3 + count(&linux));
        assert!((870..896).contains(&count(linux.max_descriptors(u32::MAX))));
        let status = linux.status().unwrap().to_string();
        assert!(status.ends_with("on descriptors, and on the host's `ulimit -n`)"), "{status}");
    });
}

#[test]
fn dup2_replaces_a_descriptor_in_a_full_table() {
    short_of_descriptors(|_| {
        let dup2 = r#"(import "wali" "SYS_dup2" (func $dup2 (param i32 i32) (result i32)))"#;
        let main = "(loop (br_if 0 (i32.ge_s (call $dup (i32.const 0)) (i32.const 0))))
            (if (i32.ne (call $dup2 (i32.const 0) (i32.const 5)) (i32.const 5)) (then unreachable))
            (if (i32.ne (call $dup2 (i32.const 5) (i32.const 6)) (i32.const 6)) (then unreachable))";
        let mut linux = Kind::THREAD.command(&[dup2, LINUX_HOARDER[0]].concat(), main);
        assert!(linux.status().unwrap().success());
        assert!(linux.max_descriptors(u32::MAX).status().unwrap().success());
        assert!(linux.linux(thinwall::Isolation::Process).status().unwrap().success());
    });
}

#[test]
fn however_many_guests_hoard_the_host_keeps_its_reserve() {
    short_of_descriptors(|folder| {
        let tar = Tar::builder().file("0", "").build().unwrap();
        let mut from_tar = Kind::Wasi.command(FILES, "");
        from_tar.mount(Mount::tar(&tar, "/"));
        for (command, held_by_host) in [(with_files(folder, "", ""), 300), (from_tar, 0)] {
            let _own: Vec<_> = (0..held_by_host).map(|_| File::open(folder).unwrap()).collect();
            let mut all: Vec<_> = (0..140).map(|_| command.instantiate().unwrap()).collect();
            assert!(all.iter_mut().map(hoard).sum::<u32>() > 300);
            assert!(room_of_host() >= 128, "{}", room_of_host());

            // Instances end only when the host drops them, so there is nothing to wait for.
            assert_names_ulimit(&command.status().unwrap_err());
            assert_names_ulimit(&command.spawn().unwrap_err());
            assert_names_ulimit(&on_tokio(command.instantiate_async()).unwrap_err());
            assert_names_ulimit(&Kind::PROCESS.command("", "").status().unwrap_err());
            assert!(Kind::Wasi.command("", "").status().unwrap().success());
            all.truncate(1);
            assert!(command.status().unwrap().success());
        }
    });
}

#[test]
fn a_guest_without_a_limit_cannot_take_what_is_promised_to_a_run() {
    short_of_descriptors(|folder| {
        let mut honest = with_files(folder, "", &format!("{CAT} (call $honest)"));
        let child = honest.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut greedy =
            with_files(folder, "", "").max_descriptors(u32::MAX).instantiate().unwrap();
        assert!(hoard(&mut greedy) > 800);
        assert_eq!(child.wait_with_output().unwrap().stdout, b"01234567");
    });
}

#[test]
fn every_honest_request_gets_its_answer_beside_hostile_guests() {
    alone(|| {
        let [honest, spin, allocate, hoard] = [
            &format!("(local $len i32) (call $honest) {}", CAT.replace("(local $len i32)", "")),
            "(loop (br 0))",
            "(loop (br_if 0 (i32.ge_s (memory.grow (i32.const 16)) (i32.const 0))))",
            "(drop (call $hoard)) (call $nap (i64.const 100))",
        ]
        .map(|main| Kind::Wasi.command(FILES, main));
        let figures = overload(|role| match role {
            Role::Honest(_) => honest.clone(),
            Role::Spin => spin.clone(),
            Role::Allocate => allocate.clone(),
            Role::Hoard => hoard.clone(),
        });
        assert_eq!(
            (figures.right, figures.contained, figures.failures.len()),
            (250, 100, 0),
            "{figures}"
        );
    });
}

#[test]
fn blocking_runs_of_every_kind_wait_their_turn() {
    short_of_descriptors(|folder| {
        let wasi = with_files(folder, "", "(call $honest)");
        let linux = [Kind::THREAD, Kind::PROCESS]
            .map(|kind| kind.command("", CAT).stdin(Stdio::bytes("01234567")).clone());
        let together = Barrier::new(200);
        thread::scope(|scope| {
            for command in [&wasi, &wasi, &linux[0], &wasi, &linux[1]].into_iter().cycle().take(200)
            {
                scope.spawn(|| {
                    together.wait();
                    assert_eq!(command.output().unwrap().stdout, b"01234567");
                });
            }
        });
    });
}

#[test]
fn the_calls_of_instances_wait_their_turn() {
    short_of_descriptors(|folder| {
        let close = r#"(import "wasi_snapshot_preview1" "fd_close" (func $close (param i32) (result i32)))"#;
        let closes: String =
            (4..12).map(|fd| format!("(drop (call $close (i32.const {fd})))")).collect();
        let command = with_files(folder, close, &format!("(call $honest) {closes}"));
        let instances: Vec<_> = (0..250).map(|_| command.instantiate().unwrap()).collect();
        let calls = |mut instance: Instance| async move {
            for _ in 0..2 {
                instance.call_async::<(), ()>("_start", ()).await.unwrap();
                assert_eq!(instance.take_stdout(), b"01234567");
            }
        };
        on_tokio(async {
            instances.into_iter().map(calls).collect::<JoinSet<_>>().join_all().await
        });
    });
}

#[test]
fn functions_wait_their_turn() {
    short_of_descriptors(|_| {
        let main = "(call $nap (i64.const 50))
            (drop (call $write (i32.const 256) (call $read (i32.const 256) (i32.const 9))))";
        let command = Kind::Wasi.command(FILES, main);
        let dispatcher = Dispatcher::builder().workers(250).build().unwrap();
        dispatcher.register("echo", move || command.function(["stdio"]));
        on_tokio(async {
            let calls = (0..250).map(|n| {
                let input = Set::new("stdio", [Item::new("stdin", n.to_string())]);
                tokio::spawn(dispatcher.invoke("echo", [input], PATIENCE))
            });
            for (n, call) in calls.collect::<Vec<_>>().into_iter().enumerate() {
                assert_eq!(
                    call.await.unwrap().unwrap()[0].items()[0].data(),
                    n.to_string().as_bytes()
                );
            }
        });
    });
}

#[test]
fn one_thread_can_spawn_many_children_before_it_waits_for_any() {
    short_of_descriptors(|folder| {
        let mut command = with_files(folder, "", "(call $honest)");
        let children: Vec<_> =
            (0..200).map(|_| command.stdout(Stdio::piped()).spawn().unwrap()).collect();
        for child in children {
            assert_eq!(child.wait_with_output().unwrap().stdout, b"01234567");
        }

        // None of these ends before the last has started.
        let mut command = Kind::THREAD.command("", CAT);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut children: Vec<Child> = (0..30).map(|_| command.spawn().unwrap()).collect();
        for child in children.iter_mut().rev() {
            child.stdin.as_mut().unwrap().write_all(b"x").unwrap();
            child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        }
    });
}

#[test]
fn children_that_may_never_end_are_not_waited_for_for_ever() {
    short_of_descriptors(|folder| {
        let main =
            "(drop (call $hoard)) (drop (call $write (i32.const 0) (i32.const 1))) (call $sleep)";
        let program = crate::guests::RUNTIME.load_bytes(Kind::Wasi.module(FILES, main)).unwrap();
        let mut command = program.command();
        command.mount(Mount::dir(folder, "/")).stdout(Stdio::piped());
        let mut greedy = command.clone().max_descriptors(u32::MAX).spawn().unwrap();
        greedy.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        assert_names_ulimit(&command.spawn().unwrap_err());
    });
}

#[test]
fn runs_that_wait_for_a_later_one_to_write_a_file_do_not_keep_it_from_starting() {
    short_of_descriptors(|folder| {
        let imports = r#"(import "wasi_snapshot_preview1" "path_filestat_get"
            (func $stat (param i32 i32 i32 i32 i32) (result i32)))"#;
        let main = "(i32.store8 (i32.const 600) (i32.const 120))
            (loop (br_if 0 (call $stat (i32.const 3) (i32.const 0) (i32.const 600) (i32.const 1) (i32.const 640))))";
        // Without a timeout.
        let program = crate::guests::RUNTIME.load_bytes(Kind::Wasi.module(imports, main)).unwrap();
        let waiting = program.command().mount(Mount::dir(folder, "/")).clone();
        let last = with_files(folder, "", "");
        thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| assert!(waiting.status().unwrap().success()));
            }
            thread::sleep(Duration::from_millis(500));
            let status = last.status();
            fs::write(folder.path().join("x"), "").unwrap();
            assert!(status.unwrap().success());
        });
    });
}

#[test]
fn a_host_function_can_run_a_guest_while_others_wait() {
    short_of_descriptors(|folder| {
        let inner = with_files(folder, "", "(call $honest)");
        let outer = with_files(folder, CALLBACK, "(drop (call $hoard)) (call $callback)");
        let (mut blocking, mut awaiting, again) = (outer.clone(), outer, inner.clone());
        blocking.host_fn("host", "call", move |_: &mut Host<'_>| {
            assert_eq!(inner.output()?.stdout, b"01234567");
            Ok(())
        });
        awaiting.host_fn_async("host", "call", async move |_: &mut Host<'_>| {
            assert_eq!(again.output_async().await?.stdout, b"01234567");
            Ok(())
        });
        on_tokio(async {
            let runs = [&blocking, &awaiting].into_iter().cycle().take(100);
            for status in runs.map(Command::status_async).collect::<JoinSet<_>>().join_all().await {
                assert!(status.as_ref().unwrap().success(), "{status:?}");
            }
        });
    });
}

#[test]
fn the_wait_is_not_timed_and_can_be_cancelled() {
    const TIMEOUT: Duration = Duration::from_secs(1);
    short_of_descriptors(|folder| {
        // The first instance loses its turn to the others.
        let mut instance = with_files(folder, "", "").instantiate().unwrap();
        let others = with_files(folder, "", "");
        drop((0..20).map(|_| others.instantiate().unwrap()).collect::<Vec<_>>());
        let main =
            "(drop (call $hoard)) (drop (call $write (i32.const 0) (i32.const 1))) (call $sleep)";
        let mut greedy = with_files(folder, "", main);
        let mut greedy = greedy.max_descriptors(u32::MAX).stdout(Stdio::piped()).spawn().unwrap();
        greedy.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

        // The worker has a copy of the command, and so of this, until it has left the queue.
        let (witness, mut cancelled) = (Arc::new(()), with_files(folder, "", ""));
        let copy = Arc::clone(&witness);
        cancelled.host_fn("host", "call", move |_: &mut Host<'_>| {
            Ok(u32::from(Arc::strong_count(&copy) > 0))
        });
        let mut patient = with_files(folder, "", "");
        on_tokio(async {
            let first = tokio::spawn(patient.timeout(TIMEOUT).status_async());
            tokio::time::sleep(TIMEOUT / 2).await;
            tokio::time::timeout(TIMEOUT, cancelled.status_async()).await.unwrap_err();
            drop(cancelled);
            assert!(crate::guests::eventually(|| Arc::strong_count(&witness) == 1));

            let kill = instance.kill_handle();
            thread::spawn(move || {
                thread::sleep(TIMEOUT / 5);
                kill.kill();
            });
            let error = instance.call::<(), ()>("_start", ()).unwrap_err();
            assert!(matches!(error, Error::Ended(it) if it.signal() == Some(libc::SIGKILL)));

            assert!(!first.is_finished());
            greedy.kill();
            assert!(first.await.unwrap().unwrap().success());
        });
    });
}
