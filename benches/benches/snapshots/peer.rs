//! Stock Wasmtime at its best: linked beforehand, with memories that stay resident in a pool.

use std::sync::LazyLock;

use wasmtime::{
    Config, Enabled, Engine, Instance, InstancePre, Linker, Module, PoolingAllocationConfig, Store,
};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::p1::{self, WasiP1Ctx};

static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_memories(32).total_tables(32).table_elements(100_000).pagemap_scan(Enabled::Auto);
    pool.linear_memory_keep_resident(64 << 20).table_keep_resident(1 << 20);
    let mut config = Config::new();
    // The snapshots are sparse, and would be copied.
    config.memory_guaranteed_dense_image_size(1 << 30).max_wasm_stack(1 << 20);
    Engine::new(config.concurrency_support(false).allocation_strategy(pool)).unwrap()
});

#[derive(Clone)]
pub(crate) struct Peer(InstancePre<WasiP1Ctx>);

impl Peer {
    pub(crate) fn new(wasm: &[u8]) -> Self {
        let (module, mut linker) = (Module::new(&ENGINE, wasm).unwrap(), Linker::new(&ENGINE));
        p1::add_to_linker_sync(&mut linker, |wasi| wasi).unwrap();
        for name in crate::ruby::IDENTITIES {
            linker.func_wrap("canonical_abi", name, |value: u32| value).unwrap();
        }
        linker.define_unknown_imports_as_traps(&module).unwrap();
        Self(linker.instantiate_pre(&module).unwrap())
    }

    pub(crate) fn instantiate(&self, wasi: &mut WasiCtxBuilder) -> (Store<WasiP1Ctx>, Instance) {
        let mut store = Store::new(&ENGINE, wasi.allow_blocking_current_thread(true).build_p1());
        let instance = self.0.instantiate(&mut store).unwrap();
        (store, instance)
    }
}
