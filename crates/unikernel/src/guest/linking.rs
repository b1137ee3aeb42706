//! Makes the instances of the WASI module, the guest and the accessors, in that order.

use alloc::format;
use alloc::vec::Vec;

use thinwall_abi::component::{RESOURCE_DROP, TRAP};
use thinwall_abi::{
    ALLOC_EXPORT, LAYER_TABLE_EXPORT, MEMORY_EXPORT_PREFIX, START_EXPORT, snapshot,
};
use wasmtime::error::Context;
use wasmtime::{Extern, Func, ImportType, Instance, Module, Result, Store, Trap, bail, ensure};

use super::{State, imports};

/// The WASI module's table ends with a slot for `alloc`, and this many for the accessors.
const ACCESSORS: u64 = 6;

/// `wasi` has the WASI module and its accessors, and `state` is what a snapshot has saved of it.
pub(super) fn instantiate(
    store: &mut Store<State>,
    guest: &Module,
    wasi: Option<(Module, Module)>,
    state: Option<&[u8]>,
) -> Result<Instance> {
    let Some((wasi, accessors)) = wasi else { return new_guest(store, guest, None) };
    let imports = wasi.imports().map(|import| imports::for_wasi(store, &import));
    let imports = imports.collect::<Result<Vec<_>>>()?;
    let wasi = Instance::new(&mut *store, &wasi, &imports)?;
    let own = wasi.get_memory(&mut *store, "memory").context("the WASI module has no memory")?;
    let table =
        wasi.get_table(&mut *store, LAYER_TABLE_EXPORT).context("the WASI module has no table")?;
    (store.data_mut().wasi_memory, store.data_mut().table) = (Some(own), Some(table));
    if let Some(start) = wasi.get_func(&mut *store, START_EXPORT) {
        start.call(&mut *store, &[], &mut [])?;
    }

    let instance = new_guest(store, guest, Some(wasi))?;

    let slots = table.size(&*store) - ACCESSORS..table.size(&*store);
    if let Some(alloc) = instance.get_func(&mut *store, ALLOC_EXPORT) {
        table.set(&mut *store, slots.start - 1, alloc.into())?;
    }
    let further = (1..100).map(|index| format!("{MEMORY_EXPORT_PREFIX}{index}"));
    for name in ["memory".into()].into_iter().chain(further) {
        let Some(memory) = instance.get_memory(&mut *store, &name) else { break };
        let ty = memory.ty(&*store);
        ensure!(
            !ty.is_64() && ty.page_size_log2() == 16,
            "the guest's memory must have 32-bit addresses and pages of 64 KiB"
        );
        Instance::new(&mut *store, &accessors, &[memory.into(), own.into(), table.into()])?;
        let filled = slots.clone().map(|slot| table.get(&mut *store, slot)?.as_func()?.copied());
        let filled = filled.collect();
        store.data_mut().memories.push((memory, filled));
    }
    State::select(&mut *store, 0)?;

    if let Some(state) = state {
        let make_room = wasi.get_typed_func::<u32, u32>(&mut *store, snapshot::MAKE_ROOM)?;
        let address = make_room.call(&mut *store, state.len().try_into()?)?;
        own.write(&mut *store, address as usize, state)?;
        wasi.get_typed_func::<(), ()>(&mut *store, snapshot::RESTORE)?.call(store, ())?;
    }
    Ok(instance)
}

fn new_guest(store: &mut Store<State>, guest: &Module, wasi: Option<Instance>) -> Result<Instance> {
    let imports = guest.imports().map(|import| resolve(store, wasi, &import).map(Extern::Func));
    let imports = imports.collect::<Result<Vec<_>>>()?;
    Instance::new(store, guest, &imports)
}

/// Finds one of the guest's imports. `thinwall boot` has refused any that it must not have.
fn resolve(
    store: &mut Store<State>,
    wasi: Option<Instance>,
    import: &ImportType<'_>,
) -> Result<Func> {
    let (module, name) = (import.module(), import.name());
    let ty = import.ty().func().cloned().with_context(|| format!("`{name}` is no function"))?;
    // A function can be exported at several types.
    let versions =
        ["", "#1", "#2"].map(|it| wasi?.get_func(&mut *store, &format!("{module}#{name}{it}")));
    Ok(match versions.into_iter().flatten().min_by_key(|it| !it.matches_ty(&*store, &ty)) {
        Some(function) => function,
        None if (module, name) == TRAP => Func::wrap(store, component_trap),
        // No resource of such a type can have been made.
        None if name.starts_with(RESOURCE_DROP) => Func::new(store, ty, |_, _, _| Ok(())),
        None => imports::unprovided(store, ty, import),
    })
}

fn component_trap(code: u32) -> Result<()> {
    match u8::try_from(code).ok().and_then(Trap::from_u8) {
        Some(trap) => Err(trap.into()),
        None => bail!("a component passed a string that is not valid in its encoding"),
    }
}
