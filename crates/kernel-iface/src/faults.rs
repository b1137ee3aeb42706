//! A trap as the signal that a native program would get.

use std::fmt;

use thinwall_abi::consts::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use thinwall_kernel::process::Process;
use thinwall_kernel::{Fatal, run};
use thinwall_rewrite::reserved;
use wasmtime::{Error, Instance, StoreContextMut, Trap};

use crate::errors::{HAS_IMPORT_FAILED, ThreadExit};

/// The context of a trap for which Linux has raised `SIGBUS`.
#[derive(Debug)]
struct BeyondFile;

impl fmt::Display for BeyondFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the guest touched a page past the end of a mapped file")
    }
}

/// The signal of the fault that is most like this trap, or `SIGABRT` if none is.
pub fn signal_of(error: &Error) -> i32 {
    match error.downcast_ref() {
        _ if error.is::<BeyondFile>() => SIGBUS,
        Some(Trap::HeapMisaligned) => SIGBUS,
        Some(
            Trap::StackOverflow
            | Trap::MemoryOutOfBounds
            | Trap::TableOutOfBounds
            | Trap::IndirectCallToNull
            | Trap::BadSignature
            | Trap::NullReference
            | Trap::ArrayOutOfBounds,
        ) => SIGSEGV,
        Some(
            Trap::IntegerDivisionByZero | Trap::IntegerOverflow | Trap::BadConversionToInteger,
        ) => SIGFPE,
        Some(Trap::UnreachableCodeReached) => SIGILL,
        _ if error.downcast_ref() == Some(&Fatal::MemoryFault) => SIGSEGV,
        _ => SIGABRT,
    }
}

/// Runs the guest's handler for the error that has unwound this thread, if that is a fault and there
/// is one. Returns the error with which the thread ends.
///
/// The frames that trapped are gone, so the handler can neither return nor jump to them. If it tries,
/// the trap stands. If it ends the guest, the stop word has the outcome.
pub(crate) fn run_handler<T>(
    mut store: StoreContextMut<'_, T>,
    instance: Instance,
    process: &Process,
    mut error: Error,
) -> Error {
    // A guest that is stopped traps too.
    if HAS_IMPORT_FAILED.take() || process.stop().check().is_err() {
        return error;
    }
    let access = run::take_bad_access();
    if access.is_some_and(|access| access.is_beyond_file) {
        error = error.context(BeyondFile);
    }
    let signal = signal_of(&error);
    if signal != SIGABRT
        && let Some(deliver) = instance.get_func(&mut store, reserved::DELIVER)
        && process.raise_fault(signal, access.map_or(0, |access| access.address))
        && let Err(unwound) = deliver.call(store, &[], &mut [])
        && unwound.is::<ThreadExit>()
    {
        return unwound;
    }
    error
}
