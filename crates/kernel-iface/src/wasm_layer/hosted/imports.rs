//! The imports of a hosted layer, which runs in a store of its own.

use std::collections::BTreeSet;

use thinwall_abi::{Errno, GUEST_MODULE, IMPORT_PREFIX, MAX_ARGS, MODULE, Syscall};
use thinwall_kernel::Limit;
use thinwall_kernel::dispatch::HostedCall;
use thinwall_kernel::mm::GuestMemory;
use wasmtime::error::Context;
use wasmtime::{AsContextMut, Caller, ExternType, Linker, Module, Result};

use super::lending;
use crate::errors::unwind_error;
use crate::import::{Declaration, Import};
use crate::memory::StoreMemory;
use crate::wasm_layer::accessors;
use crate::wasm_layer::accessors::Access;
use crate::wasm_layer::hosted::LayerData;
use crate::{errors, memory};

pub(super) fn linker(layer: &Module) -> Result<Linker<LayerData>> {
    let mut linker = Linker::new(layer.engine());
    accessors::define(&mut linker, |caller: &mut Caller<'_, LayerData>, access: Access<'_>| {
        with_call(caller, |caller, call| {
            let mut store = caller.as_context_mut();
            access(call.guest_memory(), &memory::in_data(&mut store, |data| &data.memory).0)
        })
    })?;
    linker.func_wrap("layer", "settings", |_: u32, _: u32, _token: i64| 0)?;
    linker.func_wrap("layer", "check_stop", |mut caller: Caller<'_, LayerData>, _token: i64| {
        with_call(&mut caller, |_, call| errors::check(call.process().stop()))
    })?;
    linker.func_wrap(
        "layer",
        "out_of_descriptors",
        |mut caller: Caller<'_, LayerData>, _: i64| {
            with_call(&mut caller, |_, call| {
                call.process().meter().hit(Limit::Descriptors);
                Ok(())
            })
        },
    )?;
    let mut seen = BTreeSet::new();
    for import in layer.imports().filter(|import| seen.insert((import.module(), import.name()))) {
        let (from, name) = (import.module(), import.name());
        if let (MODULE | GUEST_MODULE, Some(syscall), ExternType::Func(ty)) =
            (from, name.strip_prefix(IMPORT_PREFIX), import.ty())
        {
            let body =
                HostedSyscall { syscall: Syscall::from_name(syscall), for_guest: from != MODULE };
            Declaration { module: from, name, ty, has_token: true }.define(&mut linker, body)?;
        }
    }
    Ok(linker)
}

/// Calls `f` with the guest's call that has been lent to the layer's store. Fails if there is none.
fn with_call<R>(
    caller: &mut Caller<'_, LayerData>,
    f: impl FnOnce(&mut Caller<'_, LayerData>, &mut HostedCall<'_, '_>) -> Result<R>,
) -> Result<R> {
    lending::borrow(caller, f).context("the layer has called the host outside any guest's call")?
}

/// The import of a syscall that a hosted layer makes. The call goes to the later layers.
struct HostedSyscall {
    syscall: Option<Syscall>,
    /// Whether it is imported from [`GUEST_MODULE`], and so works on the guest's data.
    for_guest: bool,
}

impl Import<LayerData> for HostedSyscall {
    fn call(
        &self,
        caller: &mut Caller<'_, LayerData>,
        raw: &mut [i64; MAX_ARGS],
        _: i64,
    ) -> Result<i64> {
        let Some(syscall) = self.syscall else { return Ok(-i64::from(Errno::ENOSYS.number())) };
        with_call(caller, |caller, call| {
            let linear = caller.data().memory.clone();
            let mut own = StoreMemory { store: caller.as_context_mut(), linear: &linear };
            call.syscall(syscall, raw, GuestMemory::new(&mut own), self.for_guest)
                .map_err(unwind_error)
        })
    }
}
