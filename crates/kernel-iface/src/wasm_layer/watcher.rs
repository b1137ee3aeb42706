//! Times a guest's calls into a linked layer.
//!
//! Those calls are direct. In a timed run a small module, the *watcher*, stands between the guest
//! and the layer, and tells the host when each call starts and ends.

use std::sync::Arc;

use thinwall_memory::Prepared;
use thinwall_rewrite::layer;
use wasmtime::{Caller, Extern, Instance, Linker, Result, StoreContextMut, ValType};

use crate::kernel::Get;
use crate::wasm_layer::WasmLayer;

/// Defines `enter` and `leave`, the host functions that the watcher calls around each call.
pub(super) fn hooks<T: 'static>(layer: &WasmLayer, get: impl Get<T>) -> Result<Linker<T>> {
    let mut linker = Linker::new(layer.0.prepared.module().engine());
    linker.func_wrap("", "enter", move |mut caller: Caller<'_, T>, index: u32| {
        if let Some(attached) = &mut get(caller.data_mut()).attached {
            attached.router.enter_function(index as usize);
        }
    })?;
    linker.func_wrap("", "leave", move |mut caller: Caller<'_, T>, result: i64| {
        if let Some(attached) = &mut get(caller.data_mut()).attached {
            attached.router.leave_function(result.try_into().ok());
        }
    })?;
    Ok(linker)
}

impl WasmLayer {
    /// The names of the layer's functions, by the indices that the hooks get.
    pub(super) fn names(&self) -> Arc<[Box<str>]> {
        self.0.exports.iter().map(|export| export.name.clone()).collect()
    }

    /// Returns a timed wrapper of each of `functions`, which are the layer's exports.
    pub(super) fn watch<T>(
        &self,
        mut store: StoreContextMut<'_, T>,
        hooks: &Linker<T>,
        functions: Vec<Extern>,
    ) -> Result<Vec<Extern>> {
        let hooks = [hooks.get(&mut store, "", "enter")?, hooks.get(&mut store, "", "leave")?];
        let imports: Vec<_> = hooks.into_iter().chain(functions).collect();
        let watcher = Instance::new(&mut store, self.watcher()?.module(), &imports)?;
        Ok(watcher.exports(&mut store).map(|export| export.into_extern()).collect())
    }

    /// Returns the watcher's module, which is compiled on first use.
    pub(super) fn watcher(&self) -> Result<&Prepared> {
        let convert = |ty: ValType| match ty {
            ValType::I32 => layer::ValType::I32,
            ValType::I64 => layer::ValType::I64,
            ValType::F32 => layer::ValType::F32,
            ValType::F64 => layer::ValType::F64,
            _ => layer::ValType::V128,
        };
        let types = self.0.exports.iter().map(|export| {
            (export.ty.params().map(convert).collect(), export.ty.results().map(convert).collect())
        });
        self.helper(&self.0.watcher, || layer::watcher(&types.collect::<Vec<_>>()))
    }
}
