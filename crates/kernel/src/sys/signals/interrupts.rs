//! The two real-time signals by which one thread interrupts a guest's thread.
//!
//! The *notify signal* has the guest look at its own signals. It must leave the host's syscalls
//! alone, and so has `SA_RESTART`. The *stop signal* ends the guest, and makes whatever syscall the
//! thread is blocked in fail with `EINTR`.
//!
//! In a process that a guest owns, the real-time signals are the guest's. [`STOP_STAND_IN`] and
//! [`NOTIFY_STAND_IN`] serve there, which the host has to catch anyway.
//!
//! # Safety
//!
//! The handlers change only the interrupted context, and what [`preempt`] does.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use thinwall_abi::layout::Sigset;
use thinwall_os::signals::{action_of, set_handler};

use crate::sys::arch;
use crate::sys::signals::{bit, preempt, sent_faults};

/// The numbers that [`install`] has chosen.
struct Signals {
    stop: c_int,
    notify: c_int,
}

static SIGNALS: OnceLock<Signals> = OnceLock::new();

pub(super) const STOP_STAND_IN: c_int = libc::SIGBUS;
const NOTIFY_STAND_IN: c_int = libc::SIGFPE;

/// The set of the stand-ins that have ever been sent.
static STAND_INS_SENT: AtomicU64 = AtomicU64::new(0);

/// Reserves two real-time signals that have no handler yet.
pub(crate) fn install() -> Result<(), &'static str> {
    // Programs count up from the first one, and debuggers take the last.
    let mut free = (libc::SIGRTMIN()..libc::SIGRTMAX() - 3)
        .rev()
        .filter(|&signal| action_of(signal).sa_sigaction == libc::SIG_DFL);
    let (stop, notify) =
        free.next().zip(free.next()).ok_or("two real-time signals must be free, to stop guests")?;
    // SAFETY: see the module's comment.
    unsafe {
        set_handler(stop, on_stop, 0);
        set_handler(notify, on_notify, libc::SA_RESTART);
    }
    SIGNALS.get_or_init(|| Signals { stop, notify });
    Ok(())
}

/// The real-time signals, unless they are not installed yet, or a guest owns the process.
fn real_time() -> Option<&'static Signals> {
    SIGNALS.get().filter(|_| !sent_faults::is_installed())
}

/// The set of the real-time signals that are in use.
pub(crate) fn both() -> Sigset {
    real_time().map_or(0, |signals| bit(signals.stop) | bit(signals.notify))
}

unsafe extern "C" fn on_notify(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: Linux passed a valid context.
    unsafe { arch::interrupt(&mut *context.cast()) }
}

/// The handler of the stop signal.
///
/// # Safety
///
/// The arguments must be those of a handler.
pub(crate) unsafe extern "C" fn on_stop(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: Linux passed a valid context.
    unsafe {
        arch::interrupt(&mut *context.cast());
        preempt::preempt(&mut *context.cast());
    }
}

pub(crate) fn notify(thread: libc::pid_t) {
    match real_time() {
        Some(signals) => _ = send(thread, signals.notify),
        None => send_stand_in(thread, NOTIFY_STAND_IN),
    }
}

/// Sends a thread the stop signal, or its stand-in.
pub(crate) fn stop(thread: libc::pid_t) {
    // Beyond `RLIMIT_SIGPENDING`, which all of a user's processes share, Linux refuses a
    // real-time signal. It never refuses a standard one.
    let is_refused = |error: io::Error| error.kind() == io::ErrorKind::WouldBlock;
    if real_time().is_none_or(|signals| send(thread, signals.stop).is_err_and(is_refused)) {
        send_stand_in(thread, STOP_STAND_IN);
    }
}

fn send_stand_in(thread: libc::pid_t, signal: c_int) {
    // Before that, the signal has no handler.
    if SIGNALS.get().is_some() {
        STAND_INS_SENT.fetch_or(bit(signal), Ordering::SeqCst);
        let _ = send(thread, signal);
    }
}

/// Whether this signal stands in for the stop or the notify signal.
pub(crate) fn is_stand_in(info: &libc::siginfo_t) -> bool {
    let sender = match info.si_code {
        libc::SI_TKILL => crate::sys::getpid(),
        // Linux drops the details when its queue is full.
        libc::SI_USER => 0,
        _ => return false,
    };
    // SAFETY: signals with these codes have a sender.
    STAND_INS_SENT.load(Ordering::SeqCst) & bit(info.si_signo) != 0
        && unsafe { info.si_pid() } == sender
}

fn send(thread: libc::pid_t, signal: c_int) -> io::Result<()> {
    // SAFETY: the signal has our handler.
    match unsafe { libc::syscall(libc::SYS_tgkill, crate::sys::getpid(), thread, signal) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
