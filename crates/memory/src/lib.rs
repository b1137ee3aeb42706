//! Linear memories for Wasmtime, from a [`MemoryCreator`](wasmtime::MemoryCreator)
//! whose bounds-check strategy you choose.
//!
//! ```
//! use thinwall_memory::Bounds;
//!
//! let mut config = wasmtime::Config::new();
//! Bounds::Mprotect.configure(&mut config);
//! let engine = wasmtime::Engine::new(&config)?;
//! # Ok::<(), wasmtime::Error>(())
//! ```
//!
//! Wasmtime uses the creator for the memories that a module defines, shared
//! ones included, but not for `Memory::new` or `SharedMemory::new`.

mod arena;
mod creator;

use std::sync::Arc;

use wasmtime::Config;

/// How an access outside a linear memory is caught.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bounds {
    /// No checks in the code. Each memory lies in 8 GiB of address space that
    /// the hardware protects, and that `mprotect` opens as the memory grows.
    #[default]
    Mprotect,
}

impl Bounds {
    /// Sets up `config` for this strategy.
    ///
    /// This sets the memory creator, the reservation and guard sizes, and turns
    /// off copy-on-write images, which Wasmtime cannot combine with a creator.
    pub fn configure(self, config: &mut Config) {
        // Together they cover any 32-bit address plus any 32-bit offset.
        const FOUR_GIB: u64 = 1 << 32;

        let Self::Mprotect = self;
        config
            .with_host_memory(Arc::new(creator::Creator))
            .memory_init_cow(false)
            .memory_reservation(FOUR_GIB)
            .memory_guard_size(FOUR_GIB)
            .memory_may_move(false);
    }
}
