//! Layers that are made of a closure, or of a pointer to another layer.

use std::sync::Arc;
use std::{fmt, io};

use thinwall_abi::{Errno, SyscallSet};

use super::{Layer, Next, Setup};
use crate::call::{Call, FunctionCall};

/// Makes a [`Layer`] of a closure, which gets the calls of these syscalls.
///
/// ```
/// use thinwall_kernel::{Errno, Syscall, layer_fn};
///
/// let offline = layer_fn([Syscall::socket], |_call, _next| Err(Errno::EACCES));
/// ```
///
/// Every run shares what the closure captures. For state of each run's own, implement [`Layer`].
pub fn layer_fn<F>(syscalls: impl Into<SyscallSet>, call: F) -> LayerFn<F>
where
    F: Fn(&mut Call<'_>, Next<'_>) -> Result<i64, Errno> + Send + Sync + 'static,
{
    LayerFn { syscalls: syscalls.into(), call }
}

/// The layer that [`layer_fn`] returns.
#[derive(Clone, Copy)]
pub struct LayerFn<F> {
    syscalls: SyscallSet,
    call: F,
}

impl<F> Layer for LayerFn<F>
where
    F: Fn(&mut Call<'_>, Next<'_>) -> Result<i64, Errno> + Send + Sync + 'static,
{
    type State = ();

    fn syscalls(&self) -> SyscallSet {
        self.syscalls
    }

    fn call(&self, (): &(), call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        (self.call)(call, next)
    }
}

impl<F> fmt::Debug for LayerFn<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayerFn").field("syscalls", &self.syscalls).finish_non_exhaustive()
    }
}

macro_rules! delegate {
    ($($pointer:ty),*) => {$(
        /// Lets you keep hold of a layer that you add. [`LayerStates`](super::LayerStates) has its
        /// state under the pointer's type. Such a layer cannot go to another process.
        impl<L: Layer> Layer for $pointer {
            type State = L::State;

            fn syscalls(&self) -> SyscallSet {
                L::syscalls(self)
            }

            fn start(&self, state: &mut L::State, setup: &mut Setup<'_>) -> io::Result<()> {
                L::start(self, state, setup)
            }

            fn call(&self, state: &L::State, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
                L::call(self, state, call, next)
            }

            fn returned(&self, state: &L::State, function: FunctionCall<'_>) {
                L::returned(self, state, function);
            }
        }
    )*};
}

delegate!(Arc<L>, &'static L);
