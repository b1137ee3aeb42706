//! Lets the host run each of a guest's threads as an instance of its own.
//!
//! The instances share one memory, which they import under a reserved name.
//!
//! WALI's toolchain has a module define its shared memory, so a second instance
//! would get a second memory. This pass imports it instead. And since the table is
//! not exported, it adds a function through which a thread enters its start routine.

use wasm_encoder::ValType::I32;
use wasm_encoder::{ExportKind, ExportSection, MemorySection, MemoryType, SectionId};
use wasmparser::{BinaryReader, DataKind, DataSectionReader};

use crate::error::{OrInvalid, Result};
use crate::module::Module;
use crate::reserved;

pub(crate) fn threads(module: &mut Module) -> Result<()> {
    if module.imported_function(thinwall_abi::MODULE, "__wasm_thread_spawn").is_none()
        || module.imported_memories > 0
        // Each thread would get its own copy of any other memory.
        || !module.has_one_shared_memory()
        || has_active_data(module)?
    {
        return Ok(());
    }
    module.import_only_memory(reserved::MODULE, reserved::SHARED_MEMORY);

    let has_table = module.has_function_table();
    let ty = module.add_type(&[I32; 3], &[])?;
    let routine = module.add_type(&[I32; 2], &[])?;
    let thread = module.add_function("thread", ty, |draft| {
        let [slot, tid, arg] = [0, 1, 2];
        if has_table {
            draft.sink().local_get(tid).local_get(arg).local_get(slot).call_indirect(0, routine);
        } else {
            draft.sink().unreachable();
        }
    });
    module.add_export(reserved::THREAD, ExportKind::Func, thread);
    Ok(())
}

/// For any but a Linux guest. A module for wasi-threads imports its memory under any name, or
/// defines it, and need not export it. One that cannot start threads is left defining its memory.
pub(crate) fn wasi_threads(module: &mut Module) -> Result<()> {
    let was_imported = module.define_shared_memory()?;
    let (from, name) = reserved::WASI_THREAD_SPAWN;
    let start = module.exported_function(reserved::WASI_THREAD_START)?;
    let has_start = start
        .and_then(|start| module.function_type(start))
        .is_some_and(|ty| ty.params() == [wasmparser::ValType::I32; 2] && ty.results().is_empty());
    let has_threads = has_start
        && module.imported_function(from, name).is_some()
        && module.has_one_shared_memory();
    if (was_imported || has_threads) && module.export("memory")?.is_none() {
        module.add_export("memory", ExportKind::Memory, 0);
    }
    if has_threads {
        module.import_only_memory(reserved::MODULE, reserved::SHARED_MEMORY);
    }
    Ok(())
}

/// Each new instance would write such a segment over the running program's data.
fn has_active_data(module: &Module) -> Result<bool> {
    let Some(contents) = module.section_contents(SectionId::Data) else { return Ok(false) };
    for segment in DataSectionReader::new(BinaryReader::new(&contents, 0)).or_invalid()? {
        if !matches!(segment.or_invalid()?.kind, DataKind::Passive) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The [`shared_memory_module`] that a valid guest needs, if it may need one.
pub fn shared_memory_module_for(guest: &[u8]) -> Result<Option<Vec<u8>>> {
    let shared = Module::parse(guest)?.memories.into_iter().find(|memory| memory.shared);
    Ok(shared.and_then(|memory| Some(shared_memory_module(memory.initial, memory.maximum?))))
}

/// A module that only defines a shared memory, of so many pages, and exports it as
/// `memory`. Unlike one from `SharedMemory::new`, it comes from the engine's creator.
pub fn shared_memory_module(minimum: u64, maximum: u64) -> Vec<u8> {
    let mut memories = MemorySection::new();
    memories.memory(MemoryType {
        minimum,
        maximum: Some(maximum),
        memory64: false,
        shared: true,
        page_size_log2: None,
    });
    let mut exports = ExportSection::new();
    exports.export("memory", ExportKind::Memory, 0);
    let mut module = wasm_encoder::Module::new();
    module.section(&memories).section(&exports);
    module.finish()
}
