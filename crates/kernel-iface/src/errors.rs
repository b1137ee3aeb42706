//! Converts between Wasmtime's errors and the kernel's.

use std::cell::Cell;
use std::fmt;

use thinwall_kernel::backend::{EngineError, Failure, Unwind};
use thinwall_kernel::stop::StopState;
use thinwall_kernel::{Exit, StopReason};
use wasmtime::{Engine, Store, WasmBacktrace, format_err};

thread_local! {
    pub(crate) static HAS_IMPORT_FAILED: Cell<bool> = const { Cell::new(false) };
}

/// Notes that this thread's guest is about to be unwound by the error of a layer or a host function.
/// That error can be a trap, but is none of the guest's.
pub fn note_failed_import() {
    HAS_IMPORT_FAILED.set(true);
}

/// The error that unwinds a thread which has exited by itself.
#[derive(Debug)]
pub(crate) struct ThreadExit;

impl fmt::Display for ThreadExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the guest's thread has exited")
    }
}

/// The error with which an import unwinds the guest.
#[cold]
pub fn unwind_error(unwind: impl Into<Unwind>) -> wasmtime::Error {
    match unwind.into() {
        Unwind::Stopped(StopReason::Exit(exit)) => wasmtime::Error::new(exit),
        Unwind::Stopped(StopReason::Fatal(fatal)) => wasmtime::Error::new(fatal),
        Unwind::ThreadExit => wasmtime::Error::msg(ThreadExit),
        Unwind::Engine(error) => {
            note_failed_import();
            unbox(error)
        }
    }
}

/// Keeps Wasmtime from collecting the backtrace of an exit, which nobody sees, and which takes as long
/// as starting an instance. It collects none for an error that has one, and a new store's is empty.
#[cold]
pub(crate) fn skip_backtrace_of_exit(error: wasmtime::Error, engine: &Engine) -> wasmtime::Error {
    match error.is::<Exit>() {
        true => error.context(WasmBacktrace::capture(Store::new(engine, ()))),
        false => error,
    }
}

/// Fails if the guest has ended, which unwinds it.
#[inline(always)]
pub(crate) fn check(stop: &StopState) -> wasmtime::Result<()> {
    stop.check().map_err(unwind_error)
}

/// Converts an error that has come out of the guest's code into the kernel's [`Unwind`].
pub(crate) fn unwound(error: wasmtime::Error) -> Unwind {
    if error.is::<ThreadExit>() { Unwind::ThreadExit } else { Unwind::Engine(boxed(error)) }
}

/// Converts the failure that has ended a guest into the error that the embedder sees as a trap.
pub(crate) fn trap(failure: Failure) -> wasmtime::Error {
    match failure {
        Failure::Fatal(fatal, error) => {
            let backtrace = error.and_then(|error| unbox(error).downcast::<WasmBacktrace>().ok());
            backtrace.into_iter().fold(wasmtime::Error::new(fatal), wasmtime::Error::context)
        }
        Failure::Engine(error) => unbox(error),
        Failure::Panic(_) => format_err!("a layer or a host function has panicked"),
    }
}

/// Wraps an error so that it can pass through the kernel, which knows no engine.
pub(crate) fn boxed(error: wasmtime::Error) -> EngineError {
    Box::new(error)
}

fn unbox(error: EngineError) -> wasmtime::Error {
    *error.downcast().expect("the kernel gives back the errors that it got")
}
