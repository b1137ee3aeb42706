//! Calls that act on the whole process.
//!
//! # Safety
//!
//! The methods of [`OwnProcess`] break what Rust assumes about descriptors and threads.

use std::ffi::{CStr, CString, c_char};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{fs, io, ptr};

use nix::unistd::{self, ForkResult};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_getfd, fcntl_setfd};
use thinwall_abi::Errno;

use super::{getpid, thread};
use crate::sys::signals::caught::{Disposition, set_disposition};
use crate::sys::signals::{bit, masks};
use crate::sys::syscall::{interruptible, pointer, word};
use crate::sys::{StopWord, errno};

/// The proof that this process has been given over to a guest.
#[derive(Clone, Copy)]
pub(crate) struct OwnProcess(());

impl OwnProcess {
    /// # Safety
    ///
    /// None of the embedder's code may run in this process again.
    pub(crate) unsafe fn assume() -> Self {
        Self(())
    }

    /// Forks, and returns the child's id, or `None` in the child. The caller must hold every lock
    /// that the child will need.
    pub(crate) fn fork(self) -> Result<Option<i32>, Errno> {
        // SAFETY: the process is ours. The C library looks after its own locks.
        Ok(match unsafe { unistd::fork() }.map_err(errno)? {
            ForkResult::Parent { child } => Some(child.as_raw()),
            ForkResult::Child => None,
        })
    }

    /// Executes a native program, and so returns only if that fails.
    pub(crate) fn execve(
        self,
        stop: &StopWord,
        path: &CStr,
        args: &[CString],
        env: &[CString],
    ) -> Errno {
        let (args, env) = (array(args), array(env));
        let call = [pointer(path), pointer(args.as_ptr()), pointer(env.as_ptr()), 0, 0, 0];
        // SAFETY: the arrays end in null, and point to strings that outlive the call.
        unsafe { interruptible(stop, word(libc::SYS_execve), call) }.err().unwrap_or(Errno::EIO)
    }

    /// The descriptors that a program would inherit, if it was executed now.
    pub(crate) fn inheritable_descriptors(self) -> Vec<RawFd> {
        let listed = fs::read_dir("/proc/self/fd").map(|entries| -> Vec<_> {
            entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
        });
        let mut numbers = listed.unwrap_or_else(|_| (0..1024).collect());
        numbers.retain(|number| {
            fcntl_getfd(self.borrow(*number)).is_ok_and(|flags| !flags.contains(FdFlags::CLOEXEC))
        });
        numbers
    }

    /// A copy of a descriptor, with a number from `lowest` on, that closes on exec.
    pub(crate) fn dupfd_cloexec(self, number: RawFd, lowest: RawFd) -> Result<OwnedFd, Errno> {
        fcntl_dupfd_cloexec(self.borrow(number), lowest).map_err(errno)
    }

    /// Makes `number` refer to `file`, whatever it referred to before.
    pub(crate) fn dup3(
        self,
        number: RawFd,
        file: BorrowedFd<'_>,
        is_inheritable: bool,
    ) -> Result<(), Errno> {
        let flags = if is_inheritable { 0 } else { libc::O_CLOEXEC };
        // SAFETY: the process is ours.
        match unsafe { libc::dup3(file.as_raw_fd(), number, flags) } {
            -1 => Err(errno(io::Error::last_os_error())),
            _ => Ok(()),
        }
    }

    /// Sets whether an executed program gets this descriptor.
    pub(crate) fn set_inheritable(self, number: RawFd, is_inheritable: bool) {
        let flags = if is_inheritable { FdFlags::empty() } else { FdFlags::CLOEXEC };
        let _ = fcntl_setfd(self.borrow(number), flags);
    }

    /// Takes ownership of an open descriptor, which then closes on exec.
    pub(crate) fn adopt(self, number: RawFd) -> OwnedFd {
        self.set_inheritable(number, false);
        // SAFETY: the process is ours.
        unsafe { OwnedFd::from_raw_fd(number) }
    }

    pub(crate) fn close(self, number: RawFd) {
        // SAFETY: the process is ours.
        drop(unsafe { OwnedFd::from_raw_fd(number) });
    }

    pub(crate) fn borrow(self, number: RawFd) -> BorrowedFd<'static> {
        // SAFETY: the process is ours. The calls that get it fail cleanly if it is not open.
        unsafe { BorrowedFd::borrow_raw(number) }
    }
}

/// Strings as `execve` takes them.
fn array(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

/// Gives the heap's free pages back to Linux.
pub(crate) fn malloc_trim() {
    // SAFETY: this has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Ends the process at once. It runs no destructor, and nothing that the embedder has registered.
pub fn exit(status: i32) -> ! {
    // SAFETY: this has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Ends the process as the signal's default action does.
pub fn die_of(signal: i32) -> ! {
    set_disposition(signal, Disposition::Default, 0);
    masks::change(libc::SIG_UNBLOCK, bit(signal));
    // Another thread would be too late for a signal that dumps core.
    // SAFETY: no pointers.
    unsafe { libc::syscall(libc::SYS_tgkill, getpid(), thread::gettid(), signal) };
    // Linux refuses a thread a real-time signal beyond `RLIMIT_SIGPENDING`, but not a process.
    // SAFETY: no pointers.
    unsafe { libc::kill(getpid(), signal) };
    // Process 1, as in a container, survives a signal that has no handler.
    exit(128 + signal)
}

/// Converts the number of any of Linux's signals, even one that the host's C library reserves.
pub(crate) fn signal_from(number: i32) -> Option<rustix::process::Signal> {
    // SAFETY: it is only sent to a guest's process, whose C library is another.
    (1..=crate::sys::signals::LAST)
        .contains(&number)
        .then(|| unsafe { rustix::process::Signal::from_raw_unchecked(number) })
}
