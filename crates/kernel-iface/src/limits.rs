//! Charges what Wasmtime allocates for a guest to its [`Meter`].

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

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

/// Charges a guest for the memory of its linked layer, which the guest can make grow.
struct LayerAccount {
    meter: Arc<Meter>,
    size: AtomicU64,
    /// How much does not count, so that a guest which has taken all of its memory can still call the
    /// layer.
    free: u64,
}

/// The account that pays for the memory of a guest's linked layer, if the guest's is limited. The
/// guest can start so many `threads`.
pub fn layer_account(meter: &Arc<Meter>, threads: u32) -> Option<Arc<dyn Account>> {
    const FREE: u64 = 2 << 20;
    /// A page for its stack, and room for its state.
    const FREE_FOR_THREAD: u64 = 68 << 10;

    let free = FREE + u64::from(threads) * FREE_FOR_THREAD;
    let account = || LayerAccount { meter: Arc::clone(meter), size: AtomicU64::new(0), free };
    meter.limits().memory.map(|_| Arc::new(account()) as _)
}

impl LayerAccount {
    /// How many of the last `bytes` of a memory of this size count.
    fn counted(&self, size: u64, bytes: u64) -> u64 {
        size.saturating_sub(self.free).min(bytes)
    }
}

impl Account for LayerAccount {
    /// The layer declares its own maximum.
    fn limit(&self) -> u64 {
        u64::MAX
    }

    fn charge(&self, _: Purpose, bytes: u64) -> bool {
        let size = self.size.load(Relaxed).saturating_add(bytes);
        let counted = self.counted(size, bytes);
        let fits = counted == 0 || self.meter.charge(MemoryKind::Linear, counted);
        if fits {
            self.size.store(size, Relaxed);
        }
        fits
    }

    fn refund(&self, _: Purpose, bytes: u64) {
        let size = self.size.fetch_sub(bytes, Relaxed);
        self.meter.refund(MemoryKind::Linear, self.counted(size, bytes));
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
