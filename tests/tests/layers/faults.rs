//! Injected faults.

use std::fs;
use std::time::{Duration, Instant};

use thinwall::layers::{Fault, Faults};
use thinwall::{Errno, Isolation, Stdio};
use thinwall_tests::{TOOLS, command};

use crate::actors::{KINDS, Kind};
use crate::tree::folder;

/// Which of 200 writes fail.
fn failures(kind: Kind, seed: u64, fault: Fault) -> Vec<usize> {
    let folder = folder(&[]);
    let mut guest = kind.start_in(&folder, |it| it.layer(Faults::seeded(seed).with(fault)));
    let file = guest.create("file").unwrap();
    let failed: Vec<_> = (0..200).filter(|_| guest.write(file, &[b"x"]) == Err("EIO")).collect();
    assert_eq!(fs::read(folder.path().join("file")).unwrap().len(), 200 - failed.len());
    assert!(guest.finish().0.get::<Faults>().unwrap().counts().eq([failed.len() as u64]));
    failed
}

#[test]
fn the_seed_alone_decides_which_calls_fail() {
    let fault = || Fault::error("write", Errno::EIO).chance(0.25);
    let first = failures(Kind::Wasi, 1, fault());
    assert!((30..70).contains(&first.len()), "{first:?}");
    assert_eq!(KINDS.map(|kind| failures(kind, 1, fault())), [&first; 3].map(Vec::clone));
    assert_ne!(failures(Kind::Wasi, 2, fault()), first);
    assert_eq!(
        failures(Kind::Wasi, 1, "write:error=EIO:after=5:at-most=2".parse().unwrap()),
        [5, 6]
    );
}

#[test]
fn a_short_transfer_moves_a_first_part_and_says_so() {
    for kind in KINDS {
        let folder = folder(&["source = 0123456789"]);
        let faults = Faults::seeded(3).with(Fault::short("read,write,writev"));
        let mut guest = kind.start_in(&folder, |it| it.layer(faults));
        let (file, mut expected) = (guest.create("file").unwrap(), Vec::<u8>::new());
        for parts in [&[&b"abcdef"[..]][..], &[b"ab", b"", b"cdef"]].repeat(10) {
            let len = usize::try_from(guest.write(file, parts).unwrap()).unwrap();
            assert!((1..6).contains(&len));
            expected.extend(&b"abcdef"[..len]);
        }
        assert_eq!(fs::read(folder.path().join("file")).unwrap(), expected);
        let source = guest.open("source").unwrap();
        let piece = guest.read(source, 10).unwrap();
        assert!((1..10).contains(&piece.len()) && b"0123456789".starts_with(&piece));
        if let Some(guest) = guest.linux() {
            let counter = guest.call(thinwall::Syscall::eventfd2, &[&0, &0]).unwrap();
            assert_eq!(guest.call(thinwall::Syscall::write, &[&counter, &"12345678", &8]), Ok(8));
        }
    }
}

#[test]
fn a_fault_can_be_kept_to_one_directory_and_close_still_closes() {
    for kind in KINDS {
        let folder = folder(&["bad/", "bad/file = a", "file = b", "link -> bad"]);
        let fault = Fault::error("mkdir,close", Errno::EIO).beneath(folder.path().join("link"));
        let mut guest = kind.start_in(&folder, |it| it.layer(Faults::seeded(0).with(fault)));
        assert_eq!([guest.mkdir("new"), guest.mkdir("link/new")], [Ok(()), Err("EIO")]);
        assert_eq!(guest.cat("file").unwrap(), b"b");
        let file = guest.open("bad/file").unwrap();
        assert_eq!([guest.close(file), guest.close(file)], [Err("EIO"), Err("EBADF")]);
    }
}

#[test]
fn a_delay_is_waited_for_but_not_beyond_a_timeout() {
    for kind in KINDS {
        let (folder, delay) = (folder(&[]), Duration::from_millis(30));
        let mut guest = kind
            .start_in(&folder, |it| it.layer(Faults::seeded(0).with(Fault::delay("mkdir", delay))));
        let start = Instant::now();
        assert!(guest.mkdir("new").is_ok() && start.elapsed() >= delay);
    }
    let mut command = command(TOOLS);
    command
        .arg("cat")
        .stdin(Stdio::bytes("a"))
        .linux(Isolation::Thread)
        .timeout(Duration::from_millis(50));
    let faults = Faults::seeded(0).with(Fault::delay("write", Duration::MAX));
    let output = command.layer(faults).output().unwrap();
    assert!(output.status.timed_out() && output.stdout.is_empty());
}

#[test]
fn text_that_is_no_fault_is_refused_with_the_cause() {
    let cases = [
        ("write", ":error=NAME"),
        ("wirte:short", "wirte"),
        ("openat:short", "only a read, a write or a copy"),
        ("write:error=EWHAT", "EWHAT"),
        ("write:delay=soon", "delay=soon"),
        ("write:short:chance=2", "from 0 to 1"),
        ("write:short:often", "often"),
    ];
    for (text, cause) in cases {
        let error = text.parse::<Fault>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
