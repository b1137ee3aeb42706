//! Links a guest to its WASI module as `kernel-iface` does on Linux, and runs it.

mod imports;
mod linking;
mod platform;

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use thinwall_abi::boot::Manifest;
use thinwall_abi::boot::channel::{self, Frame};
use wasmtime::error::Context;
use wasmtime::{
    AsContextMut, Func, Instance, Memory, Module, Ref, ResourceLimiter, Result, Store, Table, Trap,
    WasmBacktrace,
};
use x86_64::instructions::interrupts;

use self::imports::Exit;
use crate::machine::{Global, frames};
use crate::syscalls::Descriptors;

pub(crate) static DESCRIPTORS: Global<Descriptors> = Global::new(Descriptors::new());

/// The most bytes of a name in a backtrace, so that the message stays within its limit.
const LONGEST_NAME: usize = 2048;

/// The data of the store.
#[derive(Default)]
struct State {
    settings: &'static [u8],
    wasi_memory: Option<Memory>,
    /// The one of `memories` that is selected.
    guest_memory: Option<Memory>,
    /// Each of the guest's memories, with the accessors for it.
    memories: Vec<(Memory, Vec<Option<Func>>)>,
    /// The WASI module's table, which ends with the accessors.
    table: Option<Table>,
    limiter: Limiter,
}

impl State {
    /// Has the WASI module work on this one of the guest's memories.
    fn select(mut store: impl AsContextMut<Data = Self>, index: usize) -> Result<()> {
        let mut store = store.as_context_mut();
        let Self { memories, table, guest_memory, .. } = store.data_mut();
        if index == 0 && memories.is_empty() {
            return Ok(());
        }
        let selected = table.zip(memories.get(index).cloned());
        let (table, (memory, accessors)) = selected.context("the guest exports no such memory")?;
        *guest_memory = Some(memory);
        let slots = table.size(&store) - accessors.len() as u64..;
        slots.zip(accessors).try_for_each(|(slot, it)| table.set(&mut store, slot, Ref::Func(it)))
    }
}

/// Keeps the heap's reserve from tables. Memories are checked when their pages are mapped.
#[derive(Default)]
struct Limiter;

impl ResourceLimiter for Limiter {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        most: Option<usize>,
    ) -> Result<bool> {
        Ok(most.is_some_and(|most| desired > most) || frames::has_room(desired - current))
    }

    fn table_growing(&mut self, _: usize, desired: usize, most: Option<usize>) -> Result<bool> {
        // A table moves to a place of up to twice its size.
        let bytes = desired.saturating_mul(2 * size_of::<usize>());
        Ok(most.is_some_and(|most| desired > most) || frames::has_block(bytes))
    }
}

/// An instance, none of whose code has run.
pub(crate) struct Guest {
    store: Store<State>,
    instance: Instance,
}

impl Guest {
    pub(crate) fn new(manifest: &'static Manifest, modules: [&'static [u8]; 3]) -> Result<Self> {
        let engine = platform::engine(manifest.max_stack)?;
        let load = |code: &'static [u8]| {
            (!code.is_empty()).then(|| platform::load(&engine, code)).transpose()
        };
        let [guest, wasi, accessors] = modules.map(load);
        let mut store =
            Store::new(&engine, State { settings: &manifest.settings, ..State::default() });
        store.limiter(|state| &mut state.limiter);
        let guest = guest?.context("the initrd has no module")?;
        let state = manifest.wasi_state.as_deref();
        let instance = linking::instantiate(&mut store, &guest, wasi?.zip(accessors?), state)?;
        Ok(Self { store, instance })
    }

    /// Returns its status, or its trap.
    pub(crate) fn run(&mut self) -> Result<u8, channel::Trap> {
        let Self { store, instance } = self;
        interrupts::enable();
        let ended = [thinwall_abi::START_EXPORT, "_start"].into_iter().try_for_each(|name| {
            instance
                .get_func(&mut *store, name)
                .map_or(Ok(()), |it| it.call(&mut *store, &[], &mut []))
        });
        interrupts::disable();
        ended.map(|()| 0).or_else(|error| match error.downcast_ref() {
            Some(&Exit(status)) => Ok(status),
            None => Err(describe(&error, instance.module(&*store))),
        })
    }
}

fn describe(error: &wasmtime::Error, guest: &Module) -> channel::Trap {
    let shorten = |text: &str| String::from(&text[..text.floor_char_boundary(LONGEST_NAME)]);
    let frames = error.downcast_ref().map_or(&[][..], WasmBacktrace::frames).iter();
    channel::Trap {
        cause: shorten(error.root_cause().to_string().trim_start_matches("wasm trap: ")),
        code: error.downcast_ref::<Trap>().map(|trap| *trap as u8),
        backtrace: Vec::from_iter(frames.map(|frame| Frame {
            name: frame.func_name().map(shorten),
            function: frame.func_index(),
            offset: frame.func_offset().filter(|_| Module::same(frame.module(), guest)),
        })),
    }
}
