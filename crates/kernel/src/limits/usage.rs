//! What a guest has used.

use std::fmt;
use std::time::Duration;

use crate::limits::{Limit, Refusals};

/// What a guest has used, and which limits it has run into.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub(crate) wall_time: Duration,
    pub(crate) cpu_time: Duration,
    pub(crate) startup: Startup,
    pub(super) peak_memory: u64,
    /// A bit for each [`Limit`].
    pub(super) hits: u32,
    pub(super) refusals: Refusals,
}

/// How long it took to get a guest running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Startup {
    /// Reading the guest's module. Every run of a program reports the same time.
    pub load: Duration,
    /// Rewriting and compiling the module, or taking it from the cache, and likewise WASI's module
    /// for the first guest that needs it. Every run reports the same time.
    pub compile: Duration,
    /// Setting up the guest's layers and descriptors, linking it and making its instance, and
    /// starting its process if it has one.
    pub instantiate: Duration,
}

impl Usage {
    /// How long the guest has run. Instantiating counts if the guest has a timeout or a budget of
    /// CPU time.
    pub fn wall_time(&self) -> Duration {
        self.wall_time
    }

    /// The CPU time of all its threads, with their syscalls and host functions.
    ///
    /// For a guest in its own process this is that process's time, with that of
    /// its descendants. For a pure function it is measured only if there is a budget. Each
    /// run or call on your own thread is measured to within 20 µs.
    pub fn cpu_time(&self) -> Duration {
        self.cpu_time
    }

    /// How long it took to get the guest running.
    pub fn startup(&self) -> Startup {
        self.startup
    }

    /// The most bytes that have counted against the guest's limit on memory, in any one of its
    /// processes. Pages count whether or not it has touched them.
    pub fn peak_memory(&self) -> u64 {
        self.peak_memory
    }

    /// Whether the guest has been refused something for this limit. It may have coped with that.
    pub fn hit(&self, limit: Limit) -> bool {
        self.hits & limit.bit() != 0
    }

    /// Each limit that the guest has [hit](Self::hit).
    pub fn limits_hit(&self) -> impl Iterator<Item = Limit> + use<> {
        let usage = *self;
        Limit::ALL.into_iter().filter(move |limit| usage.hit(*limit))
    }

    /// What the guest's policies and mounts have refused it.
    pub fn refusals(&self) -> Refusals {
        self.refusals
    }

    /// Notes that the guest has hit a limit which its host enforces.
    pub fn add_hit(&mut self, limit: Limit) {
        self.hits |= limit.bit();
    }
}

impl fmt::Debug for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Usage")
            .field("wall_time", &self.wall_time)
            .field("cpu_time", &self.cpu_time)
            .field("startup", &self.startup)
            .field("peak_memory", &self.peak_memory)
            .field("limits_hit", &self.limits_hit().collect::<Vec<_>>())
            .field("refusals", &self.refusals)
            .finish()
    }
}
