//! Every function, with wild pointers, lengths and descriptors.
//!
//! The guest's memory holds no path but `aaa…` in a scratch folder, and its only
//! sockets are of the Unix domain, so no call can reach anything else.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use tempfile::TempDir;
use thinwall::{Mount, Program};
use thinwall_tests::{seeded, unprivileged};

use crate::guest::{Args, Guest, OUT, PAGE, ROOT, RUNTIME, puppet_module};
use crate::preview1::{Param::*, *};
use crate::tree::{folder, plant, snapshot};

/// A second preopen, which no wild call gets.
const SPARED: u64 = 4;
const SOCKET: u64 = 5;
const FILE: u64 = 6;
/// The first two are a listener and a capture.
const OPEN: [u64; 5] = [0, 1, ROOT, SOCKET, FILE];
/// Where the test's own iovecs are.
const TABLE: u64 = 0x8000;

/// A guest with one page of memory, none of whose descriptors blocks.
struct Subject {
    guest: Guest,
    folder: TempDir,
    _clients: [UnixStream; 8],
}

impl Subject {
    fn new(scratch: &Path) -> Self {
        static SMALL: LazyLock<Program> = LazyLock::new(|| {
            RUNTIME.load_bytes(puppet_module(r#"(memory (export "memory") 1)"#)).unwrap()
        });
        let folder = tempfile::tempdir_in(scratch).unwrap();
        let root = folder.path().join("root");
        plant(&root, &["a -> aa", "aa = contents", "aaaa/", "file = contents"]);
        let address = folder.path().join("listener");
        let listener = UnixListener::bind(&address).unwrap();
        let [mut peer, _clients @ ..] = [(); 9].map(|()| UnixStream::connect(&address).unwrap());
        peer.write_all(&[7; 1000]).unwrap();
        peer.shutdown(Shutdown::Write).unwrap();
        thread::spawn(move || io::copy(&mut peer, &mut io::sink()));

        let mut command = SMALL.command();
        command.stdin(OwnedFd::from(listener)).env("A", "12345");
        command.mount(Mount::dir(root, "/")).mount(Mount::dir(&folder, "spared"));
        let mut guest = Guest::of(command.timeout(Duration::from_secs(20)));
        guest.call("fd_fdstat_set_flags", &[&0, &NONBLOCK]).unwrap();
        assert_eq!(guest.get("sock_accept", &[&0, &0]), Ok(SOCKET));
        assert_eq!(guest.open("file", 0, READ | WRITE), Ok(FILE));
        Self { guest, folder, _clients }
    }

    /// Undoes what the last call wrote, which could be a path or a time to sleep.
    fn reset(&mut self, name: &str) {
        self.guest.store(0, &[if name.starts_with("path") { b'a' } else { 0 }; 1 << 16]);
    }

    fn assert_still_works(mut self) {
        let args: Args<'_> = &[&SPARED, &0, &"proof", &CREAT, &WRITE, &0, &0];
        let file = self.guest.get("path_open", args).unwrap();
        assert_eq!(self.guest.write(file, "alive"), Ok(5));
        assert_eq!(std::fs::read(self.folder.path().join("proof")).unwrap(), b"alive");
        assert_eq!(self.guest.strings("environ"), [b"A=12345"]);
    }
}

fn values(name: &str, param: Param) -> BoxedStrategy<u64> {
    let near = |edges| (select(edges), 0..80_u64).prop_map(|(edge, back): (u64, _)| edge - back);
    match param {
        Fd => prop_oneof![
            3 => Just(if name.starts_with("path") { ROOT } else { FILE }),
            4 => select(&OPEN),
            1 => select(vec![7, 8, 16383, 16384, 1 << 28, 1 << 31, 0xffff_ff9c, 0xffff_ffff]),
        ]
        .boxed(),
        Int => {
            let large = near(vec![80, 0x140, 0x10040, 0xffff_ffff]);
            prop_oneof![4 => Just(0), 3 => 0..6_u64, 1 => large].boxed()
        }
        // Some file systems would fill the disk before they refused a large length.
        Wide if name == "fd_allocate" => select(vec![0, 1, 4096, 1 << 63, u64::MAX]).boxed(),
        Wide => prop_oneof![0..3_u64, near(vec![100, 1 << 32, (1 << 63) + 40, u64::MAX])].boxed(),
        Len => prop_oneof![
            6 => 0..5_u64,
            2 => select(vec![24, 255, 256, 1024, 1025, 4095, 4096, 4097, PAGE, PAGE + 1]),
            // Times the size of an element, these wrap around.
            1 => select(vec![1 << 27, 1 << 28, 1 << 29, (1 << 29) + 1, 0x555_5556, 0xffff_ffff]),
        ]
        .boxed(),
        Out(_) | Array(_) => prop_oneof![
            3 => Just(TABLE),
            3 => 0..0x400_u64,
            3 => near(vec![PAGE + 8, PAGE + 8, 1 << 31, 0xffff_ffff]),
            1 => PAGE..1 << 32,
        ]
        .boxed(),
    }
}

/// How many bytes a parameter points to, if it is a pointer.
fn extent(params: &[Param], args: &[u64], index: usize) -> Option<u64> {
    match params[index] {
        Out(size) => Some(size),
        Array(size) => Some(size * args[(index..).find(|later| params[*later] == Len)?]),
        _ => None,
    }
}

#[test]
fn every_function_answers_wild_arguments_with_an_errno_and_lives_on() {
    unprivileged(|scratch| {
        let mut runner = TestRunner::new(seeded(1));
        for (name, params) in FUNCTIONS.into_iter().filter(|(name, _)| *name != "proc_exit") {
            let args: Vec<_> = params.iter().map(|param| values(name, *param)).collect();
            let iovecs = prop::collection::vec((values(name, PATH), values(name, Len)), 4);
            let (draws, mut successes) = ((args, iovecs), 0);
            for _ in 0..4 {
                let mut subject = Subject::new(scratch);
                for _ in 0..150 {
                    let (args, iovecs) = draws.new_tree(&mut runner).unwrap().current();
                    subject.reset(name);
                    if params.contains(&IOVECS) {
                        let iovecs =
                            iovecs.iter().flat_map(|(at, len)| (len << 32 | at).to_le_bytes());
                        subject.guest.store(TABLE, &iovecs.collect::<Vec<_>>());
                    }
                    if subject.guest.call_raw(name, &args).is_err() {
                        continue;
                    }
                    successes += 1;
                    for (index, &arg) in args.iter().enumerate() {
                        let outside = extent(params, &args, index)
                            .is_some_and(|len| len > 0 && arg + len > PAGE);
                        // `path_open` and `sock_accept` add a few hundred at most.
                        let closed = params[index] == Fd && arg > 1000;
                        assert!(!outside && !closed, "{name}{args:x?} succeeded");
                    }
                }
                subject.assert_still_works();
            }
            assert!(successes > 0 || name == "proc_raise", "{name} never succeeded");
        }
    });
}

/// Chance alone would rarely get everything else right.
#[test]
fn a_pointer_one_byte_too_far_is_efault_before_any_effect() {
    unprivileged(|scratch| {
        for (name, params) in FUNCTIONS {
            for index in (0..params.len()).filter(|n| matches!(params[*n], Out(_) | Array(_))) {
                let (mut subject, mut faults) = (Subject::new(scratch), 0);
                let root = subject.folder.path().join("root");
                for fd in OPEN {
                    let sound = |param: &Param| match *param {
                        Fd => fd,
                        Len => 1,
                        Int if name == "path_open" => FOLLOW | CREAT,
                        Wide if name == "path_open" => WRITE,
                        Int | Wide => 0,
                        Out(_) | Array(_) => TABLE,
                    };
                    let mut args: Vec<_> = params.iter().map(sound).collect();
                    let last = PAGE - extent(params, &args, index).unwrap();
                    subject.reset(name);
                    if params.contains(&IOVECS) {
                        subject.guest.store(TABLE, &(4 << 32 | OUT).to_le_bytes());
                    }

                    let state = |guest: &mut Guest| {
                        let offset =
                            guest.call_raw("fd_tell", &[FILE, 8]).map(|()| guest.load(8, 8));
                        let next = guest.call_raw("fd_fdstat_get", &[FILE + 1, 8]);
                        (offset, next, guest.instance.take_stdout(), snapshot(&root))
                    };
                    let before = (state(&mut subject.guest), state(&mut subject.guest)).1;
                    args[index] = last + 1;
                    let beyond = subject.guest.call_raw(name, &args);
                    assert_eq!(state(&mut subject.guest), before, "{name}{args:x?}");
                    args[index] = last;
                    let within = subject.guest.call_raw(name, &args);
                    assert!(
                        within != Err("EFAULT")
                            && (beyond == Err("EFAULT") || beyond.is_err() && within.is_err()),
                        "{name}{args:x?}: {within:?}, and a byte further {beyond:?}"
                    );
                    faults += u32::from(beyond == Err("EFAULT"));
                }
                assert!(faults > 0, "{name}, parameter {index}");
            }
        }
    });
}

#[test]
fn one_bad_iovec_fails_the_whole_call() {
    unprivileged(|scratch| {
        let Subject { guest, folder, .. } = &mut Subject::new(scratch);
        for bad in
            [(PAGE - 1, 2), (PAGE, 1), (0xffff_ffff, 2), (8, 0xffff_fffc), (1 << 31, 1 << 31)]
        {
            for buffers in [&[bad][..], &[(OUT, 1), bad]] {
                let (iovecs, count) = (guest.iovecs(buffers), buffers.len() as u64);
                // The fourth argument is an offset, flags or the result.
                let file =
                    ["fd_read", "fd_write", "fd_pread", "fd_pwrite"].map(|name| (name, FILE));
                for (name, fd) in file.into_iter().chain([
                    ("sock_recv", SOCKET),
                    ("sock_send", SOCKET),
                    ("fd_write", 1),
                ]) {
                    let outcome = guest.call_raw(name, &[fd, iovecs, count, 0, 8, 16]);
                    assert_eq!(outcome, Err("EFAULT"), "{name} on {fd}, {buffers:x?}");
                }
            }
        }
        assert_eq!(guest.get("fd_tell", &[&FILE]), Ok(0));
        assert_eq!(guest.instance.take_stdout(), b"");
        assert_eq!(std::fs::read(folder.path().join("root/file")).unwrap(), b"contents");
    });
}

#[test]
fn random_subscriptions_never_trap() {
    unprivileged(|scratch| {
        let (mut subject, mut runner) = (Subject::new(scratch), TestRunner::new(seeded(1)));
        let tags = prop_oneof![20 => 0..3_u64, 1 => any::<u64>()];
        let words = (tags, values("", Fd), values("", Wide), values("", Wide), values("", Int));
        let (lists, mut events) = (prop::collection::vec(words, 0..6), 0);
        for _ in 0..500 {
            let list = lists.new_tree(&mut runner).unwrap().current();
            let words = list.iter().flat_map(|&(a, b, c, d, e)| [0, a, b, c, d, e]);
            // The last one ends the wait.
            let bytes: Vec<_> = words.chain([0; 6]).flat_map(u64::to_le_bytes).collect();
            subject.guest.store(TABLE, &bytes);
            let count = list.len() as u64 + 1;
            match subject.guest.get("poll_oneoff", &[&TABLE, &0x400, &count]) {
                Ok(fired) => {
                    assert!((1..=count).contains(&fired), "{list:x?}: {fired}");
                    events += fired;
                }
                Err(errno) => assert_eq!(errno, "EINVAL", "{list:x?}"),
            }
        }
        assert!(events > 500, "{events}");
        subject.assert_still_works();
    });
}

#[test]
fn address_zero_and_odd_addresses_are_as_good_as_any() {
    let folder = folder(&["file = 0123456789", "link -> file"]);
    let mut guest = Guest::in_dir(&folder);
    for at in [0, 1, 3] {
        guest.store(at, b"file");
        guest.call_raw("path_open", &[ROOT, 0, at, 4, 0, READ, 0, 0, at]).unwrap();
        let file = number(&guest.load(at, 4));
        guest.call_raw("fd_filestat_get", &[file, at]).unwrap();
        assert_eq!(Filestat::decode(guest.load(at, 64)).size, 10);

        // The iovec, its buffer and the result all start there.
        guest.store(at, &(8 << 32 | at).to_le_bytes());
        guest.call_raw("fd_read", &[file, at, 1, at]).unwrap();
        assert_eq!(guest.load(at, 8), b"\x08\x00\x00\x004567");
        assert_eq!(guest.get("path_readlink", &[&ROOT, &"link", &at, &9]), Ok(4));
        assert_eq!(guest.load(at, 4), b"file");
        assert_eq!(guest.get("fd_readdir", &[&ROOT, &at, &30, &0]), Ok(30));
        guest.store(at, &[0; 16]);
        guest.call_raw("random_get", &[at, 16]).unwrap();
        assert_ne!(guest.load(at, 16), [0; 16]);
        guest.store(at, &Subscription::After(MONOTONIC, 0).encode(77));
        assert_eq!(guest.get("poll_oneoff", &[&at, &at, &1]), Ok(1));
        assert_eq!(Event::decode(&guest.load(at, 32)).userdata, 77);
    }
}
