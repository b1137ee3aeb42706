//! Record locks between guests in one host.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{FlockOperation, fcntl_lock};
use thinwall::abi::consts::*;
use thinwall::kernel::{Exit, Kernel};
use thinwall::{Errno, Stdio, Syscall};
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

#[test]
fn a_lock_that_is_waited_for_outlasts_a_close_in_another_thread_but_for_its_own_descriptor() {
    assert_eq!(locked_after_closing("(call $dup (i32.const 2))"), 8);
    assert_eq!(locked_after_closing("(i32.const 2)"), 0);
}

fn locked_after_closing(descriptor: &str) -> usize {
    // The first thread waits for the whole file. The second closes a descriptor of it once
    // it has read a byte, and each then says so and waits for the end of the input.
    let module = format!(
        r#"(module
        (import "wali" "SYS_fcntl" (func $fcntl (param i32 i32 i32)))
        (import "wali" "SYS_dup" (func $dup (param i32) (result i32)))
        (import "wali" "SYS_close" (func $close (param i32)))
        (import "wali" "SYS_read" (func $read (param i32 i32 i32)))
        (import "wali" "SYS_write" (func $write (param i32 i32 i32)))
        (import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32) (result i32)))
        (memory (export "memory") 1 1 shared) (table 2 funcref) (elem (i32.const 1) $second)
        (func $input (call $read (i32.const 0) (i32.const 0) (i32.const 1)))
        (func $report (call $write (i32.const 1) (i32.const 0) (i32.const 1)) (call $input))
        (func $second (param i32 i32) (call $input) (call $close {descriptor}) (call $report))
        (func (export "_start") (drop (call $spawn (i32.const 1) (i32.const 0)))
            (i32.store (i32.const 64) (i32.const 1))
            (call $fcntl (i32.const 2) (i32.const 7) (i32.const 64)) (call $report)))"#
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = thinwall_tests::command(module);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(file.reopen().unwrap());
    let mut holder = command.spawn().unwrap();
    holder.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let (mut child, inode) = (command.spawn().unwrap(), file.as_file().metadata().unwrap().ino());
    let is_waiter = |line: &str| line.contains("->") && line.contains(&format!(":{inode} "));
    while !std::fs::read_to_string("/proc/locks").unwrap().lines().any(is_waiter) {
        std::thread::sleep(Duration::from_millis(1));
    }
    child.stdin.as_ref().unwrap().write_all(b"x").unwrap();
    let output = child.stdout.as_mut().unwrap();
    output.read_exact(&mut [0]).unwrap();
    drop(holder);
    output.read_exact(&mut [0]).unwrap();
    locked_bytes(file.path()).len()
}
