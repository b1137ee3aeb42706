//! The real signal masks of the threads that guests run on, and the signal that
//! interrupts them.
//!
//! # Safety
//!
//! Sets are passed to Linux by reference, at their true size. These are raw
//! syscalls, because the C library hides two signals that a guest's has uses for.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use thinwall_memory::signals;

use super::arch;
use crate::signals::{Set, bit};

static STOP_SIGNAL: OnceLock<c_int> = OnceLock::new();

/// Reserves a real-time signal that has no handler yet.
pub(super) fn install_stop_handler() -> Result<(), &'static str> {
    // Programs count up from the first one, and debuggers take the last.
    let signal = (libc::SIGRTMIN()..libc::SIGRTMAX() - 3)
        .rev()
        .find(|&signal| signals::action_of(signal).sa_sigaction == libc::SIG_DFL)
        .ok_or("no real-time signal is free to interrupt guests with")?;
    // SAFETY: the handler only changes the interrupted context.
    unsafe { signals::set_handler(signal, on_stop, libc::SA_RESTART) };
    STOP_SIGNAL.get_or_init(|| signal);
    Ok(())
}

unsafe extern "C" fn on_stop(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: Linux passed a valid context.
    unsafe { arch::interrupt(&mut *context.cast()) }
}

pub(super) fn stop_signal() -> Set {
    STOP_SIGNAL.get().map_or(0, |signal| bit(*signal))
}

pub(super) fn interrupt(thread: libc::pid_t) {
    if let Some(&signal) = STOP_SIGNAL.get() {
        // SAFETY: the signal has our handler.
        unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, signal) };
    }
}

/// The signals that the host needs on every thread: Wasmtime's, its C library's and ours.
pub(crate) fn reserved() -> Set {
    let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];
    faults.into_iter().chain([32, 33]).map(bit).sum::<Set>() | stop_signal()
}

/// Returns the mask before.
pub(super) fn change(how: c_int, set: Set) -> Set {
    let mut before: Set = 0;
    // SAFETY: see the module's comment.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &set, &mut before, size_of::<Set>()) };
    before
}

/// Blocks exactly these, but for the reserved ones, and returns the mask before.
pub(crate) fn set(blocked: Set) -> Set {
    change(libc::SIG_SETMASK, blocked & !reserved())
}

/// Blocks the host's signals on a thread of our own, so that none is handled
/// there, and so that a SIGPIPE that a guest earns cannot kill the host.
pub(crate) fn block_host_signals() -> Set {
    set(Set::MAX)
}

pub(crate) fn pending() -> Set {
    let mut set: Set = 0;
    // SAFETY: see the module's comment.
    unsafe { libc::syscall(libc::SYS_rt_sigpending, &mut set, size_of::<Set>()) };
    set
}

/// Takes `signal` if it is blocked and pending.
pub(crate) fn take_pending(signal: c_int) -> bool {
    let (set, now) = (bit(signal), libc::timespec { tv_sec: 0, tv_nsec: 0 });
    let info = ptr::null_mut::<c_void>();
    // SAFETY: see the module's comment.
    let taken =
        unsafe { libc::syscall(libc::SYS_rt_sigtimedwait, &set, info, &now, size_of::<Set>()) };
    taken == signal.into()
}
