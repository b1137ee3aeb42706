//! What a layer imports when it runs in a store of its own.

use std::collections::BTreeSet;
use std::mem;

use thinwall_abi::{Errno, GUEST_MODULE, IMPORT_PREFIX, MAX_ARGS, MODULE, Syscall};
use wasmtime::error::Context;
use wasmtime::{AsContextMut, Caller, ExternType, Linker, Module, Result};

use super::LayerData;
use crate::call::{self, CallOverrides};
use crate::kernel::ThreadKind;
use crate::sys::import::{self, Import};
use crate::sys::lending;
use crate::sys::memory::{GuestMemory, Stored};
use crate::wasm_layer::accessors::{self, Access};
use crate::{Call, Limit, Next, entry};

pub(super) fn linker(layer: &Module) -> Result<Linker<LayerData>> {
    let mut linker = Linker::new(layer.engine());
    accessors::define(&mut linker, |caller: &mut Caller<'_, LayerData>, access: Access<'_>| {
        with_call(caller, |caller, call, _| {
            let mut store = caller.as_context_mut();
            access(&call.memory, &GuestMemory::find(&mut store, |data| &data.memory).0)
        })
    })?;
    linker.func_wrap("layer", "settings", |_: u32, _: u32, _token: i64| 0)?;
    linker.func_wrap("layer", "check_stop", |mut caller: Caller<'_, LayerData>, _token: i64| {
        with_call(&mut caller, |_, call, _| Ok(call.process.stop.check()?))
    })?;
    linker.func_wrap(
        "layer",
        "out_of_descriptors",
        |mut caller: Caller<'_, LayerData>, _: i64| {
            with_call(&mut caller, |_, call, _| {
                call.process.meter.hit(Limit::Descriptors);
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
            let body = Onward { syscall: Syscall::from_name(syscall), is_guests: from != MODULE };
            import::define(&mut linker, (from, name), (ty, true), body)?;
        }
    }
    Ok(linker)
}

fn with_call<R>(
    caller: &mut Caller<'_, LayerData>,
    f: impl FnOnce(&mut Caller<'_, LayerData>, &mut Call<'_>, Next<'_>) -> Result<R>,
) -> Result<R> {
    lending::borrow(caller, f).context("the layer has called the host outside any guest's call")?
}

/// A syscall that goes to the later layers.
struct Onward {
    syscall: Option<Syscall>,
    /// Whether it is on the guest's data.
    is_guests: bool,
}

impl Import<LayerData> for Onward {
    fn call(
        &self,
        caller: &mut Caller<'_, LayerData>,
        raw: &mut [i64; MAX_ARGS],
        _: i64,
    ) -> Result<i64> {
        let Some(syscall) = self.syscall else { return Ok(-i64::from(Errno::ENOSYS.number())) };
        with_call(caller, |caller, outer, next| {
            let process = outer.process;
            process.stop.check()?;
            let mut storage = caller.data_mut().storage.take().unwrap_or_default();
            let linear = caller.data().memory.clone();
            let mut stored = Stored { store: caller.as_context_mut(), linear: &linear };
            let own = GuestMemory::new(&mut stored);
            // A batch is many calls, none of which is the one that came in.
            let is_batch = matches!(syscall, Syscall::sendmmsg | Syscall::recvmmsg);
            let passes_on = self.is_guests && !is_batch && syscall.normalized() == outer.syscall;
            let inherited = passes_on.then(|| Inherited::take(outer));
            let (thread, memories) = match self.is_guests {
                true => (outer.thread, (outer.memory.reborrow(), Some(own))),
                false => (ThreadKind::Borrowed, (own, None)),
            };
            // The later layers' instances, and the time, are the thread's.
            let lend = |a: &mut call::CallStorage, b: &mut call::CallStorage| {
                mem::swap(&mut a.instances, &mut b.instances);
                mem::swap(&mut a.stopwatch, &mut b.stopwatch);
            };
            lend(&mut storage, outer.storage);
            if process.layers.is_timed && !passes_on {
                storage.stopwatch.enter();
            }
            let mut call = Call::new(syscall, raw, (process, thread, &mut storage), memories);
            let outcome = call::dispatch_from(&mut call, next, |call| {
                inherited.into_iter().for_each(|inherited| inherited.give(call));
            });
            let settled = if passes_on { Inherited::give_back(&mut call) } else { call.end() };
            if passes_on {
                mem::swap(&mut storage.overrides, outer.overrides());
            }
            lend(&mut storage, outer.storage);
            outer.memory.refresh();
            caller.data_mut().storage = Some(storage);
            process.stop.check()?;
            settled.map(|()| entry::to_guest(outcome, process, false))
        })
    }
}

/// What a call keeps when the layer passes it on, although it is decoded again: how it is
/// confined, and what earlier layers have tied it to.
struct Inherited {
    overrides: CallOverrides,
    resolve: Option<i32>,
    /// By position, what each located path was.
    located: Vec<(usize, i32, Vec<u8>)>,
}

impl Inherited {
    fn take(outer: &mut Call<'_>) -> Self {
        let located =
            (0..MAX_ARGS).filter(|index| outer.storage.overrides.located[*index].is_some());
        let spelling =
            |at| (at, outer.directory_of(at), outer.required(at).unwrap_or(&[]).to_vec());
        let (located, resolve) = (located.map(spelling).collect(), outer.resolve_flags());
        Self { overrides: mem::take(outer.overrides()), resolve, located }
    }

    fn give(mut self, call: &mut Call<'_>) {
        for (index, directory, path) in self.located {
            if (call.directory_of(index), call.required(index)) != (directory, Ok(&path)) {
                self.overrides.located[index] = None;
            }
        }
        *call.overrides() = self.overrides;
        if let Some(len) = call.storage.overrides.shortened {
            call.shorten(len);
        }
        if let Some(resolve) = self.resolve {
            (call.raw[4], call.raw[5]) = (call.raw[4] | i64::from(resolve), 1);
        }
    }

    /// Leaves the notes for the outer call to settle.
    fn give_back(call: &mut Call<'_>) -> Result<()> {
        call.overrides().unwinding.take().map_or(Ok(()), Err)
    }
}
