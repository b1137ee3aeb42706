//! A module instantiated under one strategy, or on stock Wasmtime.

#![expect(unsafe_code, reason = "the tests look at shared memories, and beyond a memory's end")]

use std::ptr;

use thinwall::memory::{Bounds, Memories};
use thinwall::wasmtime::{Config, Engine, Extern, Instance, Linker, Module, Store, Trap, Val};

pub(crate) const PAGE: u64 = 1 << 16;

pub(crate) struct Host {
    pub(crate) engine: Engine,
    memories: Option<Memories>,
}

impl Host {
    pub(crate) fn stock() -> Self {
        Self { engine: Engine::new(Config::new().shared_memory(true)).unwrap(), memories: None }
    }

    pub(crate) fn new(bounds: Bounds) -> Self {
        let mut config = Config::new();
        config.shared_memory(true);
        let memories = Memories::builder().bounds(bounds).configure(&mut config).unwrap();
        Self { engine: Engine::new(&config).unwrap(), memories: Some(memories) }
    }

    pub(crate) fn guest(&self, wat: &str) -> Guest {
        self.guest_in(Store::new(&self.engine, ()), &Linker::new(&self.engine), wat)
    }

    /// Compiles a module now, and instantiates it at each call.
    pub(crate) fn starter(self, wat: &str) -> impl Fn() -> Guest + use<> {
        let memories = self.memories.expect("stock Wasmtime has none");
        let prepared = memories.compile(&self.engine, &wat::parse_str(wat).unwrap()).unwrap();
        let linked = prepared.link(&Linker::new(&self.engine)).unwrap();
        move || {
            let mut store = Store::new(&self.engine, ());
            let instance = linked.instantiate(&mut store).unwrap();
            Guest { store, instance }
        }
    }

    pub(crate) fn guest_in(&self, mut store: Store<()>, linker: &Linker<()>, wat: &str) -> Guest {
        let wasm = wat::parse_str(wat).unwrap();
        let instance = match &self.memories {
            Some(memories) => {
                let prepared = memories.compile(&self.engine, &wasm).unwrap();
                prepared.link(linker).unwrap().instantiate(&mut store).unwrap()
            }
            None => {
                linker.instantiate(&mut store, &Module::new(&self.engine, wasm).unwrap()).unwrap()
            }
        };
        Guest { store, instance }
    }
}

/// Its memories are exported as `m0`, `m1` and so on.
pub(crate) struct Guest {
    pub(crate) store: Store<()>,
    pub(crate) instance: Instance,
}

impl Guest {
    /// Calls a function with one result.
    pub(crate) fn call(&mut self, name: &str, args: &[Val]) -> Result<Val, Trap> {
        let function = self.instance.get_func(&mut self.store, name).unwrap();
        let mut results = [Val::I32(0)];
        match function.call(&mut self.store, args, &mut results) {
            Ok(()) => Ok(results[0]),
            Err(error) => Err(*error.downcast_ref().unwrap_or_else(|| panic!("{error:?}"))),
        }
    }

    pub(crate) fn memory(&mut self, memory: usize) -> Extern {
        self.instance.get_export(&mut self.store, &format!("m{memory}")).unwrap()
    }

    /// Grows a memory from the host, and returns how many pages it had.
    pub(crate) fn grow(&mut self, memory: usize, pages: u32) -> Option<u64> {
        match self.memory(memory) {
            Extern::SharedMemory(memory) => memory.grow(pages.into()).ok(),
            memory => memory.into_memory().unwrap().grow(&mut self.store, pages.into()).ok(),
        }
    }

    fn extent(&mut self, memory: usize) -> (*mut u8, usize) {
        match self.memory(memory) {
            Extern::SharedMemory(memory) => {
                (memory.data().as_ptr().cast_mut().cast(), memory.data_size())
            }
            memory => {
                let memory = memory.into_memory().unwrap();
                (memory.data_ptr(&self.store), memory.data_size(&self.store))
            }
        }
    }

    pub(crate) fn size(&mut self, memory: usize) -> u64 {
        self.extent(memory).1 as u64
    }

    /// The contents of a memory that no other thread is using.
    pub(crate) fn bytes(&mut self, memory: usize) -> &mut [u8] {
        let (base, size) = self.extent(memory);
        // SAFETY: the memory lives as long as the store, and the guest cannot run meanwhile.
        unsafe { &mut *ptr::slice_from_raw_parts_mut(base, size) }
    }

    /// A byte of the arena, which may lie beyond the memory's end.
    ///
    /// # Safety
    ///
    /// The strategy must keep that byte accessible.
    pub(crate) unsafe fn peek(&mut self, memory: usize, address: u64) -> u8 {
        let base = self.extent(memory).0;
        // SAFETY: the caller's promise.
        unsafe { base.wrapping_add(address.try_into().unwrap()).read_volatile() }
    }
}
