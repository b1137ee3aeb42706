//! The choice of a strategy, and its effect on an engine.

use std::fmt;
use std::sync::Arc;

use wasmtime::Config;

use crate::creator::{Creator, GC_HEAP};
use crate::pool::Pool;
use crate::{Bounds, Error};

/// The linear memories of the engines made from one [`Config`].
#[derive(Clone)]
pub struct Memories(pub(crate) Arc<Creator>);

/// Configures [`Memories`].
#[derive(Clone, Debug)]
pub struct MemoriesBuilder {
    bounds: Bounds,
    pool_size: usize,
    huge_pages: bool,
    max_memory: u64,
    spectre_hardening: bool,
}

impl Default for MemoriesBuilder {
    fn default() -> Self {
        Self {
            bounds: Bounds::default(),
            pool_size: 32,
            huge_pages: true,
            max_memory: u64::MAX,
            spectre_hardening: true,
        }
    }
}

impl Memories {
    /// Starts from the default options.
    pub fn builder() -> MemoriesBuilder {
        MemoriesBuilder::default()
    }

    /// The strategy.
    pub fn bounds(&self) -> Bounds {
        self.0.bounds
    }
}

impl MemoriesBuilder {
    /// Chooses the strategy. The default is [`Bounds::Mprotect`].
    pub fn bounds(&mut self, bounds: Bounds) -> &mut Self {
        self.bounds = bounds;
        self
    }

    /// How many memories are kept for reuse once their instances have gone. The
    /// default is 32, the most is 65,536, and 0 turns the pool off.
    ///
    /// This does not limit how many are in use. A memory of any size is kept, with at most 8 MiB of
    /// the pages that were written, and its page tables. One with an image goes when its module does.
    pub fn pool_size(&mut self, memories: usize) -> &mut Self {
        self.pool_size = memories.min(1 << 16);
        self
    }

    /// Whether a memory gets huge pages once it has 32 MiB beyond its image, which is the
    /// default. Smaller ones never do, and nor do any under [`Bounds::Uffd`].
    pub fn huge_pages(&mut self, enable: bool) -> &mut Self {
        self.huge_pages = enable;
        self
    }

    /// The most bytes that any one memory may have. Unlike a
    /// [`ResourceLimiter`](wasmtime::ResourceLimiter), this holds for shared
    /// memories too.
    ///
    /// Growth beyond it fails, and so does instantiating a module that starts
    /// with more.
    pub fn max_memory(&mut self, bytes: u64) -> &mut Self {
        self.max_memory = bytes;
        self
    }

    /// Under [`Bounds::Trap`], whether each check is a conditional move, which
    /// the processor cannot speculate past, instead of a branch. On by default, as
    /// in Wasmtime. Without it, a guest can speculatively read all of the host's memory.
    pub fn spectre_hardening(&mut self, enable: bool) -> &mut Self {
        self.spectre_hardening = enable;
        self
    }

    /// Sets up `config` for the strategy.
    ///
    /// This sets the memory creator and the sizes of reservations and guards. It turns off
    /// Wasmtime's copy-on-write images, which do not work with a creator. Under [`Bounds::None`]
    /// and [`Bounds::Clamp`] it also turns off 64-bit memories. Leave those settings alone
    /// afterwards.
    pub fn configure(&self, config: &mut Config) -> Result<Memories, Error> {
        let Self { bounds, pool_size, huge_pages, max_memory, spectre_hardening } = *self;
        let creator = Arc::new(Creator::new(bounds, Pool::new(pool_size), huge_pages, max_memory)?);
        let (reservation, guard) = bounds.geometry();
        config
            .with_host_memory(creator.clone())
            .memory_init_cow(false)
            .memory_reservation(reservation as u64)
            .memory_guard_size(guard as u64)
            // Without a reservation, Wasmtime lets a memory grow only if it may move. Ours still
            // never move.
            .memory_may_move(bounds == Bounds::Trap)
            .gc_heap_reservation(GC_HEAP.0 as u64)
            .gc_heap_guard_size(GC_HEAP.1 as u64)
            .gc_heap_may_move(false);
        match bounds {
            Bounds::None | Bounds::Clamp => _ = config.wasm_memory64(false),
            Bounds::Trap => set_spectre_hardening(config, spectre_hardening),
            Bounds::Mprotect | Bounds::Uffd => {}
        }
        Ok(Memories(creator))
    }
}

#[cfg(feature = "compiler")]
#[expect(unsafe_code, reason = "Wasmtime does not vouch for any of Cranelift's flags")]
fn set_spectre_hardening(config: &mut Config, enable: bool) {
    // SAFETY: with either value, every access is checked.
    unsafe {
        config.cranelift_flag_set("enable_heap_access_spectre_mitigation", &enable.to_string())
    };
}

#[cfg(not(feature = "compiler"))]
fn set_spectre_hardening(_: &mut Config, _: bool) {}

impl fmt::Debug for Memories {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memories").field("bounds", &self.bounds()).finish_non_exhaustive()
    }
}
