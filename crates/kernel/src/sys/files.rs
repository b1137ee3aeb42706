//! Syscalls on files that stopping a guest must interrupt, or that rustix lacks.
//!
//! # Safety
//!
//! Every pointer comes from a reference that outlives the call. The structs are laid out alike for
//! guest and host.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::fs::Access;
use rustix::net::sockopt;
use thinwall_abi::consts::AT_EMPTY_PATH;
use thinwall_abi::layout::{Flock, OpenHow, PollFd, Stat, Statfs, Timespec};
use thinwall_abi::{Errno, Syscall};
use zerocopy::{FromBytes, FromZeros};

use crate::sys::syscall::{created, enter, interruptible, optional, pointer, until_stopped, word};
use crate::sys::{StopWord, arch, procfs};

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

/// Set once `openat2` has been found missing, or forbidden by a seccomp filter.
static LACKS_OPENAT2: AtomicBool = AtomicBool::new(false);

#[inline]
pub(crate) fn has_openat2() -> bool {
    !LACKS_OPENAT2.load(Relaxed)
}

/// Returns `None` if this process cannot use `openat2`.
#[inline(always)]
pub(crate) fn openat2(
    stop: &StopWord,
    dirfd: RawFd,
    path: &CStr,
    how: &OpenHow,
) -> Option<Result<OwnedFd, Errno>> {
    has_openat2().then_some(())?;
    let how = OpenHow { flags: arch::open_flags(how.flags), ..*how };
    let args = [word(dirfd), pointer(path), pointer(&how), size_of::<OpenHow>(), 0, 0];
    // SAFETY: see the module's comment. The result is a new descriptor.
    match unsafe { interruptible(stop, word(libc::SYS_openat2), args).map(|fd| created(fd)) } {
        Err(Errno::ENOSYS | Errno::EPERM) if is_openat2_missing() => None,
        opened => Some(opened),
    }
}

#[cold]
fn is_openat2_missing() -> bool {
    // SAFETY: Linux refuses the size 0 before it reads anything.
    let probe = unsafe { until_stopped(&StopWord::default(), word(libc::SYS_openat2), [0; _]) };
    LACKS_OPENAT2.fetch_or(probe != Err(Errno::EINVAL), Relaxed);
    !has_openat2()
}

/// `openat` with the flags and the mode of `how`.
pub(crate) fn openat(
    stop: &StopWord,
    dirfd: RawFd,
    path: &CStr,
    how: &OpenHow,
) -> Result<OwnedFd, Errno> {
    let [flags, mode] = [arch::open_flags(how.flags), how.mode].map(|it| word(it.cast_signed()));
    let args = [word(dirfd), pointer(path), flags, mode, 0, 0];
    // SAFETY: see the module's comment. The result is a new descriptor.
    unsafe { interruptible(stop, word(libc::SYS_openat), args).map(|fd| created(fd)) }
}

/// Makes a call that fills in a struct for a descriptor, as the guest lays that out.
fn fill<T: FromBytes>(syscall: Syscall, fd: BorrowedFd<'_>) -> Result<T, Errno> {
    let mut value = T::new_zeroed();
    let args = [word(fd.as_raw_fd()), optional(Some(&mut value)), 0, 0, 0, 0];
    // SAFETY: the two callers pass the struct of their syscall.
    unsafe { enter(&StopWord::default(), syscall, args) }.map(|_| value)
}

pub(crate) fn fstat(fd: impl AsFd) -> Result<Stat, Errno> {
    fill(Syscall::fstat, fd.as_fd())
}

pub(crate) fn fstatfs(fd: BorrowedFd<'_>) -> Result<Statfs, Errno> {
    fill(Syscall::fstatfs, fd)
}

/// `faccessat2` for the file of a descriptor.
pub(crate) fn faccess(fd: BorrowedFd<'_>, mode: i32, flags: i32) -> Result<(), Errno> {
    let args = [word(fd.as_raw_fd()), pointer(c""), word(mode), word(flags | AT_EMPTY_PATH), 0, 0];
    // SAFETY: see the module's comment.
    match unsafe { until_stopped(&StopWord::default(), word(libc::SYS_faccessat2), args) } {
        // Where `openat2` is missing, this call may be too.
        Err(Errno::ENOSYS) => {
            let (path, mode) = (procfs::host_path(fd.as_raw_fd(), b""), mode.cast_unsigned());
            rustix::fs::access(path, Access::from_bits_retain(mode as _)).map_err(super::errno)
        }
        checked => checked.map(drop),
    }
}

/// Takes a write lease, which lasts until the file is closed. Fails with `EAGAIN` if anyone else has
/// the file open.
pub(crate) fn take_lease(fd: BorrowedFd<'_>) -> Result<(), Errno> {
    const F_SETSIG: i32 = 10;

    // Linux signals the holder when another opens the file, by default with a signal that kills.
    [(F_SETSIG, libc::SIGURG), (libc::F_SETLEASE, libc::F_WRLCK)].into_iter().try_for_each(
        |(command, value)| {
            let args = [word(fd.as_raw_fd()), word(command), word(value), 0, 0, 0];
            // SAFETY: these commands take no pointer.
            unsafe { until_stopped(&StopWord::default(), word(libc::SYS_fcntl), args) }.map(drop)
        },
    )
}

/// The version of Landlock's interface, or 0 if it is missing, disabled or forbidden.
pub(crate) fn landlock_version() -> i64 {
    let (number, asks_version) = (word(libc::SYS_landlock_create_ruleset), [0, 0, 1, 0, 0, 0]);
    // SAFETY: with this flag, the call takes no pointer.
    unsafe { until_stopped(&StopWord::default(), number, asks_version) }.unwrap_or(0)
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
#[inline(always)]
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
