//! Keeps a guest's faults from killing the host.
//!
//! A guest can protect its pages, and truncate a file that it has mapped.
//! Touching such a page then raises a signal in one of four places:
//!
//! - in our copy routine, which is made to return an error;
//! - in the guest's code, where Wasmtime makes a trap of SIGSEGV but does not
//!   listen for SIGBUS;
//! - in a guest's code that rustc has compiled, which no engine knows of;
//! - in the host's code, where Wasmtime carries out `memory.copy` and the like.
//!
//! # Safety
//!
//! The handler uses only atomics, a constant-initialised thread-local and
//! async-signal-safe calls. Any other fault goes to the handler that was there
//! before.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::OnceLock;

use libc::{SIGBUS, SIGSEGV, sigaction, siginfo_t};
use thinwall_os::signals::{action_of, chain, set_handler, trap_as_segv};

use crate::sys::arch;
use crate::sys::signals::{fault_recovery, interrupts, preempt};

/// What the fault handler needs, gathered when it is installed.
struct Installed {
    previous_segv: sigaction,
    previous_bus: sigaction,
    /// The code of this program and its libraries. A guest's is elsewhere.
    host_code: Vec<Range<usize>>,
}

static INSTALLED: OnceLock<Installed> = OnceLock::new();

pub(crate) fn install() {
    INSTALLED.get_or_init(|| Installed {
        previous_segv: action_of(SIGSEGV),
        previous_bus: action_of(SIGBUS),
        host_code: host_code(),
    });
    for signal in [SIGSEGV, SIGBUS] {
        // SAFETY: see the module's comment.
        unsafe { set_handler(signal, on_fault, libc::SA_NODEFER) };
    }
}

fn host_code() -> Vec<Range<usize>> {
    unsafe extern "C" fn collect(
        info: *mut libc::dl_phdr_info,
        _: usize,
        out: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and `out` is the vector below.
        let (info, out) = unsafe { (&*info, &mut *out.cast::<Vec<Range<usize>>>()) };
        // SAFETY: the description gives the number of its headers.
        let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        out.extend(
            headers
                .iter()
                .filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0)
                .filter_map(|header| {
                    let start =
                        usize::try_from(info.dlpi_addr.wrapping_add(header.p_vaddr)).ok()?;
                    Some(start..start + usize::try_from(header.p_memsz).ok()?)
                }),
        );
        0
    }

    let mut ranges = Vec::<Range<usize>>::new();
    // SAFETY: the callback expects exactly this pointer.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut ranges).cast()) };
    ranges
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Some(installed) = INSTALLED.get() else { return };
    let previous =
        if signal == SIGBUS { &installed.previous_bus } else { &installed.previous_segv };
    // SAFETY: the arguments are those that Linux gave this handler.
    unsafe {
        // A signal that a process sent has no faulting address.
        let is_fault = (*info).si_code > 0;
        if interrupts::is_stand_in(&*info) {
            interrupts::on_stop(signal, info, context);
        } else if !(is_fault && recover(installed, signal, info, context)) {
            chain(previous, signal, info, context);
        }
    }
}

/// Deals with a fault in one of the module's four places. Returns false to leave the fault to the
/// previous handler.
///
/// # Safety
///
/// The last three arguments must be those of a handler, for a fault.
unsafe fn recover(
    installed: &Installed,
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut c_void,
) -> bool {
    // SAFETY: Linux passed a valid context and `siginfo_t`.
    let (pc, address) =
        unsafe { (arch::program_counter(&mut *context.cast()).read(), (*info).si_addr().addr()) };
    if arch::copy_window().contains(&pc) {
        // SAFETY: the routine has no frame, so it can be resumed at its failure exit.
        unsafe { arch::program_counter(&mut *context.cast()).write(arch::copy_window().end) };
        return true;
    }
    // SAFETY: Linux passed a valid context, for this fault.
    if unsafe { preempt::trap_for_fault(&mut *context.cast(), pc, address) } {
        return true;
    }
    // `signal` is not the original one when a `SIGBUS` is being turned into a trap.
    // SAFETY: Linux passed a valid `siginfo_t`.
    fault_recovery::note(unsafe { (*info).si_signo }, address);
    fault_recovery::with_guest_at(address, |guest| {
        if installed.host_code.iter().any(|code| code.contains(&pc)) {
            // Host code cannot be unwound from here, only allowed to finish.
            guest.discard(address)
        } else if signal == SIGBUS {
            // SAFETY: the arguments describe a fault.
            unsafe { trap_as_segv(info, context) }
        } else {
            false
        }
    })
}
