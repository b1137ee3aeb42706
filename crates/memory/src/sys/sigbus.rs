//! Turns the SIGBUS of a missing page into a trap.
//!
//! On Linux, Wasmtime listens only for SIGSEGV, so a fault in a watched arena is
//! handed to that handler. Any other goes to the handler that was there before.

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Once, OnceLock};

use libc::{SIGBUS, sigaction, siginfo_t};
use thinwall_os::signals::{action_of, chain, set_handler, trap_as_segv};

use super::Region;

/// Which addresses are watched: a bit for each 4 GiB of a 48-bit address space. A signal handler
/// can read this, where it could not take a lock.
static WATCHED: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

/// The action that `SIGBUS` had before [`install`].
static PREVIOUS: OnceLock<sigaction> = OnceLock::new();

/// The word of [`WATCHED`] for an address, and the mask of its bit.
fn bit(address: usize) -> Option<(&'static AtomicU64, u64)> {
    let index = address / Watched::ALIGNMENT;
    Some((WATCHED.get(index / 64)?, 1 << (index % 64)))
}

/// Has faults in a region become traps, for as long as this lives.
pub(crate) struct Watched(Range<usize>);

impl Watched {
    /// A watched region starts and ends at multiples of this.
    pub(crate) const ALIGNMENT: usize = 1 << 32;

    pub(crate) fn new(region: &Region) -> io::Result<Self> {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(install);
        let watched = Self(region.base().addr()..region.base().addr() + region.len());
        bit(watched.0.end - 1).ok_or(io::ErrorKind::AddrNotAvailable)?;
        watched.bits().for_each(|(word, bit)| _ = word.fetch_or(bit, Ordering::Release));
        Ok(watched)
    }

    fn bits(&self) -> impl Iterator<Item = (&'static AtomicU64, u64)> {
        self.0.clone().step_by(Self::ALIGNMENT).filter_map(bit)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.bits().for_each(|(word, bit)| _ = word.fetch_and(!bit, Ordering::Release));
    }
}

fn install() {
    PREVIOUS.get_or_init(|| action_of(SIGBUS));
    // SAFETY: the handler uses only atomics and async-signal-safe calls.
    unsafe { set_handler(SIGBUS, on_sigbus, libc::SA_NODEFER) };
}

unsafe extern "C" fn on_sigbus(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the arguments are those that Linux gave this handler.
    unsafe {
        let is_watched = (*info).si_code > 0
            && bit((*info).si_addr().addr())
                .is_some_and(|(word, bit)| word.load(Ordering::Acquire) & bit != 0);
        if !(is_watched && trap_as_segv(info, context))
            && let Some(previous) = PREVIOUS.get()
        {
            chain(previous, signal, info, context);
        }
    }
}
