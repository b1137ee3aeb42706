//! The imports of a linked layer, which runs in its guest's store.

use std::collections::BTreeSet;
use std::sync::Arc;

use thinwall_abi::{ALLOC_EXPORT, GUEST_MODULE, IMPORT_PREFIX, MODULE, Syscall};
use thinwall_kernel::Limit;
use thinwall_rewrite::reserved::ACCESSORS;
use wasmtime::{
    AsContextMut, Caller, ExternType, Linker, Module, Result, Trap, bail, ensure, format_err,
};

use super::{accessors, memories, snapshot};
use crate::import::Declaration;
use crate::kernel::Get;
use crate::memory::Linear;
use crate::syscalls::Origin;
use crate::wasm_layer::accessors::Access;
use crate::{errors, memory, syscalls};

/// Makes a linker with all that `layer` can import.
///
/// The accessors here are host functions, which a small module usually replaces once the guest has
/// an instance. `no_accessors` is the error of one that is called without a guest's memory.
pub(super) fn linker<T: 'static>(
    layer: &Module,
    no_accessors: &'static str,
    get: impl Get<T>,
) -> Result<Linker<T>> {
    let mut linker = Linker::new(layer.engine());
    linker.func_wrap(
        "layer",
        "settings",
        move |caller: Caller<'_, T>, buffer, capacity, token| {
            settings(caller, get, (buffer, capacity), token)
        },
    )?;
    linker.func_wrap("layer", "check_stop", move |mut caller: Caller<'_, T>, _token: i64| {
        errors::check(get(caller.data_mut()).process.stop())
    })?;
    linker.func_wrap("layer", "out_of_descriptors", move |mut caller: Caller<'_, T>, _: i64| {
        get(caller.data_mut()).process.meter().hit(Limit::Descriptors);
    })?;
    linker.func_wrap("layer", "select_memory", move |caller: Caller<'_, T>, index, token| {
        memories::select(caller, get, index, token)
    })?;
    linker.func_wrap("layer", "fail", move |caller: Caller<'_, T>, message, len, token| {
        fail(caller, get, (message, len), token)
    })?;
    snapshot::define(&mut linker, get)?;
    linker.func_wrap(ACCESSORS, "alloc", |_: u32, _: u32| -> Result<u32> {
        bail!("the guest exports no function named `{ALLOC_EXPORT}`")
    })?;
    accessors::define(
        &mut linker,
        // A shared memory has no other accessors, so these have to be fast.
        #[inline(always)]
        move |caller: &mut Caller<'_, T>, access: Access<'_>| {
            let kernel = get(caller.data_mut());
            ensure!(!matches!(kernel.guest_memory(), Linear::Missing), "{no_accessors}");
            let memories = [kernel.guest_memory().location(), kernel.linked.memory.location()];
            let mut store = caller.as_context_mut();
            let [guest, own] = memory::pair(&mut store, memories);
            access(&guest, &own)
        },
    )?;
    let mut seen = BTreeSet::new();
    for import in layer.imports().filter(|import| seen.insert((import.module(), import.name()))) {
        let (name, ExternType::Func(ty)) = ((import.module(), import.name()), import.ty()) else {
            continue;
        };
        let origin = match name.0 {
            MODULE => Origin::Layer,
            GUEST_MODULE => Origin::LayerForGuest,
            _ => continue,
        };
        if let Some(syscall) = name.1.strip_prefix(IMPORT_PREFIX).map(Syscall::from_name) {
            let import = Declaration { module: name.0, name: name.1, ty, has_token: true };
            syscalls::define(&mut linker, import, syscall, origin, get)?;
        }
    }
    Ok(linker)
}

/// The import `layer.settings`: returns the length of the settings, and copies them if they fit.
fn settings<T>(
    mut caller: Caller<'_, T>,
    get: impl Get<T>,
    (buffer, capacity): (u32, u32),
    token: i64,
) -> Result<u32> {
    get(caller.data_mut()).check_token(token)?;
    let settings = Arc::clone(&get(caller.data_mut()).linked.settings);
    let len = u32::try_from(settings.len())?;
    if len <= capacity {
        let mut store = caller.as_context_mut();
        let (memory, _) = memory::in_data(&mut store, |data| &get(data).linked.memory);
        let bad = |_| format_err!("the layer's buffer for its settings cannot be written");
        memory.write(buffer, &settings).map_err(bad)?;
    }
    Ok(len)
}

/// The import `layer.fail`.
fn fail<T>(
    mut caller: Caller<'_, T>,
    get: impl Get<T>,
    (message, len): (u32, u32),
    token: i64,
) -> Result<()> {
    get(caller.data_mut()).check_token(token)?;
    let mut store = caller.as_context_mut();
    let (memory, _) = memory::in_data(&mut store, |data| &get(data).linked.memory);
    let mut bytes = vec![0; len.min(1024) as usize];
    memory.read(message, &mut bytes).map_err(|_| Trap::MemoryOutOfBounds)?;
    bail!("{}", String::from_utf8_lossy(&bytes))
}
