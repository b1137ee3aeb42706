//! Runs a program from start to end, on threads of its own in the host's process.

use std::sync::Arc;
use std::{fmt, io, panic};

use thinwall_kernel::backend::Failure;
use thinwall_kernel::run::{GuestThread, Signaller};
use thinwall_kernel::{Error, Exit, KillHandle, run};
use wasmtime::{Instance, Store};

use crate::instance::StoreInstance;
use crate::kernel::Kernel;
use crate::{errors, support};

/// Starts the program in `instance` on a new thread, which takes the store along.
///
/// The thread has a working directory and a umask of its own, and the host's
/// signals are blocked there. Only a guest that was started this way may change
/// those, or map memory.
///
/// If the module went through `thinwall-rewrite`, this also runs its deferred
/// start function, gives it a main stack of 8 MiB, and lets it be stopped and
/// handle signals while it computes. When the guest ends, its descriptors are closed and its
/// mappings removed. Until then nothing else may use its memory, if that is
/// shared: the guest can protect any page of it.
pub fn spawn<T: Send + 'static>(
    store: Store<T>,
    instance: Instance,
    get: impl Fn(&mut T) -> &mut Kernel + Send + 'static,
) -> Result<Guest<T>, Error> {
    let reads_file = support::reads_environment_file(instance.module(&store));
    let instance = StoreInstance::new(store, instance, Box::new(get) as BoxedGet<T>)?;
    if reads_file {
        instance.process.check_environment_file()?;
    }
    Ok(Guest(run::spawn(Arc::clone(&instance.process), instance.layers.clone(), instance)?))
}

/// A guest that [`spawn`] has started. Dropping this leaves it running.
pub struct Guest<T: 'static>(GuestThread<StoreInstance<T, BoxedGet<T>>>);

type BoxedGet<T> = Box<dyn Fn(&mut T) -> &mut Kernel + Send>;

impl<T> Guest<T> {
    /// A handle with which any thread can kill the guest.
    pub fn kill_handle(&self) -> KillHandle {
        self.0.kill_handle.clone()
    }

    /// Sends the guest a signal, which no other guest and no thread of the host sees.
    /// It does nothing to a guest that has ended.
    ///
    /// # Errors
    ///
    /// `EINVAL` for a number that is no signal's, `ENOSYS` for a signal that would
    /// stop the guest, and `EAGAIN` if too many are queued.
    pub fn signal(&self, signal: i32) -> io::Result<()> {
        self.0.signaller.send(signal)
    }

    /// A handle with which any thread can signal the guest.
    pub fn signaller(&self) -> Signaller {
        self.0.signaller.clone()
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.thread.is_finished()
    }

    /// Waits for the guest to end, and hands back its store. An error is a trap.
    ///
    /// # Panics
    ///
    /// Passes on a panic of a layer or of another host function.
    pub fn join(self) -> (wasmtime::Result<Exit>, Store<T>) {
        match self.0.thread.join() {
            Ok((Err(Failure::Panic(panic)), _)) | Err(panic) => panic::resume_unwind(panic),
            Ok((outcome, instance)) => (outcome.map_err(errors::trap), instance.store),
        }
    }
}

impl<T> fmt::Debug for Guest<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guest").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
