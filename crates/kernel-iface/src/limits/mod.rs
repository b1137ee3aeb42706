//! What a guest may use, and what it has used.

mod meter;
mod mirror;

use std::fmt;
use std::time::Duration;

pub use meter::{Meter, Tables};
pub(crate) use mirror::SharedUsage;

/// The limits of one guest.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Only the memories of `thinwall-memory` can be held to one.
    pub memory: Option<u64>,
    /// For tables and the heap for exceptions and GC, which count against `memory` too.
    pub gc_heap: Option<u64>,
    /// Besides the host's own. A Wasm layer counts its guest's descriptors itself.
    pub descriptors: Option<u32>,
    /// In each of its processes.
    pub threads: u32,
    /// For each captured stream.
    pub output: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: None, gc_heap: None, descriptors: None, threads: 1024, output: 64 << 20 }
    }
}

/// Something of which a guest can have only so much.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// `memory.grow`, `table.grow` or `mmap` has failed, or an allocation on the
    /// heap for exceptions and GC.
    Memory,
    /// The guest has trapped with a stack overflow.
    Stack,
    /// A call has failed with `EMFILE`.
    Descriptors,
    /// That was not for its own limit, but because the process was short of descriptors.
    HostDescriptors,
    /// Starting a thread has failed with `EAGAIN`.
    Threads,
    /// Captured output has been cut off.
    Output,
    /// The guest has been stopped, because it has used up its CPU time.
    Cpu,
    /// `table.grow` has failed, or an allocation on the heap for exceptions and GC, at the
    /// limit on those alone.
    GcHeap,
}

impl Limit {
    const ALL: [Self; 8] = [
        Self::Memory,
        Self::Stack,
        Self::Descriptors,
        Self::HostDescriptors,
        Self::Threads,
        Self::Output,
        Self::Cpu,
        Self::GcHeap,
    ];

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Memory => "memory",
            Self::Stack => "stack",
            Self::Descriptors => "descriptors",
            Self::HostDescriptors => "the host's `ulimit -n`",
            Self::Threads => "threads",
            Self::Output => "output",
            Self::Cpu => "CPU time",
            Self::GcHeap => "the GC heap",
        })
    }
}

/// What a guest has used, and which limits it has run into.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub(crate) wall_time: Duration,
    pub(crate) cpu_time: Duration,
    startup: Startup,
    peak_memory: u64,
    hits: u8,
}

/// How long it took to get a guest running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Startup {
    /// Reading its module. Every run of a program reports the same.
    pub load: Duration,
    /// Rewriting and compiling that, or taking it from the cache, and likewise WASI's
    /// module for the first guest that needs it. Every run reports the same.
    pub compile: Duration,
    /// Setting up its layers and descriptors, linking it and making its instance, and
    /// starting its process if it has one.
    pub instantiate: Duration,
}

impl Usage {
    /// How long it has run. Instantiating counts if it has a timeout or a budget of CPU time.
    pub fn wall_time(&self) -> Duration {
        self.wall_time
    }

    /// The CPU time of all its threads, with their syscalls and host functions.
    ///
    /// For a guest in its own process this is that process's time, with that of
    /// its descendants. For a pure function it is not measured.
    pub fn cpu_time(&self) -> Duration {
        self.cpu_time
    }

    /// What came before that.
    pub fn startup(&self) -> Startup {
        self.startup
    }

    #[doc(hidden)]
    pub fn set_startup(&mut self, startup: Startup) {
        self.startup = startup;
    }

    /// The most bytes that have counted against its limit on memory, in any one of
    /// its processes. Pages count whether or not it has touched them.
    pub fn peak_memory(&self) -> u64 {
        self.peak_memory
    }

    /// Whether it has been refused something for this limit. It may have coped with that.
    pub fn hit(&self, limit: Limit) -> bool {
        self.hits & limit.bit() != 0
    }

    /// Each limit that it has [hit](Self::hit).
    pub fn limits_hit(&self) -> impl Iterator<Item = Limit> + use<> {
        let usage = *self;
        Limit::ALL.into_iter().filter(move |limit| usage.hit(*limit))
    }

    #[doc(hidden)]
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
            .finish()
    }
}
