//! The layers of one run, with their states.

use std::any::Any;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::{fmt, io, mem};

use thinwall_abi::{Errno, Syscall, SyscallSet};
use thinwall_os::lock;

use crate::call::{Call, FunctionCall};
use crate::counters::Counters;
use crate::error::Error;
use crate::fd::FdMap;
use crate::layer::setup::ThreadHook;
use crate::layer::{Layer, Next, Setup};

/// A [`Layer`] with its type erased, which can be started for a run.
trait StartLayer: Any + Send + Sync {
    fn begin(self: Arc<Self>, setup: &mut Setup<'_>) -> io::Result<StackEntry>;
}

impl<L: Layer> StartLayer for L {
    fn begin(self: Arc<Self>, setup: &mut Setup<'_>) -> io::Result<StackEntry> {
        let mut state = L::State::default();
        L::start(&self, &mut state, setup)?;
        let wants = L::syscalls(&self).iter().map(Syscall::normalized).collect();
        Ok(StackEntry { wants, started: Box::new(WithState { layer: self, state }) })
    }
}

/// A layer in one run.
pub(crate) struct StackEntry {
    /// The syscalls that the layer wants, in their modern forms.
    pub(super) wants: SyscallSet,
    pub(super) started: Box<dyn StartedLayer>,
}

/// A [`Layer`] together with its state for one run, with both types erased.
pub(super) trait StartedLayer: Any + Send + Sync {
    fn call(&self, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno>;

    fn returned(&self, function: FunctionCall<'_>);

    fn layer(&self) -> &dyn Any;
}

/// The one implementation of [`StartedLayer`].
struct WithState<L: Layer> {
    layer: Arc<L>,
    state: L::State,
}

impl<L: Layer> StartedLayer for WithState<L> {
    fn call(&self, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        L::call(&self.layer, &self.state, call, next)
    }

    fn returned(&self, function: FunctionCall<'_>) {
        L::returned(&self.layer, &self.state, function);
    }

    fn layer(&self) -> &dyn Any {
        &*self.layer
    }
}

/// The [`Layer::State`] of each layer in one run.
#[derive(Clone)]
pub struct LayerStates(Arc<Started>);

impl LayerStates {
    /// The state of the first layer of type `L`.
    pub fn get<L: Layer>(&self) -> Option<&L::State> {
        self.all::<L>().next()
    }

    /// The files of the layers' counters, for [`LayerList::inherit_counters`].
    pub fn counter_files(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.counters.iter().flat_map(Counters::files)
    }

    /// The state of each layer of type `L`, in order.
    pub fn all<L: Layer>(&self) -> impl Iterator<Item = &L::State> {
        self.0.entries.iter().filter_map(|entry| {
            let started: &dyn Any = &*entry.started;
            Some(&started.downcast_ref::<WithState<L>>()?.state)
        })
    }
}

impl fmt::Debug for LayerStates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayerStates").field("layers", &self.0.entries.len()).finish()
    }
}

/// The layers of a run that has not started, from the guest's side to Linux's.
#[derive(Clone, Default)]
pub struct LayerList {
    layers: Vec<Arc<dyn StartLayer>>,
    pub(super) can_fork: bool,
    /// Whether the guest will be in another process, so that counters must be shared.
    pub(super) has_own_process: bool,
    /// The files of the counters that the same layers have made in the host's process.
    pub(super) counters: Vec<Arc<OwnedFd>>,
}

impl LayerList {
    /// Adds a layer, between those added before and Linux.
    pub fn push(&mut self, layer: impl Layer) {
        self.layers.push(Arc::new(layer));
    }

    /// The layers, in order.
    pub fn iter(&self) -> impl Iterator<Item = &dyn Any> {
        self.layers.iter().map(|layer| &**layer as &dyn Any)
    }

    /// Tells the layers that the guest will have a process of its own, and whether it can `fork`
    /// and `execve` there, as only a Linux guest can.
    pub fn set_own_process(&mut self, can_fork: bool) {
        self.has_own_process = true;
        self.can_fork = can_fork;
    }

