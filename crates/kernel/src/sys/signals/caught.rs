//! Catches real signals, for a guest that owns its process.
//!
//! The real handler notes one signal for its thread, sets that thread's interrupt word, and returns
//! with all but the reserved signals blocked. The guest's handler runs at the next poll, and that
//! is when the real mask is set again.
//!
//! # Safety
//!
//! The handler uses only constant-initialised thread-locals and raw syscalls.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use thinwall_abi::layout::{SiginfoHead, Sigset};

use crate::sys::signals::{actions, fatal, masks};
use crate::sys::{arch, current, thread};

thread_local! {
    static CAUGHT: Cell<Option<SiginfoHead>> = const { Cell::new(None) };
    /// The handler writes `CAUGHT` only while this is false, and the thread reads
    /// it only while this is true.
    static IS_FULL: AtomicBool = const { AtomicBool::new(false) };
}

/// What the process does with a real signal.
#[derive(Clone, Copy)]
pub(crate) enum Disposition {
    Default,
    Ignore,
    /// Note the signal for the guest's handler.
    Catch,
    /// The default action, carried out by [`fatal::on_signal`].
    Fatal,
}

/// Sets a signal's real action. Of `flags`, only `SA_NOCLDSTOP` and `SA_NOCLDWAIT` count.
pub(crate) fn set_disposition(signal: c_int, disposition: Disposition, flags: c_int) {
    let handler = match disposition {
        Disposition::Default => libc::SIG_DFL,
        Disposition::Ignore => libc::SIG_IGN,
        Disposition::Catch => (on_signal as *const ()).expose_provenance(),
        Disposition::Fatal => (fatal::on_signal as *const ()).expose_provenance(),
    };
    let flags = libc::SA_RESTART | flags & (libc::SA_NOCLDSTOP | libc::SA_NOCLDWAIT);
    // SAFETY: see the comments of this module and of `fatal`.
    unsafe { actions::set(signal, handler, flags) };
}

/// Takes the signal that has been caught on this thread, if any. The handler has then blocked
/// signals, so the caller must set the real mask again.
pub(crate) fn take() -> Option<SiginfoHead> {
    IS_FULL.with(|is_full| {
        let info = is_full.load(Ordering::SeqCst).then(|| CAUGHT.get())??;
        is_full.store(false, Ordering::SeqCst);
        Some(info)
    })
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: Linux passed a valid context and `siginfo_t`. See also the module's comment.
    unsafe {
        let context = &mut *context.cast::<libc::ucontext_t>();
        let errno = *libc::__errno_location();
        (&raw mut context.uc_sigmask).cast::<Sigset>().write(!masks::reserved());
        if !current::set_interrupt() {
            // This thread is not the guest's, so send the signal again. With the new mask, Linux
            // will choose another thread.
            libc::kill(crate::sys::getpid(), signal);
        } else if IS_FULL.with(|is_full| is_full.load(Ordering::SeqCst)) {
            // The last signal has not been taken, but the thread has set its mask since. Queue this
            // one in Linux again.
            libc::syscall(
                libc::SYS_rt_tgsigqueueinfo,
                crate::sys::getpid(),
                thread::gettid(),
                signal,
                info,
            );
        } else {
            CAUGHT.set(Some(info.cast::<SiginfoHead>().read()));
            IS_FULL.with(|is_full| is_full.store(true, Ordering::SeqCst));
        }
        arch::interrupt(context);
        *libc::__errno_location() = errno;
    }
}
