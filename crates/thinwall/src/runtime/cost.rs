//! The limit on what compiling a module may cost.

use std::borrow::Cow;

use crate::Error;
use crate::rewrite::internal::Estimate;
use crate::runtime::source::ModuleSource;

/// The default limit, which costs are percentages of.
pub(crate) const DEFAULT_LIMIT: u64 = 100;

const MEGABYTE: u64 = 1_000_000;

/// The nanoseconds of CPU for a module of up to a megabyte, and for each further one.
const TIME: [u64; 2] = [10_000_000_000, 30_000_000_000];
/// The bytes of memory for a module of up to a megabyte, and for each further one.
const MEMORY: [u64; 2] = [1000 * MEGABYTE; 2];

/// The time and the memory that compiling one module may take.
pub(crate) struct Budget<'a> {
    source: &'a ModuleSource<'a>,
    /// The nanoseconds allowed at the default limit.
    time: u64,
    /// The bytes allowed at the default limit.
    memory: u64,
    limit: u64,
}

impl<'a> Budget<'a> {
    /// Returns the budget and the binary module, which is within it. A component is fused, to at
    /// most `max_size` bytes. Validating takes time and memory too, so this comes first.
    pub(crate) fn admit(
        source: &'a ModuleSource<'a>,
        max_size: u64,
        limit: u64,
    ) -> Result<(Self, Cow<'a, [u8]>), Error> {
        let wasm = source.core_module(max_size)?;
        let beyond = (wasm.len().min(source.bytes.len()) as u64).saturating_sub(MEGABYTE);
        let [time, memory] =
            [TIME, MEMORY].map(|[first, further]| first + further / MEGABYTE * beyond);
        let budget = Self { source, time, memory, limit };
        budget.check(&Estimate::before_passes(&wasm)).map(|()| (budget, wasm))
    }

    /// Refuses the module if even one thread would exceed the budget.
    pub(crate) fn check(&self, estimate: &Estimate) -> Result<(), Error> {
        let cost = self.cost(estimate, 1);
        if cost > self.limit {
            return Err(Error::TooCostly {
                program: self.source.program(),
                cost,
                limit: self.limit,
            });
        }
        Ok(())
    }

    /// How many of the available threads can compile a module at once, since their memory adds up.
    /// Refuses it if none can.
    #[cfg(feature = "compiler")]
    pub(crate) fn threads_for(&self, wasm: &[u8]) -> Result<usize, Error> {
        let available = std::thread::available_parallelism().map_or(1, usize::from);
        let estimate = Estimate::of(wasm);
        self.check(&estimate)?;
        Ok((2..=available).rfind(|&it| self.cost(&estimate, it) <= self.limit).unwrap_or(1))
    }

    /// The cost in percent of the default limit: that of time or that of memory, whichever is
    /// higher.
    fn cost(&self, estimate: &Estimate, threads: usize) -> u64 {
        let time = estimate.nanoseconds().div_ceil(self.time / DEFAULT_LIMIT);
        time.max(estimate.bytes(threads).div_ceil(self.memory / DEFAULT_LIMIT))
    }
}
