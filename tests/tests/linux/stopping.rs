//! Timeouts and kills, for each way in which a guest can be stuck.

use std::io::{IoSlice, Write};
use std::mem::MaybeUninit;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{fs, thread};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use thinwall::{Command, Isolation, Runtime, Stdio};
use thinwall_tests::{alone, command};

/// A guest with this body for its `_start`. Address 16 holds the name `fifo`,
/// address 32 a long time, and address 48 a full signal mask.
fn module(body: &str, rest: &str) -> String {
    let import = |name| {
        format!(
            r#"(import "wali" "SYS_{name}" (func ${name} (param i32 i32 i32 i32 i32) (result i64)))"#
        )
    };
    let names = ["read", "open", "close", "nanosleep", "ppoll", "futex", "rt_sigprocmask"];
    format!(
        r#"(module {} (memory (export "memory") 1 1 shared)
            (data (i32.const 16) "fifo") (data (i32.const 32) "\00\00\01")
            (data (i32.const 48) "\ff\ff\ff\ff\ff\ff\ff\ff")
            (func $main (export "_start") {body}) {rest})"#,
        names.map(import).concat()
    )
}

fn call(name: &str, args: [i32; 5]) -> String {
    format!("(drop (call ${name} {}))", args.map(|arg| format!("(i32.const {arg})")).concat())
}

/// Each guest must be stopped where it is: one that gets further traps.
fn stuck_guests(folder: &std::path::Path) -> Vec<(&'static str, Command)> {
    let _ = rustix::fs::mkfifoat(rustix::fs::CWD, folder.join("fifo"), rustix::fs::Mode::RWXU);
    let read = call("read", [0, 64, 1, 0, 0]);
    let branching = "(func $tree (param i32) (if (local.get 0) (then
        (call $tree (i32.sub (local.get 0) (i32.const 1)))
        (call $tree (i32.sub (local.get 0) (i32.const 1))))))";
    let filling = format!(
        "(memory $big 16) (func $fill (param i32)
            (if (local.get 0) (then (call $fill (i32.sub (local.get 0) (i32.const 1))))) {})",
        "(memory.fill $big (i32.const 0) (i32.const 1) (i32.const 0x100000))".repeat(50)
    );
    let guests = [
        ("a loop", "(loop br 0)".into(), ""),
        ("tail calls", "return_call $main".into(), ""),
        ("recursion", "(call $tree (i32.const 100))".into(), branching),
        ("bulk operations", "(call $fill (i32.const 20000))".into(), &*filling),
        ("a start function", String::new(), "(func $spin (loop br 0)) (start $spin)"),
        ("a read", read.clone(), ""),
        ("a read with signals blocked", call("rt_sigprocmask", [2, 48, 0, 8, 0]) + &read, ""),
        ("a sleep", call("nanosleep", [32, 0, 0, 0, 0]), ""),
        ("a poll with signals blocked", call("ppoll", [0, 0, 0, 48, 8]), ""),
        ("opening a FIFO", call("open", [16, 0, 0, 0, 0]), ""),
        ("a futex", call("futex", [64, 0, 0, 0, 0]), ""),
        (
            "a wait",
            "(drop (memory.atomic.wait32 (i32.const 64) (i32.const 0) (i64.const -1)))".into(),
            "",
        ),
        (
            "a wide wait",
            "(drop (memory.atomic.wait64 (i32.const 64) (i64.const 0) (i64.const -1)))".into(),
            "",
        ),
    ];
    let prepare = |(name, body, rest): (_, String, _)| {
        let mut command = command(module(&(body + " unreachable"), rest));
        command.current_dir(folder).stdin(Stdio::piped());
        (name, command)
    };
    guests.into_iter().map(prepare).collect()
}

#[test]
fn a_timeout_stops_a_guest_wherever_it_is() {
    let folder = tempfile::tempdir().unwrap();
    for (name, mut command) in stuck_guests(folder.path()) {
        let mut child = command.timeout(Duration::from_millis(30)).spawn().unwrap();
        let _keep_open = child.stdin.take();
        let status = child.wait().unwrap();
        assert!(status.timed_out(), "{name}: {status}");
    }
}

#[test]
fn a_kill_is_never_lost_and_leaves_nothing_behind() {
    alone(|| {
        let folder = tempfile::tempdir().unwrap();
        let guests = stuck_guests(folder.path());
        let round = |kills: u64| {
            for (name, command) in &guests {
                // The delays straddle the moment at which the guest blocks.
                for delay in (0..kills).map(|n| Duration::from_micros(n * 3)) {
                    let mut child = command.spawn().unwrap();
                    let (_keep_open, start) = (child.stdin.take(), std::time::Instant::now());
                    while start.elapsed() < delay {}
                    child.kill();
                    let status = child.wait().unwrap();
                    assert_eq!(status.signal(), Some(9), "{name}: {status}");
                }
            }
            // Linux lists a thread for a moment after it has been joined.
            thread::sleep(Duration::from_millis(100));
            let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
            (
                ["fd", "task"]
                    .map(|list| fs::read_dir(format!("/proc/self/{list}")).unwrap().count()),
                mappings,
            )
        };
        // This starts the thread that keeps time.
        assert!(guests[0].1.clone().timeout(Duration::ZERO).status().unwrap().timed_out());
        let (before, after) = (round(2), round(150));
        assert_eq!(after.0, before.0);
        // The host's allocator may have mapped a little more.
        assert!(after.1 < before.1 + 20, "{before:?}, then {after:?}");
    });
}

