//! The host's POSIX locks on a file survive whatever a guest does with its descriptors of it.

use std::fs::{self, File};
use std::io::IoSlice;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, fcntl_lock, flock};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use thinwall::abi::consts::*;
use thinwall::kernel::Kernel;
use thinwall::{Command, Errno, Limit, Mount, Syscall};
use thinwall_tests::{Puppet, Stage, alone};

use crate::guests::{Census, Kind};

/// Runs a test with a file `db`, which has one byte, and on which the host has a read lock.
fn with_locked_file(test: impl FnOnce(PathBuf, &File)) {
    alone(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        fs::write(&path, "x").unwrap();
        let file = File::options().read(true).write(true).open(&path).unwrap();
        fcntl_lock(&file, FlockOperation::LockShared).unwrap();
        assert!(is_locked(&file));
        test(path, &file);
    });
}

/// Linux lists with a descriptor the locks that this process has taken through it.
fn is_locked(file: &File) -> bool {
    let facts = format!("/proc/self/fdinfo/{}", std::os::fd::AsRawFd::as_raw_fd(file));
    fs::read_to_string(facts).unwrap().contains("POSIX")
}

/// How many descriptors of the file this process has.
fn copies(file: &File) -> usize {
    let (all, own) = (fs::read_dir("/proc/self/fd").unwrap(), file.metadata().unwrap());
    let files = all.filter_map(|entry| fs::metadata(entry.unwrap().path()).ok());
    files.filter(|it| (it.dev(), it.ino()) == (own.dev(), own.ino())).count()
}

/// A WASI guest. Its `$copy` opens `db`, prints what it reads, and returns the descriptor.
fn reader(path: &Path, main: &str) -> Command {
    let fields = r#"(import "wasi_snapshot_preview1" "path_open"
            (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "fd_close" (func $close (param i32) (result i32)))
        (import "wasi_snapshot_preview1" "fd_renumber" (func $renumber (param i32 i32) (result i32)))
        (data (i32.const 200) "db")
        (func $copy (result i32)
            (if (call $open (i32.const 3) (i32.const 0) (i32.const 200) (i32.const 2) (i32.const 0)
                    (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 204))
                (then (call $exit (i32.const 1))))
            (drop (call $write (i32.const 256) (call $count
                (call $fd_read (i32.load (i32.const 204)) (call $iovec (i32.const 256) (i32.const 9))))))
            (i32.load (i32.const 204)))"#;
    Kind::Wasi.command(fields, main).mount(Mount::dir(path.parent().unwrap(), "/")).clone()
}

fn read_lock(guest: &mut Puppet<'_, '_>, fd: i64) {
    let request = guest.words(&[0; 8]);
    guest.call(Syscall::fcntl, &[fd, F_SETLK.into(), request]).unwrap();
}

#[test]
fn a_wasi_guest_that_reads_the_file_leaves_the_lock_and_leaks_nothing() {
    with_locked_file(|path, file| {
        for (main, reads) in [
            ("(drop (call $close (call $copy)))".repeat(100), 100),
            ("(drop (call $renumber (call $copy) (call $copy)))".into(), 2),
            ("(drop (call $copy))".into(), 1),
            ("(drop (call $copy)) unreachable".into(), 1),
        ] {
            let command = reader(&path, &main);
            for _ in 0..20 {
                assert_eq!(command.output().unwrap().stdout, b"x".repeat(reads));
                assert!(is_locked(file), "{main}");
            }
        }
        assert_eq!(copies(file), 1 + 2);

        fcntl_lock(file, FlockOperation::Unlock).unwrap();
        reader(&path, "").status().unwrap();
        assert_eq!(copies(file), 1);
    });
}

