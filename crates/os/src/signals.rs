//! Installing a signal handler in front of another.
#![expect(unsafe_code, reason = "installs and calls signal handlers")]

use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use libc::{SIGSEGV, sigaction, siginfo_t};

/// A handler that is installed with `SA_SIGINFO`.
pub type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// What the process does with a signal now.
pub fn action_of(signal: c_int) -> sigaction {
    // SAFETY: zeroes are a valid `sigaction`, and this call only reads the current one.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

/// Whether the process ignores a signal.
pub fn is_ignored(signal: c_int) -> bool {
    action_of(signal).sa_sigaction == libc::SIG_IGN
}

/// Installs a handler that runs on the alternate stack.
///
/// # Safety
///
/// `handler` must be async-signal-safe.
pub unsafe fn set_handler(signal: c_int, handler: Handler, flags: c_int) {
    // SAFETY: zeroes are a valid `sigaction`, with an empty mask.
    let mut action: sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = (handler as *const ()).expose_provenance();
    action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | flags;
    // SAFETY: the caller vouches for the handler.
    let result = unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
    assert_eq!(result, 0, "signal {signal} can be caught");
}

/// Does what `action` would have done with the signal.
///
/// # Safety
///
/// The last three arguments must be those of a handler.
pub unsafe fn chain(action: &sigaction, signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let handler = ptr::with_exposed_provenance::<()>(action.sa_sigaction);
    // SAFETY: the action came from Linux, and its flags give the handler's type.
    unsafe {
        if matches!(action.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN) {
            libc::sigaction(signal, action, ptr::null_mut());
            // A fault will recur by itself, with its address intact.
            if (*info).si_code <= 0 {
                libc::raise(signal);
            }
        } else if action.sa_flags & libc::SA_SIGINFO != 0 {
            mem::transmute::<*const (), Handler>(handler)(signal, info, context);
        } else {
            mem::transmute::<*const (), extern "C" fn(c_int)>(handler)(signal);
        }
    }
}

/// Hands a fault to the handler of SIGSEGV, the only one for which Wasmtime
/// listens, and returns whether that made a trap of it.
///
/// # Safety
///
/// The arguments must be those of a handler, for a fault.
pub unsafe fn trap_as_segv(info: *mut siginfo_t, context: *mut c_void) -> bool {
    type Registers = [u8; size_of::<libc::mcontext_t>()];

    // SAFETY: Linux passed a valid context, and the arguments describe a fault.
    unsafe {
        let registers =
            (&raw const (*context.cast::<libc::ucontext_t>()).uc_mcontext).cast::<Registers>();
        let before = registers.read();
        chain(&action_of(SIGSEGV), SIGSEGV, info, context);
        // A handler that leaves the registers alone has made no trap: the fault would only recur.
        registers.read() != before
    }
}
