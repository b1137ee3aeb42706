//! Syscalls on descriptors that stopping a guest must interrupt.
//!
//! # Safety
//!
//! Every pointer comes from a reference that outlives the call. The structs are laid out alike for
//! guest and host.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::net::sockopt;
use thinwall_abi::Errno;
use thinwall_abi::layout::{Flock, OpenHow, PollFd, Timespec};
use zerocopy::FromZeros;

use crate::sys::syscall::{created, interruptible, optional, pointer, word};
use crate::sys::{StopWord, arch};

/// Closes a guest's descriptor.
///
/// A lingering socket does not hold up a guest that is being stopped.
#[inline(always)]
pub(crate) fn close(stop: &StopWord, fd: OwnedFd) -> Result<(), Errno> {
    let fd = fd.into_raw_fd();
    let number = word(libc::SYS_close);
    // SAFETY: the descriptor is ours. Linux never restarts this call.
    match unsafe { arch::syscall(number, &[word(fd), 0, 0, 0, 0, 0], stop.word()) } {
        arch::NOT_STARTED => {
            // SAFETY: the descriptor is still open, and ours.
            close_without_lingering(unsafe { OwnedFd::from_raw_fd(fd) });
            Ok(())
        }
        result => Errno::from_result(result).map(drop),
    }
}

#[cold]
fn close_without_lingering(fd: OwnedFd) {
    if sockopt::socket_linger(&fd).is_ok_and(|time| time > Some(Duration::ZERO)) {
        let _ = sockopt::set_socket_linger(&fd, None);
    }
}

#[inline(always)]
pub(crate) fn openat2(
    stop: &StopWord,
    dirfd: RawFd,
    path: &CStr,
    how: &OpenHow,
) -> Result<OwnedFd, Errno> {
    let how = OpenHow { flags: arch::open_flags(how.flags), ..*how };
    let args = [word(dirfd), pointer(path), pointer(&how), size_of::<OpenHow>(), 0, 0];
    // SAFETY: see the module's comment. The result is a new descriptor.
    unsafe { interruptible(stop, word(libc::SYS_openat2), args).map(|fd| created(fd)) }
}

/// The values of `l_type`.
pub(crate) const READ_LOCK: i16 = 0;
pub(crate) const WRITE_LOCK: i16 = 1;
pub(crate) const UNLOCK: i16 = 2;

/// A `struct flock` for a range, whose offset counts from the beginning of the file.
pub(crate) fn flock_range(l_type: i16, l_start: i64, l_len: i64) -> Flock {
    Flock { l_type, l_start, l_len, ..Flock::new_zeroed() }
}

/// The commands of `fcntl` for open file description locks.
#[derive(Clone, Copy, PartialEq)]
#[repr(i32)]
pub(crate) enum LockCommand {
    Test = libc::F_OFD_GETLK,
    Try = libc::F_OFD_SETLK,
    Wait = libc::F_OFD_SETLKW,
}

/// `fcntl` with a command for open file description locks.
pub(crate) fn fcntl_ofd(
    stop: &StopWord,
    fd: BorrowedFd<'_>,
    command: LockCommand,
    lock: &mut Flock,
) -> Result<(), Errno> {
    let args = [word(fd.as_raw_fd()), word(command as i32), optional(Some(lock)), 0, 0, 0];
    // SAFETY: see the module's comment.
    unsafe { interruptible(stop, word(libc::SYS_fcntl), args) }.map(drop)
}

/// `ppoll` without a signal mask. It leaves the time that remains in `timeout`.
#[inline(always)]
pub(crate) fn ppoll(
    stop: &StopWord,
    fds: &mut [PollFd],
    timeout: Option<&mut Timespec>,
) -> Result<i64, Errno> {
    let args = [pointer(fds.as_mut_ptr()), fds.len(), optional(timeout), 0, 0, 0];
    // SAFETY: see the module's comment.
    unsafe { interruptible(stop, word(libc::SYS_ppoll), args) }
}
