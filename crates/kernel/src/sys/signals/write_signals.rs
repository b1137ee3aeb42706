//! Keeps the signals that a guest's write raises from killing the host.
//!
//! A write to a closed pipe raises `SIGPIPE`, and one beyond `RLIMIT_FSIZE` raises
//! `SIGXFSZ`. A thread of our own blocks both, but doing that on the embedder's
//! would cost two syscalls for each call into a guest.
//!
//! # Safety
//!
//! The handler makes only async-signal-safe calls.

use std::ffi::{c_int, c_void};

use thinwall_os::signals::{action_of, set_handler};

use crate::sys::arch;

/// Leaves a signal alone if the host ignores or handles it.
pub(crate) fn install() {
    for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
        if action_of(signal).sa_sigaction == libc::SIG_DFL {
            // SAFETY: see the module's comment.
            unsafe { set_handler(signal, on_signal, libc::SA_RESTART) };
        }
    }
}

/// Does nothing as a guest's syscall returns, and otherwise takes the default action.
unsafe extern "C" fn on_signal(signal: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: Linux passed a valid context. See also the module's comment.
    unsafe {
        let after_syscall = arch::syscall_window(&mut *context.cast()).end;
        if arch::program_counter(&mut *context.cast()).read() != after_syscall {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
