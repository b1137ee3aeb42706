//! Layers: code of the embedder's between a guest and Linux.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use thinwall_abi::{Errno, Syscall, SyscallSet};

use crate::{Call, handlers};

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
/// # Example
///
/// ```
/// use std::sync::atomic::{AtomicU32, Ordering};
/// use thinwall_kernel_iface::{Call, Errno, Layer, Next, Syscall, SyscallSet};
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
    /// [modern form](Syscall::normalized), which is what arrives.
    fn syscalls(&self) -> SyscallSet {
        SyscallSet::all()
    }

    /// Handles one call, on the guest's thread.
    ///
    /// Pass it on with [`Next::run`], changed or not, or answer it by returning
    /// without. A guest cannot be stopped while a layer blocks.
    fn call(&self, state: &Self::State, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno>;
}

/// The rest of the way to Linux: the later layers, and then the syscall itself.
#[derive(Clone, Copy)]
pub struct Next<'a>(&'a [Entry]);

impl Next<'_> {
    /// Passes the call on, and returns its result.
    pub fn run(self, call: &mut Call<'_>) -> Result<i64, Errno> {
        let mut rest = self.0;
        while let Some(entry) = rest.split_off_first() {
            if entry.wants.contains(call.syscall) {
                return entry.running.call(call, Next(rest));
            }
        }
        handlers::execute(call)
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").field("layers", &self.0.len()).finish()
    }
}

/// A layer without its type.
pub(crate) trait Start: Send + Sync {
    fn start(self: Arc<Self>) -> Entry;
}

impl<L: Layer> Start for L {
    fn start(self: Arc<Self>) -> Entry {
        let wants = self.syscalls().iter().map(Syscall::normalized).collect();
        Entry { wants, running: Box::new(WithState { layer: self, state: L::State::default() }) }
    }
}

/// A layer in one run.
pub(crate) struct Entry {
    wants: SyscallSet,
    running: Box<dyn Running>,
}

trait Running: Any + Send + Sync {
    fn call(&self, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno>;
}

struct WithState<L: Layer> {
    layer: Arc<L>,
    state: L::State,
}

impl<L: Layer> Running for WithState<L> {
    fn call(&self, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        self.layer.call(&self.state, call, next)
    }
}

/// The [`Layer::State`] of each layer in one run.
#[derive(Clone)]
pub struct LayerStates(Arc<[Entry]>);

impl LayerStates {
    /// The state of the first layer of type `L`.
    pub fn get<L: Layer>(&self) -> Option<&L::State> {
        self.0.iter().find_map(|entry| {
            let running: &dyn Any = &*entry.running;
            Some(&running.downcast_ref::<WithState<L>>()?.state)
        })
    }
}

impl fmt::Debug for LayerStates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayerStates").field("layers", &self.0.len()).finish()
    }
}

/// The layers of one run.
pub(crate) struct Stack {
    /// What any of them wants.
    wanted: SyscallSet,
    pub(crate) states: LayerStates,
}

impl Stack {
    pub(crate) fn start(layers: &[Arc<dyn Start>]) -> Self {
        let entries: Arc<[Entry]> = layers.iter().cloned().map(Start::start).collect();
        let wanted = entries.iter().flat_map(|entry| entry.wants.iter()).collect();
        Self { wanted, states: LayerStates(entries) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.states.0.is_empty()
    }

    #[inline]
    pub(crate) fn wants(&self, syscall: Syscall) -> bool {
        self.wanted.contains(syscall)
    }

    #[inline(always)]
    pub(crate) fn run(&self, call: &mut Call<'_>) -> Result<i64, Errno> {
        if self.wants(call.syscall) {
            Next(&self.states.0).run(call)
        } else {
            handlers::execute(call)
        }
    }
}
