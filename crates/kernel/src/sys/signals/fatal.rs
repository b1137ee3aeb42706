//! Carries out the default action of a signal that ends the process, where Linux's will not do.
//!
//! Linux would leave the descendants of a guest that has a timeout running. And for process 1,
//! as in a container, it takes no default action at all.
//!
//! # Safety
//!
//! The handler makes only async-signal-safe calls, and never returns.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use rustix::process::{Pid, getpid};
use thinwall_os::signals::action_of;

use crate::sys::descendants::Descendants;
use crate::sys::process;
use crate::sys::signals::caught::{Disposition, set_disposition};
use crate::sys::signals::{HARMLESS, SUSPENDING, UNCATCHABLE, bit, masks};

/// The signal for a timer that ends the process as timed out. Linux never has it blocked or ignored.
pub(crate) const OVERDUE: c_int = libc::SIGILL;

/// The `sigev_value` of the host's timers. That of a guest's has only 32 bits.
pub(crate) const HOSTS_TIMER: usize = usize::MAX;

/// The exit status after a timeout, as timeout(1) has it.
const TIMED_OUT: i32 = 124;

/// The descendants to kill before the process ends, and the id of the process whose they are. The
/// id is needed because a forked child inherits the handler.
static DOOMED: OnceLock<(Pid, Descendants)> = OnceLock::new();

fn is_fatal(signal: c_int) -> bool {
    bit(signal) & (HARMLESS | SUSPENDING | UNCATCHABLE | masks::reserved()) == 0
}

/// Has `descendants` killed before a signal ends the process. This holds for [`OVERDUE`], and for
/// each signal whose disposition is set from [`default_for`] afterwards.
pub(crate) fn kill_first(descendants: Descendants) -> &'static Descendants {
    &DOOMED.get_or_init(|| (getpid(), descendants)).1
}

/// The real disposition that stands for a guest's `SIG_DFL`.
pub(crate) fn default_for(signal: c_int) -> Disposition {
    if is_fatal(signal) && (DOOMED.get().is_some() || getpid().is_init()) {
        Disposition::Fatal
    } else {
        Disposition::Default
    }
}

/// If this is process 1, makes each signal that would end another process end this one too, with
/// the status 128 plus its number. Signals that are handled or ignored stay so.
pub fn end_on_signals_as_init() {
    if getpid().is_init() {
        // The real-time signals must stay free, to stop guests with.
        (1..libc::SIGRTMIN())
            .filter(|&signal| is_fatal(signal) && action_of(signal).sa_sigaction == libc::SIG_DFL)
            .for_each(|signal| set_disposition(signal, Disposition::Fatal, 0));
    }
}

/// Whether this is the signal of the timer that ends the process as timed out.
pub(super) fn is_overdue(info: &libc::siginfo_t) -> bool {
    (info.si_signo, info.si_code) == (OVERDUE, libc::SI_TIMER)
        // SAFETY: a timer's signal has a value.
        && unsafe { info.si_value() }.sival_ptr.addr() == HOSTS_TIMER
}

/// Kills the descendants, if there are any to kill, and then ends the process.
pub(crate) unsafe extern "C" fn on_signal(
    signal: c_int,
    info: *mut libc::siginfo_t,
    _: *mut c_void,
) {
    if let Some((_, descendants)) = DOOMED.get().filter(|(owner, _)| *owner == getpid()) {
        descendants.kill();
    }
    // SAFETY: Linux passed a valid `siginfo_t`.
    if is_overdue(unsafe { &*info }) {
        process::exit(TIMED_OUT);
    }
    process::die_of(signal)
}
