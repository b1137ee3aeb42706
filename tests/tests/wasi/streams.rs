//! The standard streams.

use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_getfl};
use thinwall::Stdio;
use thinwall_tests::alone;

use crate::guest::{Guest, puppet};
use crate::preview1::Subscription::*;
use crate::preview1::*;
use crate::tree::folder;

#[test]
fn a_capture_looks_like_a_pipe_and_not_like_a_terminal() {
    let (_reader, writer) = io::pipe().unwrap();
    let mut guest = Guest::of(puppet().stderr(writer));
    for fd in [1, 2] {
        assert_eq!(guest.write(fd, "text"), Ok(4));
        assert_eq!(guest.fdstat(fd).unwrap().filetype, filetype::UNKNOWN);
        assert_eq!(guest.fstat(fd).map(|it| (it.filetype, it.size)), Ok((filetype::UNKNOWN, 0)));
        assert_eq!(guest.get("fd_seek", &[&fd, &0, &0]), Err("ESPIPE"));
        assert_eq!(guest.gather("fd_pwrite", fd, &["x"], &[&0]), Err("ESPIPE"));
        assert!(guest.call("fd_filestat_set_size", &[&fd, &0]).is_err());
        assert_eq!(guest.read(fd), Err("EBADF"));
        assert_eq!(guest.ready(&[Writable(fd)]), [0]);
    }
    assert_eq!(guest.instance.take_stdout(), b"text");
}

#[test]
fn only_a_terminal_passes_for_one() {
    let terminal = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    let mut guest = Guest::of(puppet().stdout(terminal).stderr(Stdio::null()));
    // wasi-libc's `isatty`.
    let is_terminal = |Fdstat { filetype, base, .. }| {
        filetype == filetype::CHARACTER_DEVICE && base & (SEEK | TELL) == 0
    };
    assert_eq!([0, 1, 2].map(|fd| is_terminal(guest.fdstat(fd).unwrap())), [false, true, false]);
}

#[test]
fn captures_are_kept_apart_and_hold_more_than_a_pipe() {
    let (mut guest, large) = (Guest::of(&puppet()), "x".repeat(300_000));
    assert_eq!(guest.write(1, &large), Ok(300_000));
    assert_eq!(guest.gather("fd_write", 2, &["a", "", "bc"], &[]), Ok(3));
    assert_eq!(guest.instance.take_stdout(), large.as_bytes());
    guest.write(1, "later").unwrap();
    guest.call("fd_close", &[&1]).unwrap();
    assert_eq!(guest.instance.take_stdout(), b"later");
    assert_eq!([(); 2].map(|()| guest.instance.take_stderr()), [&b"abc"[..], b""]);
}

#[test]
fn input_is_empty_unless_it_is_given() {
    assert_eq!(Guest::of(&puppet()).read(0).unwrap(), "");
    let mut guest = Guest::of(puppet().stdin(Stdio::bytes("given")));
    assert_eq!([(); 2].map(|()| guest.read(0).unwrap()), ["given", ""]);
}

/// This is what Go's runtime does.
#[test]
fn nonblocking_input_waits_in_poll_and_stays_blocking_for_the_host() {
    let (reader, mut writer) = io::pipe().unwrap();
    let mut command = puppet();
    command.stdin(reader.try_clone().unwrap()).timeout(Duration::from_secs(20));
    let mut guest = Guest::of(&command);
    guest.call("fd_fdstat_set_flags", &[&0, &NONBLOCK]).unwrap();
    assert_eq!(guest.fdstat(0).unwrap().flags, NONBLOCK);
    assert!(!fcntl_getfl(&reader).unwrap().contains(OFlags::NONBLOCK));
    assert_eq!(guest.read(0), Err("EAGAIN"));
    assert_eq!(guest.ready(&[Readable(0), After(MONOTONIC, 5_000_000)]), [1]);
    writer.write_all(b"now").unwrap();
    assert_eq!(guest.ready(&[Readable(0), After(MONOTONIC, u64::MAX)]), [0]);
    assert_eq!([(); 2].map(|()| guest.read(0)), [Ok("now".into()), Err("EAGAIN")]);

    // Only the guest's own flag can be cleared.
    rustix::fs::fcntl_setfl(&reader, OFlags::NONBLOCK).unwrap();
    assert_eq!(guest.call("fd_fdstat_set_flags", &[&0, &0]), Err("ENOTSUP"));
    rustix::fs::fcntl_setfl(&reader, OFlags::empty()).unwrap();
    assert_eq!(guest.call("fd_fdstat_set_flags", &[&0, &0]), Ok(()));
}

#[test]
fn nonblocking_output_takes_what_fits_and_never_waits() {
    let (reader, writer) = io::pipe().unwrap();
    let mut guest = Guest::of(puppet().stdout(writer).timeout(Duration::from_secs(5)));
    guest.call("fd_fdstat_set_flags", &[&1, &NONBLOCK]).unwrap();
    let large = "x".repeat(300_000);
    let written: u64 = std::iter::from_fn(|| guest.write(1, &large).ok()).sum();
    assert_eq!(guest.write(1, &large), Err("EAGAIN"));
    assert!(written > 0 && rustix::io::ioctl_fionread(&reader) == Ok(written), "{written}");
}

#[test]
fn a_guest_cannot_turn_off_appending_to_the_hosts_log() {
    let folder = folder(&["log = old "]);
    let log = folder.path().join("log");
    let mut guest = Guest::of(puppet().stdout(File::options().append(true).open(&log).unwrap()));
    let Fdstat { filetype, flags, .. } = guest.fdstat(1).unwrap();
    assert_eq!((filetype, flags), (filetype::REGULAR_FILE, APPEND));
    assert_eq!(guest.call("fd_fdstat_set_flags", &[&1, &0]), Err("ENOTSUP"));
    assert_eq!(guest.call("fd_fdstat_set_flags", &[&1, &(APPEND | NONBLOCK)]), Ok(()));
    guest.write(1, "new").unwrap();
    assert_eq!(std::fs::read(log).unwrap(), b"old new");
}

#[test]
fn a_folder_as_a_stream_is_not_a_preopen() {
    let folder = folder(&["file = "]);
    let mut guest = Guest::of(puppet().stdin(File::open(&folder).unwrap()));
    assert_eq!(guest.stat(0, 0, "file"), Err("ENOTCAPABLE"));
    assert_eq!(guest.get("path_open", &[&0, &0, &"file", &0, &READ, &0, &0]), Err("ENOTCAPABLE"));
    assert_eq!(guest.call("path_unlink_file", &[&0, &"file"]), Err("ENOTCAPABLE"));
}

#[test]
fn writing_to_a_closed_pipe_is_epipe() {
    // A child that another test starts could hold the reading end for a moment.
    alone(|| {
        let mut guest = Guest::of(puppet().stdout(io::pipe().unwrap().1));
        assert_eq!([(); 2].map(|()| guest.write(1, "lost")), [Err("EPIPE"); 2]);
        assert_eq!(guest.write(2, "alive"), Ok(5));
    });
}

#[test]
fn closing_output_ends_it_for_the_reader() {
    let (reader, writer) = io::pipe().unwrap();
    let mut guest = Guest::of(puppet().stdout(writer));
    guest.write(1, "all").unwrap();
    guest.call("fd_close", &[&1]).unwrap();
    assert_eq!(io::read_to_string(reader).unwrap(), "all");
}
