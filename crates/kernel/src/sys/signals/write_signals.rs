//! Keeps the signals that a guest's write raises from killing the host.
//!
//! A write to a closed pipe raises `SIGPIPE`, and one beyond `RLIMIT_FSIZE` raises
//! `SIGXFSZ`. A thread that was started for a guest blocks both, but doing that on the embedder's
//! would cost two syscalls for each call into a guest.
//!
//! # Safety
//!
//! The handler makes only async-signal-safe calls.

use std::ffi::{c_int, c_void};

use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};
use thinwall_os::signals::action_of;

use crate::sys::arch;

/// Installs the handler for both signals, except for one that the host ignores or handles.
pub(crate) fn install() {
    let action = SigAction::new(
        SigHandler::SigAction(on_signal),
        SaFlags::SA_ONSTACK | SaFlags::SA_RESTART,
        SigSet::empty(),
    );
    for signal in [Signal::SIGPIPE, Signal::SIGXFSZ] {
        if action_of(signal as c_int).sa_sigaction == libc::SIG_DFL {
            // SAFETY: see the module's comment.
            unsafe { signal::sigaction(signal, &action) }.expect("these signals can be caught");
        }
    }
}

/// Ignores a signal that arrives just as a guest's syscall returns. Any other gets the default
/// action.
extern "C" fn on_signal(signal: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: Linux passed a valid context. See also the module's comment.
    unsafe {
        let after_syscall = arch::syscall_window(&mut *context.cast()).end;
        if arch::program_counter(&mut *context.cast()).read() != after_syscall
            && let Ok(signal) = Signal::try_from(signal)
        {
            let _ = signal::signal(signal, SigHandler::SigDfl).and_then(|_| signal::raise(signal));
        }
    }
}
