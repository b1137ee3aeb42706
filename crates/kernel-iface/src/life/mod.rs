//! A Linux guest from its start to its end: its threads, and the programs that it runs.

mod embedded;
mod loaded;
mod remote;
mod signaller;
mod spawn;
mod takeover;
pub(crate) mod threads;

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};

pub use embedded::instantiate_with_threads;
pub(crate) use loaded::EntryPoint;
pub use loaded::{Loaded, Loader};
pub use remote::{ParentLink, Subprocess};
pub use signaller::Signaller;
pub use spawn::{Guest, spawn};
pub use takeover::{Finish, take_over};
pub(crate) use takeover::{Takeover, exec_loop, finishing_if_stopped};
use wasmtime::WasmBacktrace;

use self::loaded::GuestInstance;
use crate::exit::{Fatal, StopReason, ThreadExit};
use crate::kernel::Process;
use crate::stop::StopState;
use crate::{Exit, lock};

/// An error is a trap.
pub(crate) type Outcome = wasmtime::Result<Exit>;

/// What has ended a guest, other than an [`Exit`].
pub(crate) enum Failure {
    Trap(wasmtime::Error),
    Panic(Box<dyn Any + Send>),
}

/// How a guest ended, given what the call into it returned.
pub(crate) fn exit_outcome(stop: &StopState, result: wasmtime::Result<()>) -> Outcome {
    // A guest that was stopped has trapped as if its stack were full; the word has the real cause.
    match (stop.check(), result) {
        (Err(StopReason::Exit(exit)), _) => Ok(exit),
        (Err(StopReason::Fatal(fatal)), Err(trap)) if !trap.is::<Fatal>() => {
            let error = wasmtime::Error::new(fatal);
            Err(match trap.downcast::<WasmBacktrace>() {
                Ok(backtrace) => error.context(backtrace),
                Err(_) => error,
            })
        }
        (Err(fatal), Ok(())) => Err(fatal.into()),
        (_, result) => result.map(|()| Exit::Code(0)),
    }
}

/// Runs one thread's code. Unless only that thread has ended, the others are then stopped.
fn run_thread(process: &Process, instance: &mut dyn GuestInstance, entry: EntryPoint) {
    let stop = &process.stop;
    let run = AssertUnwindSafe(|| process.meter.on_cpu(|| instance.run(entry)));
    let failure = match panic::catch_unwind(run) {
        Ok(Err(error)) if error.is::<ThreadExit>() => return,
        Ok(Ok(())) if matches!(entry, EntryPoint::Thread { .. }) => {
            process.threads.exit(stop, 0);
            return;
        }
        Ok(result) => match exit_outcome(stop, result) {
            Ok(exit) => return stop_others(process, StopReason::Exit(exit)),
            Err(trap)
                if matches!(trap.downcast_ref(), Some(Fatal::OtherThread | Fatal::Replaced)) =>
            {
                return;
            }
            Err(trap) => Failure::Trap(trap),
        },
        Err(panic) => Failure::Panic(panic),
    };
    lock(&process.threads.failure).get_or_insert(failure);
    stop_others(process, StopReason::Fatal(Fatal::OtherThread));
}

fn stop_others(process: &Process, reason: StopReason) {
    process.stop.record(reason);
    if process.owns_process() {
        // This thread is about to end the process, or to replace its program.
        process.stop.interrupt_others();
    } else if !process.threads.is_alone() {
        process.stop.enforce(reason);
    }
}

/// How the whole guest has ended. An outer error is a panic.
fn outcome(process: &Process) -> std::thread::Result<Outcome> {
    match lock(&process.threads.failure).take() {
        Some(Failure::Trap(trap)) => Ok(Err(trap)),
        Some(Failure::Panic(panic)) => Err(panic),
        None => Ok(exit_outcome(&process.stop, Ok(()))),
    }
}
