//! Connects a linked layer to its guest's memories, of which it uses one at a time.

use thinwall_abi::{ALLOC_EXPORT, MEMORY_EXPORT_PREFIX};
use thinwall_memory::Prepared;
use thinwall_rewrite::layer::SLOTS;
use wasmtime::error::Context;
use wasmtime::{
    Caller, Extern, Instance, Module, ModuleExport, Ref, Result, StoreContextMut, Table, ensure,
};

use crate::kernel::{Get, Selectable};
use crate::wasm_layer::WasmLayer;

/// No module can have more, though it can export one under any number of names.
const MOST_MEMORIES: u32 = 100;

/// The exports of a guest that its layer works on.
pub(super) struct GuestExports {
    /// `memory`, `memory#1` and so on.
    memories: Vec<ModuleExport>,
    alloc: Option<ModuleExport>,
    /// The module with the accessors. A shared memory has none.
    accessors: Option<Prepared>,
}

impl GuestExports {
    pub(super) fn new(layer: &WasmLayer, guest: &Module) -> Result<Self> {
        let further = (1..MOST_MEMORIES).map(|index| format!("{MEMORY_EXPORT_PREFIX}{index}"));
        let found = ["memory".into()].into_iter().chain(further).map_while(|name: String| {
            Some((guest.get_export_index(&name)?, guest.get_export(&name)?.memory()?.clone()))
        });
        let (memories, types): (Vec<_>, Vec<_>) = found.unzip();
        ensure!(
            types.iter().all(|ty| !ty.is_64() && ty.page_size_log2() == 16),
            "the guest's memory must have 32-bit addresses and pages of 64 KiB"
        );
        // A store that imports a shared memory of its own holds it twice, and Wasmtime
        // then panics on a stray access. So the accessors remain host functions.
        let is_shared = types.iter().any(|ty| ty.is_shared());
        let accessors = (!is_shared && !types.is_empty()).then(|| layer.accessors().cloned());
        let alloc = guest.get_export_index(ALLOC_EXPORT);
        Ok(Self { memories, alloc, accessors: accessors.transpose()? })
    }

    pub(super) fn has_memory(&self) -> bool {
        !self.memories.is_empty()
    }

    /// Fills the slots of the accessors in the layer's `table`, for the guest's first memory.
    /// Returns that memory, if there is one.
    pub(super) fn connect<T>(
        &self,
        store: &mut StoreContextMut<'_, T>,
        guest: Instance,
        (own_memory, table): (Extern, Table),
    ) -> Result<(Option<Extern>, Selectable)> {
        let first_slot = table.size(&*store) - SLOTS;
        if let Some(Extern::Func(alloc)) =
            self.alloc.and_then(|alloc| guest.get_module_export(&mut *store, &alloc))
        {
            table.set(&mut *store, first_slot, alloc.into())?;
        }
        let mut selectable = Selectable { table: Some(table), memories: Vec::new() };
        let mut memory = None;
        // The first comes last, so that its accessors stay in the table.
        for export in self.memories.iter().rev() {
            let found = guest.get_module_export(&mut *store, export);
            let memory = memory.insert(found.expect("the export is of this module"));
            if let Some(accessors) = &self.accessors {
                let imports = [memory.clone(), own_memory.clone(), table.into()];
                Instance::new(&mut *store, accessors.module(), &imports)?;
            }
            if self.memories.len() > 1 {
                let slot = |at| table.get(&mut *store, first_slot + at as u64)?.as_func()?.copied();
                selectable.memories.insert(0, (memory.clone(), std::array::from_fn(slot)));
            }
        }
        Ok((memory, selectable))
    }
}

/// The import `layer.select_memory`.
pub(super) fn select<T>(
    mut caller: Caller<'_, T>,
    get: impl Get<T>,
    index: u32,
    token: i64,
) -> Result<()> {
    let kernel = get(caller.data_mut());
    kernel.check_token(token)?;
    let Selectable { table, memories } = &kernel.linked.selectable;
    if index == 0 && memories.is_empty() {
        return Ok(());
    }
    let selected = table.zip(memories.get(index as usize).cloned());
    let (table, (memory, slots)) = selected.context("the guest exports no such memory")?;
    if let Some(attached) = &mut kernel.attached {
        attached.memory = Some(memory).into();
    }
    let first_slot = table.size(&caller) - SLOTS;
    (first_slot..).zip(slots).try_for_each(|(at, slot)| table.set(&mut caller, at, Ref::Func(slot)))
}