    /// Has the layers share the next of the [counters](LayerStates::counter_files) that the same
    /// layers have made in another process.
    pub fn inherit_counters(&mut self, file: OwnedFd) {
        self.counters.push(Arc::new(file));
    }
}

impl fmt::Debug for LayerList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayerList").field("len", &self.layers.len()).finish()
    }
}

/// The layers of a run that has started. Clones share their states.
#[derive(Clone)]
pub struct LayerStack {
    /// The syscalls that any layer wants.
    wanted: SyscallSet,
    pub(crate) is_timed: bool,
    states: LayerStates,
}

/// What the clones of a [`LayerStack`] share.
struct Started {
    entries: Vec<StackEntry>,
    /// The layers' counters that other processes can share.
    counters: Vec<Counters>,
    /// The hooks that have yet to run, which they do once the guest has a thread of its own.
    hooks: Mutex<Vec<ThreadHook>>,
}

impl LayerStack {
    /// Starts each layer of `list` for a new run.
    pub(crate) fn start(list: &LayerList, fds: &mut FdMap) -> io::Result<Self> {
        let mut setup = Setup::new(list);
        let entries = list.layers.iter().map(|layer| Arc::clone(layer).begin(&mut setup));
        let entries = entries.collect::<io::Result<Vec<_>>>()?;
        let wanted = entries.iter().flat_map(|entry| entry.wants.iter()).collect();
        let Setup { is_timed, counters, hooks, .. } = setup;
        if !hooks.is_empty() && !list.can_fork {
            fds.confine();
        }
        let states = LayerStates(Arc::new(Started { entries, counters, hooks: hooks.into() }));
        Ok(Self { wanted, is_timed, states })
    }

    /// What the layers have recorded, and go on to record.
    pub fn states(&self) -> &LayerStates {
        &self.states
    }

    /// Whether a layer has asked for the run's calls to be [timed](Setup::time_calls).
    pub fn is_timed(&self) -> bool {
        self.is_timed
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.states.0.entries.is_empty()
    }

    /// Whether any layer wants this syscall, which must not be a legacy one.
    #[inline]
    pub fn wants(&self, syscall: Syscall) -> bool {
        self.wanted.contains(syscall)
    }

    /// The way to Linux through all the layers.
    #[inline]
    pub(crate) fn next(&self) -> Next<'_> {
        Next(&self.states.0.entries)
    }

    /// The way to Linux after the first layer of type `L` that `accept` returns true for.
    pub(crate) fn after<L: Layer>(&self, accept: impl Fn(&L) -> bool) -> Option<Next<'_>> {
        let matches =
            |entry: &StackEntry| entry.started.layer().downcast_ref().is_some_and(&accept);
        self.states
            .0
            .entries
            .iter()
            .position(matches)
            .map(|at| Next(&self.states.0.entries[at + 1..]))
    }

    /// Tells every layer that a linked layer's function has returned.
    pub(crate) fn returned(&self, function: FunctionCall<'_>) {
        self.states.0.entries.iter().for_each(|entry| entry.started.returned(function));
    }

    /// Whether a layer [restricts the guest's thread](Setup::on_own_thread), and the guest has
    /// none of its own yet. The guest must then make no call.
    pub fn needs_own_thread(&self) -> bool {
        !self.is_empty() && !lock(&self.states.0.hooks).is_empty()
    }

    /// Runs the layers' hooks. Call this on the first thread that is the guest's own.
    pub(crate) fn enter_thread(&self, fds: &FdMap) -> Result<(), Error> {
        let hooks = mem::take(&mut *lock(&self.states.0.hooks));
        hooks.into_iter().try_for_each(|hook| {
            let pins: Vec<_> = fds.pin_all().collect();
            hook(&pins.iter().map(AsFd::as_fd).collect::<Vec<_>>()).map_err(Error::Layer)
        })
    }
}
