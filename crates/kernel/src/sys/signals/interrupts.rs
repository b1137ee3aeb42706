//! The two real-time signals by which one thread interrupts a guest's thread.
//!
//! The *notify signal* has the guest look at its own signals. It must leave the host's syscalls
//! alone, and so has `SA_RESTART`. The *stop signal* ends the guest, and makes whatever syscall the
//! thread is blocked in fail with `EINTR`.
//!
//! # Safety
//!
//! The handlers change only the interrupted context, and what [`preempt`] does.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use thinwall_abi::layout::Sigset;
use thinwall_os::signals::{action_of, set_handler};

use crate::sys::arch;
use crate::sys::signals::{bit, preempt};

/// The numbers that [`install`] has chosen.
struct Signals {
    stop: c_int,
    notify: c_int,
}

static SIGNALS: OnceLock<Signals> = OnceLock::new();

/// Whether `SIGBUS` has ever stood in for the stop signal.
static HAS_SENT_SIGBUS: AtomicBool = AtomicBool::new(false);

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

/// The set of the stop and notify signals, which is empty before [`install`].
pub(crate) fn both() -> Sigset {
    SIGNALS.get().map_or(0, |signals| bit(signals.stop) | bit(signals.notify))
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
    SIGNALS.get().inspect(|signals| _ = send(thread, signals.notify));
}

/// Sends a thread the stop signal, or `SIGBUS` in its place.
pub(crate) fn stop(thread: libc::pid_t) {
    // Beyond `RLIMIT_SIGPENDING`, which all of a user's processes share, Linux refuses a
    // real-time signal. It never refuses a standard one.
    if let Some(Err(error)) = SIGNALS.get().map(|signals| send(thread, signals.stop))
        && error.kind() == io::ErrorKind::WouldBlock
    {
        HAS_SENT_SIGBUS.store(true, Ordering::SeqCst);
        let _ = send(thread, libc::SIGBUS);
    }
}

/// Whether this is a `SIGBUS` that stands in for the stop signal. Its sender may be 0, since Linux
/// drops that when the queue is full.
pub(crate) fn is_stop(info: &libc::siginfo_t) -> bool {
    info.si_signo == libc::SIGBUS
        && matches!(info.si_code, libc::SI_USER | libc::SI_TKILL)
        && HAS_SENT_SIGBUS.load(Ordering::SeqCst)
        // SAFETY: signals with these codes have a sender.
        && [0, crate::sys::getpid()].contains(&unsafe { info.si_pid() })
}

fn send(thread: libc::pid_t, signal: c_int) -> io::Result<()> {
    // SAFETY: the signal has our handler.
    match unsafe { libc::syscall(libc::SYS_tgkill, crate::sys::getpid(), thread, signal) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
