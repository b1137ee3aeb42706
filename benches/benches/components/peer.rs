//! Components on wasmtime-wasi, at its best: linked beforehand, and blocking its own thread.

use wasmtime::component::{Component, Linker, ResourceTable};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, Store};
use wasmtime_wasi::p2::bindings::sync::CommandPre;
use wasmtime_wasi::{WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView, p2};

pub(crate) struct Host(WasiCtx, ResourceTable);

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.0, table: &mut self.1 }
    }
}

pub(crate) struct Peer(pub(crate) CommandPre<Host>);

impl Peer {
    pub(crate) fn new(engine: &Engine, wasm: &[u8]) -> Self {
        let mut linker = Linker::new(engine);
        p2::add_to_linker_sync(&mut linker).unwrap();
        let linked = linker.instantiate_pre(&Component::new(engine, wasm).unwrap()).unwrap();
        Self(CommandPre::new(linked).unwrap())
    }

    pub(crate) fn store(&self, configure: impl FnOnce(&mut WasiCtxBuilder)) -> Store<Host> {
        let mut builder = WasiCtxBuilder::new();
        // A directory takes this setting when it is opened, so it comes first.
        configure(builder.allow_blocking_current_thread(true));
        Store::new(self.0.engine(), Host(builder.build(), ResourceTable::new()))
    }

    /// Instantiates, runs and drops the command.
    pub(crate) fn run(&self, configure: impl FnOnce(&mut WasiCtxBuilder)) {
        let mut store = self.store(configure);
        let command = self.0.instantiate(&mut store).unwrap();
        command.wasi_cli_run().call_run(&mut store).unwrap().unwrap();
    }
}

/// An engine that keeps memories resident, and resets only the pages that were written.
pub(crate) fn pooling_engine() -> Engine {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_memories(4)
        .total_tables(16)
        .linear_memory_keep_resident(64 << 20)
        .table_keep_resident(1 << 20)
        .pagemap_scan(Enabled::Auto);
    Engine::new(Config::new().allocation_strategy(pool)).unwrap()
}