#[test]
fn a_handle_kills_from_another_thread_and_does_nothing_afterwards() {
    let mut child = command(module("(loop br 0)", "")).spawn().unwrap();
    assert!(child.try_wait().unwrap().is_none());
    let handle = child.kill_handle();
    thread::spawn(move || handle.kill());
    assert_eq!(child.wait().unwrap().signal(), Some(9));

    let mut child = command(module("", "")).timeout(Duration::MAX).spawn().unwrap();
    assert!(child.wait().unwrap().success());
    child.kill();
    assert!(child.try_wait().unwrap().unwrap().success());
}

#[test]
fn dropping_a_child_kills_it() {
    let mut child = command(module("(loop br 0)", "")).stdout(Stdio::piped()).spawn().unwrap();
    let stdout = child.stdout.take().unwrap();
    drop(child);
    assert_eq!(std::io::read_to_string(stdout).unwrap(), "");
}

#[test]
fn an_early_deadline_overtakes_a_late_one() {
    let mut spinning = command(module(&call("nanosleep", [32, 0, 0, 0, 0]), ""));
    let mut late = spinning.timeout(Duration::from_secs(3600)).spawn().unwrap();
    assert!(spinning.timeout(Duration::from_millis(10)).status().unwrap().timed_out());
    assert!(late.try_wait().unwrap().is_none());
}

#[test]
fn without_checks_a_guest_is_still_stopped_in_a_syscall() {
    let runtime = Runtime::builder().interruptible(false).build().unwrap();
    let program = runtime.load_bytes(module(&format!("(loop {} br 0)", call("read", [0; 5])), ""));
    let mut command = program.unwrap().command();
    assert!(
        command
            .linux(Isolation::Thread)
            .timeout(Duration::from_millis(10))
            .status()
            .unwrap()
            .timed_out()
    );
}

/// A socket whose close waits for twelve days, and the listener that keeps it so.
/// Use it alone: a child that another test starts could be left with the last copy.
fn lingering_socket() -> (OwnedFd, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    stream.set_nonblocking(true).unwrap();
    while stream.write(&[0; 1 << 16]).is_ok() {}
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::from_secs(1 << 20))).unwrap();
    (stream.into(), listener)
}

/// A Unix socket whose queue holds the only reference to `fd`.
fn holding(fd: OwnedFd) -> OwnedFd {
    let (sender, receiver) = UnixStream::pair().unwrap();
    let (mut space, fds) = ([MaybeUninit::uninit(); 64], [fd.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&fds)));
    sendmsg(sender, &[IoSlice::new(b"x")], &mut control, SendFlags::empty()).unwrap();
    receiver.into()
}

#[test]
fn a_socket_that_lingers_in_flight_does_not_outlast_a_kill() {
    alone(|| {
        let [(first, _a), (second, _b)] = [(); 2].map(|()| lingering_socket());
        let mut command = command(module("(loop br 0)", ""));
        let mut child = command.stdin(holding(first)).stdout(holding(second)).spawn().unwrap();
        drop(command);
        thread::sleep(Duration::from_millis(50));
        child.kill();
        assert_eq!(child.wait().unwrap().signal(), Some(9));
    });
}

#[test]
fn a_socket_that_lingers_in_flight_does_not_hold_up_an_exit() {
    alone(|| {
        let (stream, _listener) = lingering_socket();
        let mut command = command(module(&call("read", [0, 64, 1, 0, 0]), ""));
        let mut child = command.stdin(Stdio::piped()).stdout(holding(stream)).spawn().unwrap();
        drop(command);
        assert!(child.wait().unwrap().success());
    });
}

#[test]
fn a_lingering_socket_holds_up_neither_a_timeout_nor_an_exit() {
    alone(|| {
        for (body, times_out) in [(call("close", [1, 0, 0, 0, 0]), true), (String::new(), false)] {
            let (stream, _listener) = lingering_socket();
            // The guest waits for the end of its input, by when it has the only descriptor.
            let mut command = command(module(&(call("read", [0, 64, 1, 0, 0]) + &body), ""));
            command.stdin(Stdio::piped()).stdout(stream);
            let mut child = command
                .timeout(Duration::from_millis(if times_out { 300 } else { 1 << 30 }))
                .spawn()
                .unwrap();
            drop(command);
            assert_eq!(child.wait().unwrap().timed_out(), times_out);
        }
    });
}
