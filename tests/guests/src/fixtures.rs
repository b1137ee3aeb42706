//! What the cases work on, and ways to look at it. Nothing here prints.

use core::ffi::CStr;

use thinwall_abi::Errno;
pub(crate) use thinwall_guest_rt::sys;

use crate::linux::*;
pub(crate) use crate::transcript::{Octal, Text};

/// A descriptor that no scenario opens.
pub(crate) const CLOSED: i32 = 99;
/// An address beyond a guest's memory, and natively beyond user space.
pub(crate) const WILD: usize = usize::MAX - 0xffff;
/// A process id above any that Linux hands out.
pub(crate) const NO_PROCESS: i32 = i32::MAX;
/// A bit that no syscall here knows as a flag.
pub(crate) const BAD_FLAG: i32 = 1 << 28;

pub(crate) const READ_WRITE: i32 = PROT_READ | PROT_WRITE;
pub(crate) const ANONYMOUS: i32 = MAP_PRIVATE | MAP_ANONYMOUS;

/// The result of a call that only prepares a case.
#[track_caller]
pub(crate) fn must(result: i64) -> i64 {
    match Errno::from_result(result) {
        Ok(value) => value,
        Err(errno) => panic!("a call that prepares a case failed with {errno}"),
    }
}

/// Creates a file, and opens it for reading and writing at its start.
#[track_caller]
pub(crate) fn file(path: &CStr, contents: &[u8]) -> i64 {
    let fd = must(sys!(open(path, O_RDWR | O_CREAT | O_TRUNC, 0o644)));
    must(sys!(pwrite64(fd, contents, contents.len(), 0)));
    fd
}

/// Creates a directory, and opens it.
#[track_caller]
pub(crate) fn directory(path: &CStr) -> i64 {
    must(sys!(mkdir(path, 0o755)));
    reopen(path, O_RDONLY | O_DIRECTORY)
}

#[track_caller]
pub(crate) fn reopen(path: &CStr, flags: i32) -> i64 {
    must(sys!(open(path, flags, 0)))
}

/// The reading and the writing end of a pipe that never blocks.
#[track_caller]
pub(crate) fn pipe() -> [i64; 2] {
    let mut fds = [0_i32; 2];
    must(sys!(pipe2(&mut fds, O_NONBLOCK)));
    fds.map(i64::from)
}

/// Two connected Unix sockets that never block.
#[track_caller]
pub(crate) fn socket_pair(kind: i32) -> [i64; 2] {
    let mut fds = [0_i32; 2];
    must(sys!(socketpair(AF_UNIX, kind | SOCK_NONBLOCK, 0, &mut fds)));
    fds.map(i64::from)
}

/// A socket on the loopback interface, and its address.
#[track_caller]
pub(crate) fn bound_socket(kind: i32) -> (i64, SockaddrIn) {
    let fd = must(sys!(socket(AF_INET, kind, 0)));
    must(sys!(bind(fd, &LOOPBACK, 16)));
    let mut address = SockaddrIn::default();
    must(sys!(getsockname(fd, &mut address, &mut 16)));
    (fd, address)
}

/// The two ends of a TCP connection.
#[track_caller]
pub(crate) fn tcp_pair() -> [i64; 2] {
    let (listener, address) = bound_socket(SOCK_STREAM);
    must(sys!(listen(listener, 1)));
    let client = must(sys!(socket(AF_INET, SOCK_STREAM, 0)));
    must(sys!(connect(client, &address, 16)));
    let server = must(sys!(accept(listener, NULL, NULL)));
    must(sys!(close(listener)));
    [client, server]
}

/// Waits for an event that Linux raises after the call that causes it returns.
#[track_caller]
pub(crate) fn wait_for(fd: i64, event: i32) {
    assert!(must(sys!(poll(&mut [int(fd), event], 1, 10_000))) == 1, "the event never came");
}

#[track_caller]
pub(crate) fn pages(count: i64, protection: i32) -> i64 {
    must(sys!(mmap(NULL, count * PAGE, protection, ANONYMOUS, -1, 0)))
}

/// An address in the guest's memory that it may neither read nor write.
#[track_caller]
pub(crate) fn protected() -> i64 {
    pages(1, PROT_NONE)
}

/// A page of zeros that cannot be written.
#[track_caller]
pub(crate) fn read_only() -> i64 {
    pages(1, PROT_READ)
}

/// The address of a copy of `bytes` that a protected page follows at once.
#[track_caller]
pub(crate) fn at_edge(bytes: &[u8]) -> i64 {
    let edge = pages(2, READ_WRITE) + PAGE;
    must(sys!(mprotect(edge, PAGE, PROT_NONE)));
    let start = edge - i64::try_from(bytes.len()).unwrap();
    let [reader, writer] = pipe();
    must(sys!(write(writer, bytes, bytes.len())));
    must(sys!(read(reader, start, bytes.len())));
    close_all([reader, writer]);
    start
}

#[track_caller]
pub(crate) fn close_all<const N: usize>(fds: [i64; N]) {
    for fd in fds {
        must(sys!(close(fd)));
    }
}

/// The number that the next new descriptor gets.
pub(crate) fn lowest_free() -> i64 {
    let fd = sys!(dup(1));
    sys!(close(fd));
    fd
}

/// The descriptor's own flags, and those of its open file.
pub(crate) fn flags_of(fd: impl Into<i64>) -> (Octal, Octal) {
    let fd = fd.into();
    (Octal(sys!(fcntl(fd, F_GETFD, 0))), Octal(sys!(fcntl(fd, F_GETFL, 0))))
}

/// The start of an open file.
pub(crate) fn contents(fd: impl Into<i64>) -> Result<Text<[u8; 32]>, Errno> {
    let mut bytes = [0; 32];
    Errno::from_result(sys!(pread64(fd.into(), &mut bytes, 32, 0))).map(|_| Text(bytes))
}

/// Takes what waits in a pipe or a socket.
pub(crate) fn drain(fd: i64) -> Result<Text<[u8; 32]>, Errno> {
    let mut bytes = [0; 32];
    Errno::from_result(sys!(read(fd, &mut bytes, 32))).map(|_| Text(bytes))
}

pub(crate) fn position(fd: i64) -> i64 {
    sys!(lseek(fd, 0, SEEK_CUR))
}

pub(crate) fn stat_of(fd: i64) -> Stat {
    let mut stat = Stat::default();
    sys!(fstat(fd, &mut stat));
    stat
}

pub(crate) fn lstat_of(path: &CStr) -> Result<Stat, Errno> {
    let mut stat = Stat::default();
    Errno::from_result(sys!(lstat(path, &mut stat))).map(|_| stat)
}

/// The time on a clock, in nanoseconds.
pub(crate) fn now(clock: i32) -> i64 {
    let mut time = NO_TIME;
    must(sys!(clock_gettime(clock, &mut time)));
    nanoseconds(time)
}

pub(crate) fn nanoseconds([seconds, nanoseconds]: Time) -> i64 {
    seconds * 1_000_000_000 + nanoseconds
}

/// The signals that are blocked.
pub(crate) fn signal_mask() -> u64 {
    let mut mask = 0;
    must(sys!(rt_sigprocmask(SIG_BLOCK, NULL, &mut mask, 8)));
    mask
}

/// The start of a buffer, up to the length that a call returned.
pub(crate) fn filled(buffer: &[u8], len: i64) -> &[u8] {
    &buffer[..usize::try_from(len).unwrap_or(0).min(buffer.len())]
}
