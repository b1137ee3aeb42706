//! The host's side of [`thinwall_abi::snapshot`]: saves and restores the state of a linked layer.

use std::fmt;

use thinwall_abi::snapshot as abi;
use wasmtime::error::Context;
use wasmtime::{AsContextMut, Caller, Instance, Linker, Result, StoreContextMut, Trap};

use crate::kernel::{Get, Kernel};
use crate::memory;

/// The error that unwinds a guest when it is about to read its standard input.
#[derive(Debug)]
pub struct Paused;

impl fmt::Display for Paused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the guest has been paused for a snapshot")
    }
}

/// Defines the imports `layer.pause` and `layer.path_of`.
pub(super) fn define<T: 'static>(linker: &mut Linker<T>, get: impl Get<T>) -> Result<()> {
    linker.func_wrap("layer", "pause", |_token: i64| -> Result<()> {
        Err(wasmtime::Error::msg(Paused))
    })?;
    let path_of = move |mut caller: Caller<'_, T>, fd: i32, buffer: u32, capacity: u32, token| {
        let kernel = get(caller.data_mut());
        kernel.check_token(token)?;
        let found = kernel.process.path_in_preopen(fd);
        let Some((mount, path)) = found.filter(|(_, path)| path.len() <= capacity as usize) else {
            return Ok(-1);
        };
        write(caller.as_context_mut(), get, buffer, &path)?;
        Ok(i64::from(mount) << 32 | i64::try_from(path.len())?)
    };
    linker.func_wrap("layer", "path_of", path_of).map(drop)
}

fn write<T>(
    mut store: StoreContextMut<'_, T>,
    get: impl Get<T>,
    at: u32,
    bytes: &[u8],
) -> Result<()> {
    let (memory, _) = memory::in_data(&mut store, |data| &get(data).linked.memory);
    Ok(memory.write(at, bytes).map_err(|_| Trap::MemoryOutOfBounds)?)
}

/// The instance of a guest's WASI module.
#[derive(Clone, Copy)]
pub struct LayerInstance(Instance);

/// What a layer has saved.
#[derive(Default)]
pub struct LayerState {
    /// What [`LayerInstance::restore`] takes.
    pub bytes: Vec<u8>,
    /// Whether the guest has drawn random bytes.
    pub has_drawn_random: bool,
}

impl LayerInstance {
    /// The layer that is linked to this kernel's guest, if there is one.
    pub fn of(kernel: &Kernel) -> Option<Self> {
        kernel.linked.instance.map(Self)
    }

    /// Has the guest unwound with [`Paused`] when it first reads its standard input.
    pub fn pause_at_input<T>(self, mut store: StoreContextMut<'_, T>) -> Result<()> {
        self.0.get_typed_func::<(), ()>(&mut store, abi::PAUSE)?.call(store, ())
    }

    /// Returns the layer's state, or else the reason why that cannot be saved.
    pub fn save<T>(
        self,
        mut store: StoreContextMut<'_, T>,
        get: impl Fn(&mut T) -> &mut Kernel,
    ) -> Result<Result<LayerState, String>> {
        let save = self.0.get_typed_func::<(), u64>(&mut store, abi::SAVE)?;
        let place = save.call(&mut store, ())?.to_le_bytes();
        let [len, address] = [0, 1].map(|at| u32::from_le_bytes(place.as_chunks().0[at]));
        let mut saved = vec![0; len as usize];
        let (memory, _) = memory::in_data(&mut store, |data| &get(data).linked.memory);
        memory.read(address, &mut saved).map_err(|_| Trap::MemoryOutOfBounds)?;
        Ok(match saved.split_first().context("the layer has saved nothing")? {
            (&abi::REFUSED, reason) => Err(String::from_utf8_lossy(reason).into()),
            (&tag, bytes) => Ok(LayerState {
                bytes: bytes.into(),
                has_drawn_random: tag == abi::SAVED_WITH_RANDOM,
            }),
        })
    }

    /// Gives a new instance the state that another has saved.
    pub fn restore<T>(
        self,
        mut store: StoreContextMut<'_, T>,
        get: impl Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static,
        state: &[u8],
    ) -> Result<()> {
        let make_room = self.0.get_typed_func::<u32, u32>(&mut store, abi::MAKE_ROOM)?;
        let address = make_room.call(&mut store, state.len().try_into()?)?;
        write(store.as_context_mut(), get, address, state)?;
        self.0.get_typed_func::<(), ()>(&mut store, abi::RESTORE)?.call(store, ())
    }
}