#[test]
fn no_way_in_which_a_linux_guest_closes_the_file_drops_the_lock() {
    type Way = fn(&mut Puppet<'_, '_>, i64);
    let ways: [Way; 8] = [
        |_, _| {},
        |guest, fd| _ = guest.call(Syscall::close, &[fd]).unwrap(),
        |guest, fd| _ = guest.call(Syscall::close_range, &[fd, fd, 0]).unwrap(),
        |guest, fd| _ = guest.call(Syscall::dup2, &[0, fd]).unwrap(),
        |guest, fd| _ = guest.call(Syscall::dup2, &[fd, 999]).unwrap_err(),
        |guest, fd| _ = guest.call(Syscall::fcntl, &[fd, F_DUPFD.into(), 999]).unwrap_err(),
        |guest, fd| while guest.call(Syscall::dup, &[fd]).is_ok() {},
        read_lock,
    ];
    with_locked_file(|path, file| {
        for (index, way) in ways.into_iter().enumerate() {
            let path = path.clone();
            Stage::usual().run(
                Kernel::builder().inherit_stdio().max_descriptors(8),
                move |guest| {
                    let fd = guest.open(path, O_RDONLY).unwrap();
                    way(guest, fd);
                },
            );
            assert!(is_locked(file), "way {index}");
        }
    });
}

#[test]
fn a_descriptor_that_is_dropped_from_a_message_leaves_the_lock() {
    with_locked_file(|_, file| {
        let (socket, peer) = UnixStream::pair().unwrap();
        let (mut space, fds) = ([std::mem::MaybeUninit::uninit(); 64], [file.as_fd()]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(&fds)));
        sendmsg(&peer, &[IoSlice::new(b"x")], &mut control, SendFlags::empty()).unwrap();
        Stage::usual().run(Kernel::builder().fd(0, socket).max_descriptors(1), |guest| {
            let (data, control) = (guest.words(&[0, 1]), guest.put(&[0; 64]));
            let message = guest.words(&[0, 0, data, 1, 0, control, 64, 0, 0]);
            assert_eq!(guest.call(Syscall::recvmsg, &[0, message]), Ok(1));
            assert_eq!(guest.read(message + 32, 4), MSG_CTRUNC.to_le_bytes());
        });
        assert!(is_locked(file));
    });
}

#[test]
fn the_file_can_be_a_stream_of_any_guest() {
    with_locked_file(|_, file| {
        let commands =
            Kind::ALL.map(|it| it.command("", "").stdin(file.try_clone().unwrap()).clone());
        for command in &commands {
            assert!(command.status().unwrap().success() && is_locked(file), "{command:?}");
        }
        assert_eq!(copies(file), 1 + commands.len());
    });
}

#[test]
fn anothers_lock_neither_hides_the_hosts_nor_keeps_the_file_open() {
    with_locked_file(|path, file| {
        let (command, file) = (reader(&path, "(drop (call $copy))"), file.try_clone().unwrap());
        fcntl_lock(&file, FlockOperation::Unlock).unwrap();
        Stage::usual().run(&Kernel::builder(), move |other| {
            let fd = other.open(path, O_RDONLY).unwrap();
            read_lock(other, fd);
            let before = copies(&file);
            assert!(command.status().unwrap().success());
            assert_eq!(copies(&file), before);

            // Linux reports only the lock that was there first.
            fcntl_lock(&file, FlockOperation::LockShared).unwrap();
            assert!(command.status().unwrap().success() && is_locked(&file));
        });
    });
}

#[test]
fn a_deferred_descriptor_has_no_locks_and_opens_the_file_afresh() {
    with_locked_file(|path, file| {
        let file = file.try_clone().unwrap();
        Stage::usual().run(&Kernel::builder(), move |guest| {
            let fd = guest.open(&path, O_RDWR).unwrap();
            guest.call(Syscall::flock, &[fd, libc::LOCK_EX.into()]).unwrap();
            guest.call(Syscall::write, &[fd, 0, 5]).unwrap();
            guest.call(Syscall::close, &[fd]).unwrap();
            flock(&file, FlockOperation::NonBlockingLockExclusive).unwrap();

            let before = copies(&file);
            assert_eq!(guest.open(&path, O_RDWR | O_CREAT | O_EXCL), Err(Errno::EEXIST));
            let fd = guest.open(&path, O_RDWR | O_TRUNC).unwrap();
            assert_eq!(guest.call(Syscall::lseek, &[fd, 0, SEEK_CUR.into()]), Ok(0));
            assert_eq!((file.metadata().unwrap().len(), copies(&file)), (0, before));

            // A duplicate keeps its offset, and a reader gets no writer's descriptor.
            let copy = guest.call(Syscall::dup, &[fd]).unwrap();
            guest.call(Syscall::write, &[fd, 0, 5]).unwrap();
            guest.call(Syscall::close, &[fd]).unwrap();
            let fd = guest.open(&path, O_RDWR).unwrap();
            assert_eq!(guest.call(Syscall::lseek, &[copy, 0, SEEK_CUR.into()]), Ok(5));
            guest.call(Syscall::close, &[fd]).unwrap();
            let fd = guest.open(&path, O_RDONLY).unwrap();
            assert_eq!(guest.call(Syscall::write, &[fd, 0, 1]), Err(Errno::EBADF));
        });
    });
}

