//! The contenders.

use std::fmt;

use thinwall::memory::{Bounds, Memories};
use wasmtime::{Config, Enabled, PoolingAllocationConfig};

/// Both pools get the same limits, which no load comes near.
const MAX_MEMORY: u32 = 64 << 20;
const SLOTS_PER_THREAD: u16 = 16;

/// Where an instance's memory comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Allocator {
    /// Wasmtime's pooling allocator, tuned so that no load takes a page fault.
    Pooling,
    /// Wasmtime's default, which maps and unmaps each memory.
    OnDemand,
    Pooled(Bounds),
    Unpooled(Bounds),
}

impl Allocator {
    pub(crate) fn all() -> Vec<Self> {
        let mut all = vec![Self::Pooling, Self::OnDemand];
        all.extend(Bounds::ALL.iter().map(|&bounds| Self::Pooled(bounds)));
        // The comparison in "Leaps and Bounds".
        all.extend([Bounds::Mprotect, Bounds::Uffd].map(Self::Unpooled));
        all
    }

    /// Fails if this machine does not offer the strategy.
    pub(crate) fn configure(self, threads: usize) -> Result<(Config, Option<Memories>), String> {
        let slots = SLOTS_PER_THREAD * u16::try_from(threads).unwrap();
        let mut config = Config::new();
        let (bounds, slots) = match self {
            Self::Pooled(bounds) => (bounds, slots),
            Self::Unpooled(bounds) => (bounds, 0),
            Self::OnDemand => return Ok((config, None)),
            Self::Pooling => {
                let mut pool = PoolingAllocationConfig::new();
                pool.total_memories(slots.into())
                    .max_memory_size(MAX_MEMORY as usize)
                    .linear_memory_keep_resident(2 << 20)
                    .table_keep_resident(64 << 10)
                    .pagemap_scan(Enabled::Auto);
                config.allocation_strategy(pool);
                return Ok((config, None));
            }
        };
        let mut builder = Memories::builder();
        builder.bounds(bounds).pool_size(slots.into()).max_memory(MAX_MEMORY.into());
        let memories = builder.configure(&mut config).map_err(|error| error.to_string())?;
        Ok((config, Some(memories)))
    }
}

impl fmt::Display for Allocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pooling => f.write_str("Wasmtime pooling"),
            Self::OnDemand => f.write_str("Wasmtime default"),
            Self::Pooled(bounds) => write!(f, "{bounds}"),
            Self::Unpooled(bounds) => write!(f, "{bounds}, no pool"),
        }
    }
}
