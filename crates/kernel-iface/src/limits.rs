//! Charges what Wasmtime allocates for a guest to its [`Meter`].

use std::sync::Arc;

use thinwall_kernel::limits::{MemoryKind, Meter};
use thinwall_memory::{Account, Purpose};
use wasmtime::{ResourceLimiter, Result};

/// A guest's meter, as the [`Account`] that `thinwall-memory` charges.
struct MeterAccount(Arc<Meter>);

/// The account that pays for a guest's memories, if they are limited.
pub fn account(meter: &Arc<Meter>) -> Option<Arc<dyn Account>> {
    meter.limits().memory.map(|_| Arc::new(MeterAccount(Arc::clone(meter))) as _)
}

fn kind(purpose: Purpose) -> MemoryKind {
    match purpose {
        Purpose::Linear => MemoryKind::Linear,
        Purpose::References => MemoryKind::References,
    }
}

impl Account for MeterAccount {
    fn limit(&self) -> u64 {
        self.0.limits().memory.unwrap_or(u64::MAX)
    }

    fn charge(&self, purpose: Purpose, bytes: u64) -> bool {
        self.0.charge(kind(purpose), bytes)
    }

    fn refund(&self, purpose: Purpose, bytes: u64) {
        self.0.refund(kind(purpose), bytes);
    }
}

/// Charges the tables of one store to a guest.
pub struct TableLimiter {
    meter: Arc<Meter>,
    bytes: u64,
}

impl TableLimiter {
    /// Makes a limiter that charges `meter`. It has no effect until it is set as the store's
    /// limiter.
    pub fn new(meter: Arc<Meter>) -> Self {
        Self { meter, bytes: 0 }
    }
}

impl ResourceLimiter for TableLimiter {
    /// Allows any growth. The memory creator charges for memories instead, since a limiter does not
    /// see shared ones.
    fn memory_growing(&mut self, _: usize, _: usize, _: Option<usize>) -> Result<bool> {
        Ok(true)
    }

    fn table_growing(&mut self, from: usize, to: usize, maximum: Option<usize>) -> Result<bool> {
        let bytes = to.saturating_sub(from).saturating_mul(size_of::<usize>()) as u64;
        let grows = maximum.is_none_or(|maximum| to <= maximum)
            && self.meter.charge(MemoryKind::References, bytes);
        self.bytes += if grows { bytes } else { 0 };
        Ok(grows)
    }
}

impl Drop for TableLimiter {
    fn drop(&mut self) {
        self.meter.refund(MemoryKind::References, self.bytes);
    }
}
