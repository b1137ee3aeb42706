//! What a Wasm layer can import.

use std::collections::BTreeSet;
use std::sync::Arc;

use thinwall_abi::{GUEST_MODULE, IMPORT_PREFIX, MODULE, Syscall};
use wasmtime::error::Context;
use wasmtime::{AsContextMut, Caller, ExternType, Linker, Module, Result, format_err};

use super::accessors::{self, Access};
use crate::entry::{self, Get, Origin};
use crate::sys::memory::{GuestMemory, Linear};
use crate::{Kernel, Limit};

/// `no_accessors` is the error of an accessor that is called without a guest's memory.
/// Usually a module takes over from these accessors.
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
        Ok(get(caller.data_mut()).process.stop.check()?)
    })?;
    linker.func_wrap("layer", "out_of_descriptors", move |mut caller: Caller<'_, T>, _: i64| {
        get(caller.data_mut()).process.meter.hit(Limit::Descriptors);
    })?;
    accessors::define(&mut linker, move |caller: &mut Caller<'_, T>, access: Access<'_>| {
        let Kernel { task, layer_memory, .. } = get(caller.data_mut());
        let guest = task.as_ref().map(|task| task.linear.clone());
        let guest = guest.filter(|it| !matches!(it, Linear::Missing)).context(no_accessors)?;
        let (own, mut store) = (layer_memory.clone(), caller.as_context_mut());
        let [guest, own] = GuestMemory::pair(&mut store, [&guest, &own]);
        access(&guest, &own)
    })?;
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
            entry::define_syscall(&mut linker, name, ty, syscall, origin, get)?;
        }
    }
    Ok(linker)
}

fn settings<T>(
    mut caller: Caller<'_, T>,
    get: impl Get<T>,
    (buffer, capacity): (u32, u32),
    token: i64,
) -> Result<u32> {
    get(caller.data_mut()).check_token(token)?;
    let settings = Arc::clone(&get(caller.data_mut()).layer_settings);
    let len = u32::try_from(settings.len())?;
    if len <= capacity {
        let mut store = caller.as_context_mut();
        let (memory, _) = GuestMemory::find(&mut store, |data| &get(data).layer_memory);
        let bad = |_| format_err!("the layer's buffer for its settings cannot be written");
        memory.write(buffer, &settings).map_err(bad)?;
    }
    Ok(len)
}
