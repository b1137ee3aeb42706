//! Record locks between guests in one host.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{FlockOperation, fcntl_lock};
use thinwall::abi::consts::*;
use thinwall::kernel::{Exit, Kernel};
use thinwall::{Errno, Syscall};
use thinwall_tests::{Puppet, Stage};

const READ: i64 = 0;
const WRITE: i64 = 1;
const UNLOCK: i64 = 2;

fn lock(
    guest: &mut Puppet<'_, '_>,
    fd: i64,
    kind: i64,
    start: i64,
    len: i64,
) -> Result<i64, Errno> {
    let request = guest.words(&[kind, 0, start, 0, len, 0, 0, 0]);
    guest.call(Syscall::fcntl, &[fd, F_SETLK.into(), request])
}

/// Which of the first eight bytes another guest cannot lock for writing.
fn locked_bytes(path: &Path) -> Vec<i64> {
    let path = path.to_owned();
    Stage::usual().run(&Kernel::builder(), move |other| {
        let fd = other.open(path, O_RDWR).unwrap();
        (0..8).filter(|byte| lock(other, fd, WRITE, *byte, 1) == Err(Errno::EAGAIN)).collect()
    })
}

#[test]
fn two_guests_exclude_each_other_until_one_closes_any_descriptor_of_the_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    Stage::usual().run(&Kernel::builder(), move |guest| {
        let [first, second, third] = [(); 3].map(|()| guest.open(file.path(), O_RDWR).unwrap());
        lock(guest, first, WRITE, 2, 2).unwrap();
        // One guest's descriptors do not exclude each other.
        lock(guest, second, WRITE, 3, 2).unwrap();
        assert_eq!(locked_bytes(file.path()), [2, 3, 4]);
        guest.call(Syscall::close, &[third]).unwrap();
        assert_eq!(locked_bytes(file.path()), [0; 0]);
    });
}

#[test]
fn guests_that_were_given_the_same_descriptor_exclude_each_other() {
    let mut kernel = Kernel::builder();
    kernel.fd(0, tempfile::tempfile().unwrap());
    Stage::usual().run(&kernel.clone(), move |guest| {
        lock(guest, 0, WRITE, 0, 0).unwrap();
        assert_eq!(
            Stage::usual().run(&kernel, |other| lock(other, 0, READ, 0, 0)),
            Err(Errno::EAGAIN)
        );
    });
}

#[test]
fn read_locks_survive_a_later_write_lock_through_another_descriptor() {
    let file = tempfile::NamedTempFile::new().unwrap();
    Stage::usual().run(&Kernel::builder(), move |guest| {
        let reading = guest.open(file.path(), O_RDONLY).unwrap();
        let writing = guest.open(file.path(), O_RDWR).unwrap();
        lock(guest, reading, READ, 1, 0).unwrap();
        lock(guest, reading, UNLOCK, 2, 4).unwrap();
        assert_eq!(lock(guest, reading, WRITE, 3, 1), Err(Errno::EBADF));
        lock(guest, writing, WRITE, 3, 1).unwrap();
        assert_eq!(locked_bytes(file.path()), [1, 3, 6, 7]);
        lock(guest, reading, UNLOCK, 0, 0).unwrap();
        assert_eq!(locked_bytes(file.path()), [0; 0]);
    });
}

#[test]
fn a_guest_that_waits_for_the_hosts_lock_times_out_and_loses_its_own() {
    let (held, own) =
        (tempfile::NamedTempFile::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
    fcntl_lock(&held, FlockOperation::LockExclusive).unwrap();
    let mut kernel = Kernel::builder();
    kernel.fd(0, File::open(&held).unwrap()).fd(1, own.reopen().unwrap());
    let (exit, ()) = Stage::usual().try_run(kernel.timeout(Duration::from_millis(500)), |guest| {
        lock(guest, 1, WRITE, 0, 0).unwrap();
        let everything = guest.put(&[0; 32]);
        guest.try_call(Syscall::fcntl, &[0, F_SETLKW.into(), everything]).unwrap_err();
    });
    assert_eq!(exit.unwrap(), Exit::TimedOut);
    assert_eq!(locked_bytes(own.path()), [0; 0]);
}
