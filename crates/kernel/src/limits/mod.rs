//! What a guest may use, and what it has used.

mod meter;
mod refusals;
mod shared_usage;
#[cfg(test)]
mod tests;
mod usage;

use std::fmt;
use std::time::Duration;

pub use meter::{MemoryKind, Meter};
pub use refusals::{NativeRefusal, Refusals};
use serde::{Deserialize, Serialize};
pub(crate) use shared_usage::SharedUsage;
pub use usage::{Startup, Usage};

/// The limits of one guest. The code that enforces a limit reports a refusal with [`Meter::hit`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// How long the guest may take.
    pub time: TimeLimits,
    /// Bytes of memory. The engine enforces it, with [`Meter::charge`].
    pub memory: Option<u64>,
    /// Bytes of tables and of the heap for exceptions and GC, which count against `memory` too.
    pub gc_heap: Option<u64>,
    /// How many descriptors the guest may have. The process's `RLIMIT_NOFILE` applies as well. For
    /// a WASI guest the kernel gets `None`, since the WASI module does the counting.
    pub descriptors: Option<u32>,
    /// How many threads the guest may have at once, in each of its processes. `None` is
    /// [`DEFAULT_THREADS`](Self::DEFAULT_THREADS).
    pub threads: Option<u32>,
    /// Bytes of output that each captured stream may hold.
    pub output: usize,
}

impl Limits {
    /// How many threads a guest may have if nothing else has been set.
    pub const DEFAULT_THREADS: u32 = 1024;

    /// How many threads the guest may have. It always has its first.
    pub fn max_threads(&self) -> u32 {
        self.threads.unwrap_or(Self::DEFAULT_THREADS).max(1)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            time: TimeLimits::default(),
            memory: None,
            gc_heap: None,
            descriptors: None,
            threads: None,
            output: 64 << 20,
        }
    }
}

/// How long a guest may take.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TimeLimits {
    /// The limit on wall-clock time.
    pub timeout: Option<Duration>,
    /// The budget of CPU time.
    pub cpu: Option<Duration>,
}

impl TimeLimits {
    /// Whether either is set.
    pub fn are_set(self) -> bool {
        self.timeout.is_some() || self.cpu.is_some()
    }

    /// What is left of the limits for a guest that has used this much.
    pub(crate) fn less(self, used: Usage) -> Self {
        Self {
            timeout: self.timeout.map(|timeout| timeout.saturating_sub(used.wall_time)),
            cpu: self.cpu.map(|cpu| cpu.saturating_sub(used.cpu_time)),
        }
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
    /// A call has failed with `EMFILE`, not for the guest's own limit, but because the process was
    /// short of descriptors.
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
    /// A call has found a scratch or an overlay full.
    Scratch,
}

impl Limit {
    const ALL: [Self; 9] = [
        Self::Memory,
        Self::Stack,
        Self::Descriptors,
        Self::HostDescriptors,
        Self::Threads,
        Self::Output,
        Self::Cpu,
        Self::GcHeap,
        Self::Scratch,
    ];

    fn bit(self) -> u32 {
        debug_assert!(Self::ALL.contains(&self), "`Limit::ALL` lacks {self:?}");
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
            Self::Scratch => "scratch space",
        })
    }
}
