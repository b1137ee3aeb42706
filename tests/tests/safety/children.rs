//! No process of a guest outlives it. Each holds a pipe, whose end shows that all have gone.
#![expect(unsafe_code, reason = "makes a terminal")]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, WaitOptions};
use thinwall::{Child, Command, Isolation, Stdio};
use thinwall_tests::{FAMILY, unprivileged};

use crate::guests::{Kind, PATIENCE, RUNTIME};

fn in_own_process(module: &str) -> Command {
    let mut command = RUNTIME.load_bytes(module).unwrap().command();
    command.linux(Isolation::Process).timeout(PATIENCE);
    command
}

/// A guest that executes `/bin/sh -c script`.
fn shell(script: &str) -> Command {
    in_own_process(&thinwall_tests::shell(script))
}

fn ends_with_its_children(timeout: Duration, end: impl FnOnce(Child)) {
    ends_with_its_children_on(Stdio::piped(), timeout, end);
}

/// Runs until both children have reported, and checks that `end` takes them along.
fn ends_with_its_children_on(input: Stdio, timeout: Duration, end: impl FnOnce(Child)) {
    let mut command = in_own_process(FAMILY);
    let (reader, writer) = io::pipe().unwrap();
    let child = command.timeout(timeout).stdin(input).stdout(writer).spawn().unwrap();
    drop(command);
    let mut reader = BufReader::new(reader);
    let mut reports: Vec<_> = reader.by_ref().lines().take(2).map(Result::unwrap).collect();
    reports.sort();
    assert_eq!(reports, ["native", "wasm"]);

    end(child);
    let mut pipe = [PollFd::new(reader.get_ref(), PollFlags::empty())];
    assert_eq!(poll(&mut pipe, Some(&(PATIENCE / 3).try_into().unwrap())), Ok(1), "a child lives");
}

#[test]
fn a_timeout_a_kill_a_drop_and_an_exit_each_end_the_children() {
    unprivileged(|_| {
        ends_with_its_children(Duration::from_secs(2), |mut child| {
            let _keep_open = child.stdin.take();
            assert!(child.wait().unwrap().timed_out());
        });
        ends_with_its_children(PATIENCE, |mut child| {
            child.kill();
            assert_eq!(child.wait().unwrap().signal(), Some(9));
        });
        ends_with_its_children(PATIENCE, drop);
        ends_with_its_children(PATIENCE, |mut child| assert!(child.wait().unwrap().success()));
    });
}

#[test]
fn a_guest_that_has_ended_is_not_timed_out_by_a_late_wait() {
    const TIMEOUT: Duration = Duration::from_millis(500);
    let mut command = Kind::PROCESS.command("", "(call $sleep)");
    let mut child = command.timeout(TIMEOUT).spawn().unwrap();
    child.signal(libc::SIGTERM).unwrap();
    std::thread::sleep(TIMEOUT * 2);
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
}

#[test]
fn children_end_with_a_guest_that_shares_the_foreground_of_a_terminal() {
    unprivileged(|_| {
        // The master stays open, since a hang-up would end this process.
        let (mut master, mut slave) = (0, 0);
        // SAFETY: Linux writes the two numbers, of which nothing else owns the second.
        let terminal = unsafe {
            let opened =
                libc::openpty(&mut master, &mut slave, ptr::null_mut(), ptr::null(), ptr::null());
            assert_eq!(opened, 0);
            OwnedFd::from_raw_fd(slave)
        };
        rustix::process::ioctl_tiocsctty(&terminal).unwrap();
        ends_with_its_children_on(terminal.into(), PATIENCE, |mut child| {
            let id = Pid::from_raw(child.id().unwrap().cast_signed());
            assert_eq!(rustix::process::getpgid(id), Ok(rustix::process::getpgrp()));
            child.kill();
            assert_eq!(child.wait().unwrap().signal(), Some(9));
        });
    });
}

#[test]
fn a_guest_frees_no_child_by_killing_its_group_or_stopping_its_parent() {
    unprivileged(|_| {
        for ending in ["kill -KILL 0", "kill -STOP $PPID"] {
            let (reader, writer) = io::pipe().unwrap();
            let daemon = "setsid sh -c 'echo; exec sleep 60 >&2' & true";
            let script = format!("({daemon}) | read started; {ending}");
            shell(&script).stderr(writer).status().unwrap();
            let mut pipe = [PollFd::new(&reader, PollFlags::empty())];
            assert_eq!(poll(&mut pipe, Some(&Default::default())), Ok(1), "after {ending}");
        }
    });
}

#[test]
fn a_daemon_lives_until_its_guest_is_waited_for_which_adds_no_wall_time() {
    unprivileged(|_| {
        let begun = Instant::now();
        let mut command = shell("exec 3<&0; (read line <&3; echo $line) &");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stat = format!("/proc/{}/stat", child.id().unwrap());
        while !std::fs::read_to_string(&stat).unwrap().contains(") Z ") {
            std::thread::yield_now();
        }
        child.stdin.as_mut().unwrap().write_all(b"alive\n").unwrap();
        assert_eq!(io::read_to_string(child.stdout.take().unwrap()).unwrap(), "alive\n");

        const PAUSE: Duration = Duration::from_secs(1);
        let until_end = begun.elapsed();
        std::thread::sleep(PAUSE);
        assert!(child.wait().unwrap().usage().wall_time() < until_end + PAUSE / 2);
    });
}

#[test]
fn a_signal_for_the_guests_parent_reaches_the_host() {
    static ARRIVED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note(_: i32) {
        ARRIVED.store(true, Ordering::SeqCst);
    }
    unprivileged(|_| {
        // SAFETY: the handler only stores a flag.
        unsafe { libc::signal(libc::SIGUSR1, note as *const () as usize) };
        let mut child = shell("kill -USR1 $PPID; sleep 60").spawn().unwrap();
        while !ARRIVED.load(Ordering::SeqCst) {
            assert!(child.try_wait().unwrap().is_none(), "the signal was lost");
            std::thread::yield_now();
        }
    });
}

#[test]
fn the_status_arrives_although_the_host_reaps_its_children() {
    unprivileged(|_| {
        let mut child = shell("sleep 60").spawn().unwrap();
        child.kill();
        rustix::process::wait(WaitOptions::empty()).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(9));

        // SAFETY: this installs no handler.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
        let output = shell("echo text; exit 7").output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"text\n"[..]));
    });
}
