//! Everything that needs `unsafe`, behind safe functions.
//!
//! # Safety
//!
//! Three rules hold throughout. A guest address becomes a host pointer only in
//! [`memory`]. Linux gets no pointer without the length that was checked with
//! it. A guest's descriptor number never reaches Linux untranslated.
#![expect(unsafe_code, reason = "raw syscalls, guest memory and signal handlers")]

mod arch;
pub(crate) mod attributes;
pub(crate) mod calls;
pub(crate) mod caught;
pub(crate) mod children;
pub(crate) mod cpu_clock;
pub(crate) mod current;
pub(crate) mod fatal;
mod faults;
pub(crate) mod forward;
pub(crate) mod import;
mod interrupts;
pub(crate) mod lending;
pub(crate) mod masks;
pub(crate) mod memory;
pub(crate) mod pages;
pub(crate) mod plain;
pub(crate) mod preempt;
pub(crate) mod process;
pub(crate) mod semaphores;
pub(crate) mod stack;
pub(crate) mod thread;
mod transfer;
pub(crate) mod words;
mod write_signals;

use std::io;
use std::sync::OnceLock;

use thinwall_abi::Errno;

pub(crate) use self::arch::open_flags;
use crate::Error;

/// Checks that this host can run guests, and installs the signal handlers.
///
/// Call it once an engine exists, so that faults reach our handler before
/// Wasmtime's.
pub(crate) fn init() -> Result<(), Error> {
    static OUTCOME: OnceLock<Result<(), &'static str>> = OnceLock::new();
    let outcome = OUTCOME.get_or_init(|| {
        if rustix::param::page_size() as u64 != pages::PAGE {
            return Err("guests need pages of 4096 bytes");
        }
        interrupts::install()?;
        faults::install();
        write_signals::install();
        Ok(())
    });
    outcome.map_err(|reason| Error::UnsupportedHost { reason: reason.into() })
}

/// The guest's view of an error from the host.
pub(crate) fn errno(error: impl Into<io::Error>) -> Errno {
    error.into().raw_os_error().and_then(Errno::new).unwrap_or(Errno::EIO)
}
