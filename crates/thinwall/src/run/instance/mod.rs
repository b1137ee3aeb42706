//! A guest whose functions the embedder calls.

mod calls;
mod cell;
mod dynamic;
mod typed;

use std::fmt;
use std::marker::PhantomData;

use wasmtime::{WasmParams, WasmResults};

pub(crate) use self::calls::{INITIALIZE, InstanceCore};
pub(crate) use self::cell::CoreCell;
use crate::host::StoreData;
use crate::kernel::LayerStates;
use crate::{Error, KillHandle, Usage};

/// A guest that lives from call to call, such as a plug-in; WASI calls it a
/// *reactor*. [`Command::instantiate`](crate::Command::instantiate) makes one.
///
/// Calls run on the thread that makes them, each under the command's timeout.
/// Once one has trapped, exited, timed out or been killed, the guest's memory may be in any
/// state, so later calls are refused.
///
/// Threads that the guest starts run on between calls, and end when this is dropped. Between two
/// calls they may use as much CPU time as the limits on time give one call.
///
/// ```
/// let program = thinwall::Runtime::new()?.load_bytes(r#"(module
///     (func (export "add") (param i32 i32) (result i32)
///         (i32.add (local.get 0) (local.get 1))))"#)?;
///
/// let mut plugin = program.command().instantiate()?;
/// let sum: i32 = plugin.call("add", (1, 2))?;
/// assert_eq!(sum, 3);
/// # Ok::<(), thinwall::Error>(())
/// ```
pub struct Instance<S = ()> {
    pub(crate) core: CoreCell,
    /// This and `kill` are kept outside the core, since they are needed while it is lent out.
    #[cfg(feature = "tokio")]
    pub(crate) runtime: crate::Runtime,
    #[cfg(feature = "tokio")]
    pub(crate) kill: KillHandle,
    state: PhantomData<fn() -> S>,
}

impl<S: Send + 'static> Instance<S> {
    pub(crate) fn new(core: InstanceCore) -> Self {
        Self {
            #[cfg(feature = "tokio")]
            runtime: core.program.runtime().clone(),
            #[cfg(feature = "tokio")]
            kill: core.data().kernel.kill_handle(),
            core: CoreCell::new(core),
            state: PhantomData,
        }
    }

    /// Calls the export `name`. Parameters and results are `()`, a number, or a tuple of numbers.
    ///
    /// # Errors
    ///
    /// [`Error::Call`] if the guest has no function of that name and type,
    /// [`Error::Ended`] if it ends during the call, and [`Error::AlreadyEnded`] after that.
    /// [`Error::OutputLimit`] if its captured output is cut off during the call.
    ///
    /// # Panics
    ///
    /// Passes on the panic of a host function or a layer, which also ends the guest.
    pub fn call<P, R>(&mut self, name: &str, params: P) -> Result<R, Error>
    where
        P: WasmParams + 'static,
        R: WasmResults + 'static,
    {
        self.core.get_mut().for_blocking_call(name)?.call(name, params)
    }

    /// Passes bytes to the export `name`, and returns those that it answers with.
    ///
    /// The guest exports these functions, and its `memory`:
    ///
    /// | Export | Purpose |
    /// |---|---|
    /// | `alloc(len: i32) -> i32` | Returns room for the request, or 0 if it has none. |
    /// | `name(address: i32, len: i32) -> i64` | Returns the reply, as `address << 32 \| len`. |
    /// | `dealloc(address: i32, len: i32)` | Optional. Frees the request and the reply. |
    ///
    /// `dealloc` gets the request, and then the reply unless that starts at the same address.
    /// [`Command::allocator`](crate::Command::allocator) names others in place of those two.
    ///
    /// # Errors
    ///
    /// As for [`call`](Self::call). It is an [`Error::Call`] too if the guest has
    /// no room, or names a range outside its memory.
    pub fn call_bytes(&mut self, name: &str, request: impl AsRef<[u8]>) -> Result<Vec<u8>, Error> {
        self.core.get_mut().for_blocking_call(name)?.call_bytes(name, request.as_ref())
    }

    /// Copies `bytes` into room from the guest's [allocator](crate::Command::allocator), and returns
    /// their address, to pass to a [`call`](Self::call). Who frees them is up to the guest's interface.
    ///
    /// # Errors
    ///
    /// As for [`call_bytes`](Self::call_bytes).
    pub fn alloc_bytes(&mut self, bytes: impl AsRef<[u8]>) -> Result<u32, Error> {
        self.core.get_mut().for_blocking_call("memory")?.alloc_bytes(bytes.as_ref())
    }

    /// A handle with which any thread can end the guest, during a call or between calls.
    pub fn kill_handle(&self) -> KillHandle {
        self.core.get().supervisor.kill_handle()
    }

    /// What the guest has used in all its calls, and which limits it has hit.
    ///
    /// Reading the clocks costs more than a call does. So only the calls that can be
    /// stopped are timed: with a limit on time, once there is a [handle](Self::kill_handle),
    /// or if they are async. So are all calls if a layer times syscalls.
    pub fn usage(&self) -> Usage {
        let core = self.core.get();
        core.ended.as_ref().map_or_else(|| core.data().usage(), |status| status.usage())
    }

    /// Copies bytes out of the guest's memory, also after the guest has ended.
    pub fn read(&mut self, address: u32, len: u32) -> Result<Vec<u8>, Error> {
        StoreData::read(&mut self.core.get_mut().store, address, len)
            .map_err(|error| Error::call("memory", error))
    }

    /// As [`read`](Self::read), for `N` numbers of 32 bits, such as an address and a length.
    pub fn read_u32s<const N: usize>(&mut self, address: u32) -> Result<[u32; N], Error> {
        StoreData::read_u32s(&mut self.core.get_mut().store, address)
            .map_err(|error| Error::call("memory", error))
    }

    /// Copies bytes into the guest's memory.
    pub fn write(&mut self, address: u32, bytes: &[u8]) -> Result<(), Error> {
        StoreData::write(&mut self.core.get_mut().store, address, bytes)
            .map_err(|error| Error::call("memory", error))
    }

    /// The state that the host functions share.
    pub fn state(&self) -> &S {
        self.core.get().data().state.downcast_ref().expect("the state is an `S`")
    }

    /// The state that the host functions share, to change.
    pub fn state_mut(&mut self) -> &mut S {
        self.core.get_mut().data_mut().state.downcast_mut().expect("the state is an `S`")
    }

    /// Drops the guest, and keeps the state.
    pub fn into_state(self) -> S {
        self.core.into_inner().store.into_data().into_state()
    }

    /// What the guest has written to standard output since this was last called,
    /// if that is captured.
    pub fn take_stdout(&mut self) -> Vec<u8> {
        self.core.get_mut().data_mut().kernel.process().take_captured(1)
    }

    /// What the guest has written to standard error since this was last called, if that is
    /// captured.
    pub fn take_stderr(&mut self) -> Vec<u8> {
        self.core.get_mut().data_mut().kernel.process().take_captured(2)
    }

    /// What the guest's layers have recorded so far.
    pub fn layers(&self) -> &LayerStates {
        &self.core.get().layers
    }
}

impl<S> fmt::Debug for Instance<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance")
            .field("program", &self.core.get().program)
            .field("ended", &self.core.get().ended)
            .finish_non_exhaustive()
    }
}
