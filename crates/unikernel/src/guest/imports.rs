//! The imports of the WASI module, which has been through the same passes as on Linux.
//!
//! Those add a token to each call, by which a host tells its guests apart. Here there is only one.

use alloc::format;
use alloc::string::String;
use core::fmt;

use thinwall_abi::args::{RawArgs, low};
use thinwall_abi::{Errno, GUEST_MODULE, IMPORT_PREFIX, MODULE, Syscall};
use wasmtime::error::Context;
use wasmtime::{
    Caller, Extern, Func, FuncType, ImportType, Memory, Result, Store, Trap, Val, bail,
};

use super::{DESCRIPTORS, State};
use crate::syscalls::{self, Call, Memories, Side};

/// The error that unwinds a guest which has exited.
#[derive(Debug)]
pub(super) struct Exit(pub(super) u8);

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exited with status {}", self.0)
    }
}

pub(super) fn for_wasi(store: &mut Store<State>, import: &ImportType<'_>) -> Result<Extern> {
    let ty = import.ty().func().cloned().context("the WASI module imports only functions")?;
    let syscall = import.name().strip_prefix(IMPORT_PREFIX).and_then(Syscall::from_name);
    Ok(Extern::Func(match (import.module(), import.name(), syscall) {
        (MODULE, _, Some(syscall)) => import_syscall(store, ty, syscall, false),
        (GUEST_MODULE, _, Some(syscall)) => import_syscall(store, ty, syscall, true),
        ("layer", "settings", _) => Func::wrap(store, settings),
        ("layer", "fail", _) => Func::wrap(store, fail),
        ("layer", "select_memory", _) => Func::wrap(store, select_memory),
        // A guest is stopped with its machine, and has no limit on descriptors but memory.
        ("layer", "check_stop" | "out_of_descriptors", _) => Func::wrap(store, |_: i64| {}),
        // No file has a path to save, since no snapshot is made here.
        ("layer", "path_of", _) => Func::wrap(store, |_: i32, _: u32, _: u32, _: i64| -1_i64),
        // The accessors are replaced once the guest has an instance, if it has what they access.
        ("guest", "alloc", _) => {
            trapping(store, ty, "the guest exports no function named `cabi_alloc`".into())
        }
        ("guest", ..) => trapping(store, ty, NO_MEMORY.into()),
        _ => unprovided(store, ty, import),
    }))
}

const NO_MEMORY: &str = "the guest passed a pointer, but exports no memory named `memory`";

fn trapping(store: &mut Store<State>, ty: FuncType, message: String) -> Func {
    Func::new(store, ty, move |_, _, _| bail!("{message}"))
}

pub(super) fn unprovided(store: &mut Store<State>, ty: FuncType, import: &ImportType<'_>) -> Func {
    let (module, name) = (import.module(), import.name());
    // A component's interface has a slash.
    let separator = if module.contains('/') { "#" } else { "::" };
    trapping(
        store,
        ty,
        format!("it called `{module}{separator}{name}`, which the host does not provide"),
    )
}

struct CallMemories<'a> {
    caller: Caller<'a, State>,
    in_place: Option<Memory>,
}

impl Memories for CallMemories<'_> {
    fn all(&mut self, side: Side) -> &mut [u8] {
        let memory = match side {
            Side::Copied => self.caller.data().wasi_memory,
            Side::InPlace => self.in_place,
        };
        memory.map_or(&mut [], |memory| memory.data_mut(&mut self.caller))
    }
}

fn import_syscall(
    store: &mut Store<State>,
    ty: FuncType,
    syscall: Syscall,
    is_for_guest: bool,
) -> Func {
    Func::new(store, ty, move |caller, params, results| {
        let mut raw = RawArgs::default();
        for (raw, param) in raw.iter_mut().zip(params).take(syscall.kinds().len()) {
            *raw = param.i64().or(param.i32().map(i64::from)).ok_or(Errno::EINVAL)?;
        }
        if syscall == Syscall::exit_group {
            return Err(wasmtime::Error::msg(Exit(low(raw[0]).to_le_bytes()[0])));
        }
        let state = caller.data();
        let in_place = if is_for_guest { state.guest_memory } else { state.wasi_memory };
        let memory = &mut CallMemories { caller, in_place };
        let result =
            DESCRIPTORS.with(|fds| syscalls::dispatch(Call { memory, fds }, syscall, &raw));
        results[0] = Val::I64(result);
        Ok(())
    })
}

/// Returns the length of the settings, and copies them if they fit.
fn settings(mut caller: Caller<'_, State>, buffer: u32, capacity: u32, _: i64) -> Result<u32> {
    let State { settings, wasi_memory, .. } = *caller.data();
    if settings.len() <= capacity as usize {
        wasi_memory.context(NO_MEMORY)?.write(&mut caller, buffer as usize, settings)?;
    }
    Ok(settings.len().try_into()?)
}

fn fail(caller: Caller<'_, State>, message: u32, len: u32, _: i64) -> Result<()> {
    let memory = caller.data().wasi_memory.context(NO_MEMORY)?.data(&caller);
    let message = memory.get(message as usize..).and_then(|it| it.get(..len.min(1024) as usize));
    bail!("{}", String::from_utf8_lossy(message.ok_or(Trap::MemoryOutOfBounds)?))
}

fn select_memory(caller: Caller<'_, State>, index: u32, _: i64) -> Result<()> {
    State::select(caller, index as usize)
}
