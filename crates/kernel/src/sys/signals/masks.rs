//! The real signal masks of the threads that guests run on.
//!
//! # Safety
//!
//! Sets are passed to Linux by reference, at their true size. These are raw
//! syscalls, because the C library hides two signals that a guest's C library uses.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::time::Duration;

use thinwall_abi::Errno;
use thinwall_abi::layout::{Siginfo, SiginfoHead, Sigset};
use zerocopy::FromZeros;

use crate::sys::signals::{FAULTS, bit, interrupts, sent_faults};
use crate::sys::syscall::{interruptible, optional, pointer, word};
use crate::sys::{StopWord, timespec};

/// The signals by which a guest traps, and the stop and notify signals.
fn for_guests() -> Sigset {
    FAULTS | interrupts::both()
}

/// The signals that the host needs on every thread: [`for_guests`], and the two of its C library.
/// Once a guest owns the process, these are only the [`FAULTS`].
pub(crate) fn reserved() -> Sigset {
    if sent_faults::is_installed() { FAULTS } else { for_guests() | bit(32) | bit(33) }
}

thread_local! {
    /// Whether [`Unblocked`] found nothing to unblock on this thread, the last time it looked.
    static WAS_OPEN: Cell<bool> = const { Cell::new(false) };
}

/// A guard that unblocks the signals which a guest needs, on a thread of the embedder's. Those that
/// were blocked are blocked again when it is dropped.
pub(crate) struct Unblocked(Sigset);

impl Unblocked {
    pub(crate) fn new() -> Self {
        let blocked = change(libc::SIG_UNBLOCK, for_guests()) & for_guests();
        WAS_OPEN.set(blocked == 0);
        Self(blocked)
    }

    /// As [`new`](Self::new), but does nothing if this thread had nothing to unblock last time.
    /// That is so on most threads, and the syscall takes longer than a call into a guest.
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

/// Calls `rt_sigprocmask`, and returns the previous mask.
pub(crate) fn change(how: c_int, set: Sigset) -> Sigset {
    let mut before: Sigset = 0;
    // SAFETY: see the module's comment.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &set, &mut before, size_of::<Sigset>()) };
    before
}

/// Blocks exactly these signals, except the reserved ones, and returns the previous mask.
pub(crate) fn set(blocked: Sigset) -> Sigset {
    change(libc::SIG_SETMASK, blocked & !reserved())
}

/// Blocks all but the reserved signals on a thread of our own, and returns the previous mask. None
/// of the host's is then handled there, and a guest's `SIGPIPE` cannot kill the host.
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
    let set = bit(signal);
    let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    let info = ptr::null_mut::<c_void>();
    // SAFETY: see the module's comment.
    let taken =
        unsafe { libc::syscall(libc::SYS_rt_sigtimedwait, &set, info, &now, size_of::<Sigset>()) };
    taken == signal.into()
}

/// Takes one of the signals in `set`, and waits for one if need be.
pub(crate) fn rt_sigtimedwait(
    stop: &StopWord,
    set: Sigset,
    timeout: Option<Duration>,
) -> Result<SiginfoHead, Errno> {
    let mut info = Siginfo::new_zeroed();
    let mut timeout = timeout.map(timespec);
    let args = [
        pointer(&set),
        optional(Some(&mut info)),
        optional(timeout.as_mut()),
        size_of::<Sigset>(),
        0,
        0,
    ];
    // SAFETY: both structs have Linux's layout. See also the module's comment.
    unsafe { interruptible(stop, word(libc::SYS_rt_sigtimedwait), args) }.map(|_| info.head)
}