#[test]
fn deferred_descriptors_count_against_the_guest() {
    with_locked_file(|path, file| {
        thinwall_tests::limit_descriptors(1024);
        let fields = r#"(import "wali" "SYS_open" (func $open (param i32 i32) (result i32)))
            (import "wali" "SYS_dup" (func $dup (param i32) (result i32)))
            (import "wali" "SYS_close" (func $close (param i32))) (data (i32.const 200) "db")"#;
        let main = "(local $fd i32) (drop (call $open (i32.const 200) (i32.const 0)))
            (loop (local.set $fd (call $dup (i32.const 3))) (call $close (local.get $fd))
                (br_if 0 (i32.ge_s (local.get $fd) (i32.const 0))))";
        let mut command = Kind::THREAD.command(fields, main);
        command.current_dir(path.parent().unwrap());
        Kind::THREAD.command("", "").status().unwrap();
        let before = Census::take().descriptors;
        assert!(command.status().unwrap().usage().limits_hit().eq([Limit::Descriptors]));
        assert!(is_locked(file) && Census::take().descriptors <= before + 40);
    });
}

const LINUX_FILES: &str = r#"(import "wali" "SYS_open" (func $open (param i32 i32) (result i32)))
    (import "wali" "SYS_fcntl" (func $fcntl (param i32 i32 i64) (result i32))) (data (i32.const 200) "db")"#;

/// Opens `db` with these flags, does `then` to it, and exits with the errno of opening.
fn opener(path: &Path, flags: i32, then: &str) -> Command {
    let main = format!(
        "(local $fd i32) (local.set $fd (call $open (i32.const 200) (i32.const {flags})))
        (if (i32.lt_s (local.get $fd) (i32.const 0)) (then (call $exit (i32.sub (i32.const 0) (local.get $fd)))))
        {then}"
    );
    Kind::THREAD.command(LINUX_FILES, &main).current_dir(path.parent().unwrap()).clone()
}

#[test]
fn deferred_descriptors_do_not_pile_up_from_run_to_run() {
    with_locked_file(|path, file| {
        thinwall_tests::limit_descriptors(256);
        let folder = path.parent().unwrap();
        let fcntl = |command| {
            format!(
                "(drop (call $fcntl (local.get $fd) (i32.const {command}) (i64.const {O_NONBLOCK})))"
            )
        };
        let mut confined = opener(&path, O_RDWR, &fcntl(F_SETFL));
        confined.mount(Mount::dir(folder, folder));
        for _ in 0..50 {
            assert!(confined.status().unwrap().success());
        }
        assert_eq!(copies(file), 2);

        // What one guest could open is no way round another's mounts.
        let elsewhere = tempfile::tempdir().unwrap();
        for mount in
            [Mount::dir(folder, folder).read_only(), Mount::dir(&elsewhere, elsewhere.path())]
        {
            assert!(!opener(&path, O_RDWR, "").mount(mount).status().unwrap().success());
        }

        // Nobody can reuse a duplicate.
        let duplicating =
            opener(&path, O_RDONLY, &fcntl(F_DUPFD).replace(&O_NONBLOCK.to_string(), "0"));
        let statuses = Vec::from_iter((0..200).map(|_| duplicating.status().unwrap()));
        assert!(statuses[0].success() && statuses[199].usage().hit(Limit::HostDescriptors));
        assert!(is_locked(file) && copies(file) <= 256 / 8 + 2);
    });
}
