//! Layers: code of the embedder's between a guest and Linux.

mod adapters;
mod setup;
mod stack;

use std::{fmt, io};

pub use adapters::{LayerFn, layer_fn};
pub use setup::Setup;
use stack::StackEntry;
pub use stack::{LayerList, LayerStack, LayerStates};
use thinwall_abi::{Errno, SyscallSet};

use crate::call::{Call, FunctionCall};

/// Watches, changes or answers a guest's syscalls.
///
/// A layer is configuration, shared by every run that it is added to. What
/// belongs to one run goes in its [`State`](Self::State).
///
/// # Order
///
/// The layer that was added first is nearest to the guest: it sees a call
/// first and its result last. A call that no layer asked for costs nothing extra.
///
/// # Threads and children
///
/// All of a guest's threads share one state. A child that the guest forks gets a copy,
/// in which only [`Counters`](crate::Counters) stay shared. If the state has a lock, hold the lock while you
/// pass `fork` on, or the child can find it taken for ever.
///
/// # Example
///
/// ```
/// use std::sync::atomic::{AtomicU32, Ordering};
/// use thinwall_kernel::{Call, Errno, Layer, Next, Syscall, SyscallSet};
///
/// /// Keeps a guest off the network, and counts its attempts.
/// struct Offline;
///
/// impl Layer for Offline {
///     type State = AtomicU32;
///
///     fn syscalls(&self) -> SyscallSet {
///         [Syscall::socket].into()
///     }
///
///     fn call(&self, attempts: &AtomicU32, _: &mut Call<'_>, _: Next<'_>) -> Result<i64, Errno> {
///         attempts.fetch_add(1, Ordering::Relaxed);
///         Err(Errno::EACCES)
///     }
/// }
/// ```
pub trait Layer: Send + Sync + 'static {
    /// What the layer keeps for one run. Read it afterwards from [`LayerStates`].
    type State: Default + Send + Sync + 'static;

    /// The syscalls that the layer wants; by default, all. It is asked once a run.
    ///
    /// Asking for a legacy call is the same as asking for its
    /// [modern form](thinwall_abi::Syscall::normalized), which is what arrives.
    fn syscalls(&self) -> SyscallSet {
        SyscallSet::all()
    }

    /// Prepares a run, before the guest has an instance. An error keeps it from starting.
    fn start(&self, state: &mut Self::State, setup: &mut Setup<'_>) -> io::Result<()> {
        let _ = (state, setup);
        Ok(())
    }

    /// Handles one call, on the guest's thread.
    ///
    /// Pass it on with [`Next::run`], changed or not, or answer it by returning
    /// without doing so. A stop waits for the layer, so one that blocks should use [`Call::sleep`],
    /// or give up on `EINTR` once the guest [is stopping](crate::is_stopping).
    fn call(&self, state: &Self::State, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno>;

    /// Learns that a function of WASI has returned, if the run's calls are
    /// [timed](Setup::time_calls).
    fn returned(&self, state: &Self::State, function: FunctionCall<'_>) {
        let _ = (state, function);
    }
}

/// The rest of the way to Linux: the later layers, and then the syscall itself.
#[derive(Clone, Copy)]
pub struct Next<'a>(&'a [StackEntry]);

impl Next<'_> {
    /// Passes the call on, and returns its result.
    #[inline]
    pub fn run(self, call: &mut Call<'_>) -> Result<i64, Errno> {
        let mut rest = self.0;
        while let Some(entry) = rest.split_off_first() {
            if entry.wants.contains(call.syscall) {
                return entry.started.call(call, Next(rest));
            }
        }
        (call.last_step)(call)
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").field("layers", &self.0.len()).finish()
    }
}
