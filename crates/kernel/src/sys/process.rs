//! Calls that act on a process which a guest has to itself.
//!
//! # Safety
//!
//! These break what Rust assumes about descriptors and threads. That is sound only
//! because the process has been given over to the guest, and none of the
//! embedder's code runs in it again.

use std::ffi::{CStr, CString, c_char};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{fs, io, ptr};

use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_getfd};
use thinwall_abi::Errno;

use crate::sys::signals::caught::{Disposition, set_disposition};
use crate::sys::signals::{bit, masks};
use crate::sys::syscall::{interruptible, pointer, word};
use crate::sys::{StopWord, errno};

/// Returns the child's id, or `None` in the child. The caller must hold every lock
/// that the child will need.
pub(crate) fn fork() -> Result<Option<i32>, Errno> {
    // SAFETY: see the module's comment. The C library looks after its own locks.
    match unsafe { libc::fork() } {
        -1 => Err(errno(io::Error::last_os_error())),
        child => Ok((child != 0).then_some(child)),
    }
}

/// As `execve` takes them.
pub(super) fn array(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

/// Returns only if it fails.
pub(crate) fn execve(stop: &StopWord, path: &CStr, args: &[CString], env: &[CString]) -> Errno {
    let (args, env) = (array(args), array(env));
    let call = [pointer(path), pointer(args.as_ptr()), pointer(env.as_ptr()), 0, 0, 0];
    // SAFETY: the arrays end in null, and point to strings that outlive the call.
    unsafe { interruptible(stop, word(libc::SYS_execve), call) }.err().unwrap_or(Errno::EIO)
}

/// Runs no destructor, and nothing that the embedder has registered.
pub fn exit(status: i32) -> ! {
    // SAFETY: this has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Ends the process as the signal's default action does.
pub fn die_of(signal: i32) -> ! {
    set_disposition(signal, Disposition::Default, 0);
    masks::change(libc::SIG_UNBLOCK, bit(signal));
    // SAFETY: no pointers.
    unsafe { libc::kill(libc::getpid(), signal) };
    // The first process of a container is immune.
    exit(128 + signal)
}

fn borrow(number: RawFd) -> BorrowedFd<'static> {
    // SAFETY: see the module's comment. The calls that get it fail cleanly if it is not open.
    unsafe { BorrowedFd::borrow_raw(number) }
}

/// The descriptors that a program would inherit, if it was executed now.
pub(crate) fn inheritable_descriptors() -> Vec<RawFd> {
    let listed = fs::read_dir("/proc/self/fd").map(|entries| -> Vec<_> {
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
    });
    let mut numbers = listed.unwrap_or_else(|_| (0..1024).collect());
    numbers.retain(|number| {
        fcntl_getfd(borrow(*number)).is_ok_and(|flags| !flags.contains(FdFlags::CLOEXEC))
    });
    numbers
}

/// A copy of a descriptor, with a number from `lowest` on, that closes on exec.
pub(crate) fn dupfd_cloexec(number: RawFd, lowest: RawFd) -> Result<OwnedFd, Errno> {
    fcntl_dupfd_cloexec(borrow(number), lowest).map_err(errno)
}

/// Makes `number` refer to `file`, whatever it referred to before.
pub(crate) fn dup3(number: RawFd, file: BorrowedFd<'_>, is_inheritable: bool) -> Result<(), Errno> {
    let flags = if is_inheritable { 0 } else { libc::O_CLOEXEC };
    // SAFETY: see the module's comment.
    match unsafe { libc::dup3(file.as_raw_fd(), number, flags) } {
        -1 => Err(errno(io::Error::last_os_error())),
        _ => Ok(()),
    }
}

pub(crate) fn close(number: RawFd) {
    // SAFETY: see the module's comment.
    drop(unsafe { OwnedFd::from_raw_fd(number) });
}

/// Any of Linux's signals, also one that the host's C library keeps for itself.
pub(crate) fn signal_from(number: i32) -> Option<rustix::process::Signal> {
    // SAFETY: it is only sent to a guest's process, whose C library is another.
    (1..=crate::sys::signals::LAST)
        .contains(&number)
        .then(|| unsafe { rustix::process::Signal::from_raw_unchecked(number) })
}
