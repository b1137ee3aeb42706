//! Catches a `SIGSEGV`, `SIGBUS`, `SIGILL` or `SIGFPE` that is no fault, for a guest that owns its
//! process.
//!
//! Traps need these signals, so Linux must neither block nor ignore them. One that a process or a
//! timer has sent is noted here, and then joins the guest's own queue, where its action and its mask
//! apply. A fault goes on to the handler that was there before.
//!
//! # Safety
//!
//! The handler uses only constant-initialised thread-locals and async-signal-safe calls.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, sigaction, siginfo_t};
use thinwall_abi::layout::{SiginfoHead, Sigset};
use thinwall_os::signals::{action_of, chain};

use crate::sys::signals::caught::{Disposition, set_disposition};
use crate::sys::signals::{FAULTS, actions, bit, fatal, interrupts, masks};
use crate::sys::{current, getpid};

const SIGNALS: [c_int; 4] = [SIGILL, SIGBUS, SIGFPE, SIGSEGV];

/// The actions that [`SIGNALS`] had before [`install`].
static PREVIOUS: OnceLock<[sigaction; 4]> = OnceLock::new();

thread_local! {
    /// The details of each of [`SIGNALS`], and the process that has got it. The handler writes one
    /// only after it has added the signal to `NOTED`, and the thread reads it before it removes the
    /// signal.
    static DETAILS: [Cell<Option<(SiginfoHead, i32)>>; 4] = const { [const { Cell::new(None) }; 4] };
    static NOTED: AtomicU64 = const { AtomicU64::new(0) };
    /// The signals that end the process as soon as they reach this thread.
    static DEADLY: Cell<Sigset> = const { Cell::new(0) };
}

/// Installs the handler in front of all others. From then on the host needs no other signals.
pub(crate) fn install() {
    PREVIOUS.get_or_init(|| SIGNALS.map(action_of));
    for signal in SIGNALS {
        let restart = if signal == interrupts::STOP_STAND_IN { 0 } else { libc::SA_RESTART };
        let handler = (on_signal as *const ()).expose_provenance();
        // SAFETY: see the module's comment.
        unsafe { actions::set(signal, handler, libc::SA_NODEFER | restart) };
    }
}

pub(crate) fn is_installed() -> bool {
    PREVIOUS.get().is_some()
}

/// Sets the signals that end the process at once. A guest without polls might never take them.
pub(crate) fn set_deadly(signals: Sigset) {
    DEADLY.set(signals);
}

/// Takes a signal that has been noted on this thread, if any.
pub(crate) fn take() -> Option<SiginfoHead> {
    NOTED.with(|noted| {
        let index = SIGNALS.iter().position(|signal| noted.load(SeqCst) & bit(*signal) != 0)?;
        let info = DETAILS.with(|details| details[index].get());
        noted.fetch_and(!bit(SIGNALS[index]), SeqCst);
        // A forked child has a copy of what its parent had noted.
        info.filter(|(_, process)| *process == getpid()).map(|(info, _)| info).or_else(take)
    })
}

/// Has Linux ignore and block these of the signals while `execute` runs, so that a native program
/// inherits that. `execute` must not touch a guest's memory.
pub(crate) fn handing_over<R>(ignored: Sigset, blocked: Sigset, execute: impl FnOnce() -> R) -> R {
    if (ignored | blocked) & FAULTS == 0 {
        return execute();
    }
    for signal in SIGNALS.into_iter().filter(|signal| ignored & bit(*signal) != 0) {
        set_disposition(signal, Disposition::Ignore, 0);
    }
    masks::change(libc::SIG_BLOCK, blocked & FAULTS);
    let result = execute();
    install();
    masks::change(libc::SIG_UNBLOCK, FAULTS);
    result
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let index = SIGNALS.iter().position(|own| *own == signal);
    let Some((previous, index)) = PREVIOUS.get().zip(index) else { return };
    // SAFETY: the arguments are those that Linux gave this handler. See also the module's comment.
    unsafe {
        if (*info).si_code > 0 {
            return chain(&previous[index], signal, info, context);
        }
        if !interrupts::is_stand_in(&*info) {
            if DEADLY.get() & bit(signal) != 0 || fatal::is_overdue(&*info) {
                fatal::on_signal(signal, info, context);
            }
            note(index, info.cast::<SiginfoHead>().read(), &mut *context.cast());
        }
        // Linux merges a stand-in with the same signal from another sender, so this may be both.
        interrupts::on_stop(signal, info, context);
    }
}

/// Keeps a signal for [`take`], and has the guest look at its signals.
fn note(index: usize, info: SiginfoHead, context: &mut libc::ucontext_t) {
    let signal = info.si_signo;
    if !current::runs_guest() {
        // Block the signal, now and after the handler, and send it again for another thread.
        masks::change(libc::SIG_BLOCK, bit(signal));
        // SAFETY: the mask is part of the context, and the call takes no pointer.
        unsafe {
            libc::sigaddset(&mut context.uc_sigmask, signal);
            libc::kill(getpid(), signal);
        }
        return;
    }
    if NOTED.with(|noted| noted.fetch_or(bit(signal), SeqCst)) & bit(signal) == 0 {
        DETAILS.with(|details| details[index].set(Some((info, getpid()))));
    }
    // Only a poll would clear the interrupt word again.
    if current::has_polls() {
        current::set_interrupt();
    }
}
