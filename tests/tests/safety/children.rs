//! No process of a guest outlives it. Each holds a pipe, whose end shows that all have gone.

use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use thinwall::{Child, Command};
use thinwall_tests::{FAMILY, unprivileged};

use crate::guests::{Kind, PATIENCE, RUNTIME};

/// Runs until both children have reported, and checks that `end` takes them along.
fn ends_with_its_children(timeout: Duration, end: impl FnOnce(Child)) {
    let mut command: Command = RUNTIME.load_bytes(FAMILY).unwrap().command();
    let (reader, writer) = io::pipe().unwrap();
    command.linux(thinwall::Isolation::Process).timeout(timeout);
    let child = command.stdin(thinwall::Stdio::piped()).stdout(writer).spawn().unwrap();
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
    let mut command = crate::guests::Kind::PROCESS.command("", "(call $sleep)");
    let mut child = command.timeout(TIMEOUT).spawn().unwrap();
    child.signal(libc::SIGTERM).unwrap();
    std::thread::sleep(TIMEOUT * 2);
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
}

#[test]
fn a_status_that_the_host_has_taken_is_an_error_and_not_a_trap() {
    unprivileged(|_| {
        let mut child = Kind::PROCESS.command("", "").spawn().unwrap();
        let id = rustix::process::Pid::from_raw(child.id().unwrap().cast_signed());
        rustix::process::waitpid(id, rustix::process::WaitOptions::empty()).unwrap();
        for _ in 0..2 {
            assert!(matches!(child.wait(), Err(thinwall::Error::Wait { .. })));
        }
    });
}
