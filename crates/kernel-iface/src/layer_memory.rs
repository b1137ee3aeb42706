//! The shared memory of a linked layer whose guest has threads, and each thread's page of it.

use std::sync::{Arc, Mutex};

use thinwall_os::lock;
use wasmtime::error::Context;
use wasmtime::{Instance, Result, SharedMemory, StoreContextMut, Val};

/// The memory of one guest's layer.
pub(crate) struct LayerMemory {
    pub(crate) memory: SharedMemory,
    /// The ends of the pages that threads have given back.
    spare_pages: Mutex<Vec<u32>>,
}

/// One thread's page, which is given back when this is dropped.
pub(crate) struct ThreadPage {
    owner: Arc<LayerMemory>,
    end: u32,
}

impl LayerMemory {
    pub(crate) fn new(memory: SharedMemory) -> Arc<Self> {
        Arc::new(Self { memory, spare_pages: Mutex::default() })
    }

    /// Gives a new instance of the layer its page.
    pub(crate) fn give_page<T>(
        self: &Arc<Self>,
        mut store: StoreContextMut<'_, T>,
        layer: Instance,
    ) -> Result<ThreadPage> {
        let spare = lock(&self.spare_pages).pop();
        let end = match spare {
            Some(end) => end,
            None => u32::try_from((self.memory.grow(1)? + 1) * self.memory.page_size())?,
        };
        let page = ThreadPage { owner: Arc::clone(self), end };
        let pointer = layer.get_global(&mut store, "__stack_pointer");
        let pointer = pointer.context("the layer does not export `__stack_pointer`")?;
        pointer.set(store, Val::I32(end.cast_signed())).map(|()| page)
    }
}

impl Drop for ThreadPage {
    fn drop(&mut self) {
        lock(&self.owner.spare_pages).push(self.end);
    }
}
