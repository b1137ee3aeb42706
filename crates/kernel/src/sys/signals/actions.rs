//! `rt_sigaction` as a raw syscall, because the C library hides two signals that a guest's C library
//! uses.
//!
//! # Safety
//!
//! Actions are passed to Linux by reference, in Linux's layout.

use std::ffi::c_int;
use std::ptr;
use std::sync::LazyLock;

use thinwall_abi::layout::Sigset;
use thinwall_os::signals::action_of;

use crate::sys::signals::masks;
use crate::sys::syscall::{optional, word};

const SA_RESTORER: usize = 0x0400_0000;

/// Linux's `struct sigaction`.
#[derive(Default)]
#[repr(C)]
struct Action {
    handler: libc::sighandler_t,
    flags: usize,
    restorer: usize,
    mask: Sigset,
}

fn get(signal: c_int) -> Action {
    let mut old = Action::default();
    let to = optional(Some(&mut old));
    // SAFETY: see the module's comment.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, 0_usize, to, size_of::<Sigset>()) };
    old
}

/// A signal's handler, `SIG_DFL` or `SIG_IGN`.
pub(crate) fn handler_of(signal: c_int) -> libc::sighandler_t {
    get(signal).handler
}

/// Sets a signal's action. A handler runs on the alternate stack, with all but the reserved signals
/// blocked.
///
/// # Safety
///
/// `handler` must be `SIG_DFL`, `SIG_IGN`, or async-signal-safe and fit for `SA_SIGINFO`.
pub(super) unsafe fn set(signal: c_int, handler: libc::sighandler_t, flags: c_int) {
    let flags = word((flags | libc::SA_SIGINFO | libc::SA_ONSTACK).cast_unsigned());
    let mut new = Action { handler, flags, restorer: 0, mask: !masks::reserved() };
    // A handler returns through a routine of the C library's. Setting any action through that
    // library reveals the routine.
    if ![libc::SIG_DFL, libc::SIG_IGN].contains(&handler) {
        static MODEL: LazyLock<Action> = LazyLock::new(|| {
            // SAFETY: this sets the action that the signal has already.
            unsafe { libc::sigaction(libc::SIGSEGV, &action_of(libc::SIGSEGV), ptr::null_mut()) };
            get(libc::SIGSEGV)
        });
        new.flags |= MODEL.flags & SA_RESTORER;
        new.restorer = MODEL.restorer;
    }
    // SAFETY: the caller vouches for the handler. See also the module's comment.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &new, 0_usize, size_of::<Sigset>()) };
}
