//! The layers of one run, with their states.

use std::any::Any;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::{fmt, io, mem};

use thinwall_abi::{Errno, Syscall, SyscallSet};

use super::setup::ThreadHook;
use super::{Counters, Layer, Next, Setup};
use crate::fd_map::FdMap;
use crate::{Call, Error, FunctionCall, lock};

/// A layer without its type.
pub(crate) trait StartLayer: Send + Sync {
    fn begin(self: Arc<Self>, setup: &mut Setup<'_>) -> io::Result<StackEntry>;
}

impl<L: Layer> StartLayer for L {
    fn begin(self: Arc<Self>, setup: &mut Setup<'_>) -> io::Result<StackEntry> {
        let mut state = L::State::default();
        self.start(&mut state, setup)?;
        let wants = self.syscalls().iter().map(Syscall::normalized).collect();
        Ok(StackEntry { wants, started: Box::new(WithState { layer: self, state }) })
    }
}

/// A layer in one run.
pub(crate) struct StackEntry {
    pub(super) wants: SyscallSet,
    pub(super) started: Box<dyn StartedLayer>,
}

pub(super) trait StartedLayer: Any + Send + Sync {
    fn call(&self, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno>;

    fn returned(&self, function: FunctionCall<'_>);

    fn layer(&self) -> &dyn Any;
}

struct WithState<L: Layer> {
    layer: Arc<L>,
    state: L::State,
}

impl<L: Layer> StartedLayer for WithState<L> {
    fn call(&self, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        self.layer.call(&self.state, call, next)
    }

    fn returned(&self, function: FunctionCall<'_>) {
        self.layer.returned(&self.state, function);
    }

    fn layer(&self) -> &dyn Any {
        &*self.layer
    }
}

/// The [`Layer::State`] of each layer in one run.
#[derive(Clone)]
pub struct LayerStates(Arc<[StackEntry]>);

impl LayerStates {
    /// The state of the first layer of type `L`.
    pub fn get<L: Layer>(&self) -> Option<&L::State> {
        self.all::<L>().next()
    }

    /// The state of each layer of type `L`, in order.
    pub fn all<L: Layer>(&self) -> impl Iterator<Item = &L::State> {
        self.0.iter().filter_map(|entry| {
            let started: &dyn Any = &*entry.started;
            Some(&started.downcast_ref::<WithState<L>>()?.state)
        })
    }

    /// The layers themselves, in order.
    #[doc(hidden)]
    pub fn definitions(&self) -> impl Iterator<Item = &dyn Any> {
        self.0.iter().map(|entry| entry.started.layer())
    }
}

impl fmt::Debug for LayerStates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayerStates").field("layers", &self.0.len()).finish()
    }
}

/// What a [`LayerStack`] is made from.
#[derive(Clone, Default)]
pub(crate) struct LayerList {
    pub(crate) layers: Vec<Arc<dyn StartLayer>>,
    pub(crate) can_fork: bool,
    /// The files of the counters that the same layers have made in the host's process.
    pub(crate) counters: Vec<Arc<OwnedFd>>,
}

pub(crate) struct LayerStack {
    /// What any layer wants.
    wanted: SyscallSet,
    pub(crate) is_timed: bool,
    pub(crate) states: LayerStates,
    /// Those that other processes can share.
    pub(crate) counters: Vec<Counters>,
    /// Until the guest has a thread of its own.
    hooks: Mutex<Vec<ThreadHook>>,
}

impl LayerStack {
    pub(crate) fn start(options: &LayerList, fds: &mut FdMap) -> io::Result<Self> {
        let mut setup = Setup::new(options, fds);
        let entries = options.layers.iter().map(|layer| Arc::clone(layer).begin(&mut setup));
        let entries = entries.collect::<io::Result<Vec<_>>>()?;
        let wanted = entries.iter().flat_map(|entry| entry.wants.iter()).collect();
        let Setup { is_timed, counters, hooks, may_open, .. } = setup;
        if !hooks.is_empty() && !options.can_fork {
            // One layer cannot answer for another's hook.
            let may_open = may_open.filter(|_| hooks.len() == 1);
            fds.confine(may_open.unwrap_or_else(|| Box::new(|_, _| false)));
        }
        let (states, hooks) = (LayerStates(entries.into()), hooks.into());
        Ok(Self { wanted, is_timed, states, counters, hooks })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.states.0.is_empty()
    }

    #[inline]
    pub(crate) fn wants(&self, syscall: Syscall) -> bool {
        self.wanted.contains(syscall)
    }

    /// The whole way to Linux.
    #[inline]
    pub(crate) fn next(&self) -> Next<'_> {
        Next(&self.states.0)
    }

    /// The way from the first layer of type `L` that `is_it`.
    pub(crate) fn after<L: Layer>(&self, is_it: impl Fn(&L) -> bool) -> Option<Next<'_>> {
        let matches = |entry: &StackEntry| entry.started.layer().downcast_ref().is_some_and(&is_it);
        self.states.0.iter().position(matches).map(|at| Next(&self.states.0[at + 1..]))
    }

    pub(crate) fn returned(&self, function: FunctionCall<'_>) {
        self.states.0.iter().for_each(|entry| entry.started.returned(function));
    }

    /// Whether the guest must make no call before [`enter_thread`](Self::enter_thread).
    pub(crate) fn needs_own_thread(&self) -> bool {
        !self.is_empty() && !lock(&self.hooks).is_empty()
    }

    /// To be called on the first thread that is the guest's own.
    pub(crate) fn enter_thread(&self, fds: &FdMap) -> Result<(), Error> {
        let hooks = mem::take(&mut *lock(&self.hooks));
        hooks.into_iter().try_for_each(|hook| {
            let pins: Vec<_> = fds.list().iter().filter_map(|(fd, _)| fds.pin(*fd).ok()).collect();
            hook(&pins.iter().map(AsFd::as_fd).collect::<Vec<_>>()).map_err(Error::Layer)
        })
    }
}
