//! The real signal masks of the threads that guests run on.
//!
//! # Safety
//!
//! Sets are passed to Linux by reference, at their true size. These are raw
//! syscalls, because the C library hides two signals that a guest's has uses for.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;

use thinwall_abi::layout::Sigset;

use crate::sys::signals::{bit, interrupts};

/// The signals by which a guest traps, or is interrupted. Linux kills a process that faults
/// with one of the former blocked.
fn for_guests() -> Sigset {
    let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];
    faults.into_iter().map(bit).sum::<Sigset>() | interrupts::both()
}

/// The signals that the host needs on every thread: those, and its C library's.
pub(crate) fn reserved() -> Sigset {
    for_guests() | bit(32) | bit(33)
}

thread_local! {
    /// Whether [`Unblocked`] has found nothing to do on this thread, the last time it looked.
    static WAS_OPEN: Cell<bool> = const { Cell::new(false) };
}

/// Lets a guest run on a thread of the embedder's, whatever signals that has blocked. They are
/// blocked again when this is dropped.
pub(crate) struct Unblocked(Sigset);

impl Unblocked {
    pub(crate) fn new() -> Self {
        let blocked = change(libc::SIG_UNBLOCK, for_guests()) & for_guests();
        WAS_OPEN.set(blocked == 0);
        Self(blocked)
    }

    /// Saves the syscall, which takes longer than a call into a guest, on most threads.
    #[inline]
    pub(crate) fn if_needed_last_time() -> Option<Self> {
        (!WAS_OPEN.get()).then(Self::new)
    }
}

impl Drop for Unblocked {
    fn drop(&mut self) {
        if self.0 != 0 {
            change(libc::SIG_BLOCK, self.0);
            WAS_OPEN.set(false);
        }
    }
}

/// Returns the mask before.
pub(crate) fn change(how: c_int, set: Sigset) -> Sigset {
    let mut before: Sigset = 0;
    // SAFETY: see the module's comment.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &set, &mut before, size_of::<Sigset>()) };
    before
}

/// Blocks exactly these, but for the reserved ones, and returns the mask before.
pub(crate) fn set(blocked: Sigset) -> Sigset {
    change(libc::SIG_SETMASK, blocked & !reserved())
}

/// Blocks the host's signals on a thread of our own, so that none is handled
/// there, and so that a SIGPIPE that a guest earns cannot kill the host.
pub(crate) fn block_host_signals() -> Sigset {
    set(Sigset::MAX)
}

pub(crate) fn pending() -> Sigset {
    let mut set: Sigset = 0;
    // SAFETY: see the module's comment.
    unsafe { libc::syscall(libc::SYS_rt_sigpending, &mut set, size_of::<Sigset>()) };
    set
}

/// Takes `signal` if it is blocked and pending.
pub(crate) fn take_pending(signal: c_int) -> bool {
    let (set, now) = (bit(signal), libc::timespec { tv_sec: 0, tv_nsec: 0 });
    let info = ptr::null_mut::<c_void>();
    // SAFETY: see the module's comment.
    let taken =
        unsafe { libc::syscall(libc::SYS_rt_sigtimedwait, &set, info, &now, size_of::<Sigset>()) };
    taken == signal.into()
}
