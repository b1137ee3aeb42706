//! A host for the same functions on Wasmtime's pooling allocator, as lean as one can be.

use wasm_encoder::{MemorySection, MemoryType, RawSection};
use wasmparser::{Parser, Payload};
use wasmtime::{
    Config, Enabled, Engine, InstancePre, Linker, Module, ModuleExport, PoolingAllocationConfig,
    Store,
};

/// Just enough for every load.
const PAGES: u64 = 64;

pub(crate) struct Peer {
    pre: InstancePre<()>,
    exports: [ModuleExport; 3],
    /// Where the part of the memory starts that the function has not asked for.
    spare: u32,
}

pub(crate) fn engine() -> Engine {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_memories(1024)
        .max_memory_size(4 << 20)
        .linear_memory_keep_resident(4 << 20)
        .table_keep_resident(64 << 10)
        .pagemap_scan(Enabled::Auto);
    Engine::new(Config::new().allocation_strategy(pool)).unwrap()
}

/// The module with its memory at full size from the start, and the pages that it had.
pub(crate) fn presize(wasm: &[u8]) -> (Vec<u8>, u64) {
    let (mut module, mut initial) = (wasm_encoder::Module::new(), 0);
    for payload in Parser::new(0).parse_all(wasm).map(Result::unwrap) {
        if let Payload::MemorySection(memories) = payload {
            initial = memories.into_iter().next().unwrap().unwrap().initial;
            let ty = MemoryType {
                minimum: PAGES,
                maximum: Some(PAGES),
                memory64: false,
                shared: false,
                page_size_log2: None,
            };
            module.section(MemorySection::new().memory(ty));
        } else if let Some((id, range)) = payload.as_section() {
            module.section(&RawSection { id, data: &wasm[range] });
        }
    }
    (module.finish(), initial)
}

impl Peer {
    pub(crate) fn new(module: &Module, initial: u64) -> Self {
        let exports = ["memory", "__dandelion_system_data", "_start"]
            .map(|name| module.get_export_index(name).unwrap());
        let pre = Linker::new(module.engine()).instantiate_pre(module).unwrap();
        Self { pre, exports, spare: (initial << 16).try_into().unwrap() }
    }

    /// Passes one item, and returns one.
    pub(crate) fn invoke(&self, input: &[u8]) -> Vec<u8> {
        let mut store = Store::new(self.pre.module().engine(), ());
        let instance = self.pre.instantiate(&mut store).unwrap();
        let [memory, system, start] =
            self.exports.each_ref().map(|it| instance.get_module_export(&mut store, it).unwrap());
        let (memory, system) = (memory.into_memory().unwrap(), system.into_global().unwrap());
        let system = system.get(&mut store).unwrap_i32().cast_unsigned() as usize;
        if let missing @ 1.. = PAGES - memory.size(&store) {
            memory.grow(&mut store, missing).unwrap();
        }

        let (at, len, bytes) =
            (self.spare, u32::try_from(input.len()).unwrap(), memory.data_mut(&mut store));
        let (data, end) = (at + 80, u32::try_from(bytes.len()).unwrap());
        let system_data =
            [0, (data + len).next_multiple_of(16), end, 1, at, 1, at + 24, at + 48, 0];
        let sets_and_buffer = [0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, data, len, 0];
        bytes[system..][..36].copy_from_slice(system_data.map(u32::to_le_bytes).as_flattened());
        bytes[at as usize..][..68]
            .copy_from_slice(sets_and_buffer.map(u32::to_le_bytes).as_flattened());
        bytes[data as usize..][..input.len()].copy_from_slice(input);
        start.into_func().unwrap().typed::<(), ()>(&store).unwrap().call(&mut store, ()).unwrap();

        let bytes = memory.data(&store);
        let word = |at: usize| u32::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize;
        let buffer = word(system + 32);
        bytes[word(buffer + 8)..][..word(buffer + 12)].to_vec()
    }
}
