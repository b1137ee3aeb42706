//! A guest whose functions the embedder calls.

use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;

use wasmtime::{Func, Store, StoreContextMut, WasmParams, WasmResults, format_err};

use crate::error::describe;
use crate::host::Data;
use crate::kernel::LayerStates;
use crate::kernel::internal::Supervisor;
use crate::rewrite::START_EXPORT;
use crate::{Error, ExitStatus, Program};

/// A guest that lives from call to call, such as a plug-in; WASI calls it a
/// *reactor*. [`Command::instantiate`](crate::Command::instantiate) makes one.
///
/// Calls run on the thread that makes them, each under the command's timeout.
/// Once one has trapped, exited or timed out, the guest's memory may be in any
/// state, so later calls are refused.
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
    program: Program,
    store: Store<Data>,
    guest: wasmtime::Instance,
    supervisor: Supervisor,
    /// The exports that have been called, each as a `TypedFunc` of its last type.
    typed: HashMap<Box<str>, Box<dyn std::any::Any + Send>>,
    ended: Option<ExitStatus>,
    layers: LayerStates,
    state: PhantomData<fn() -> S>,
}

impl<S: Send + 'static> Instance<S> {
    pub(crate) fn new(program: Program, mut store: Store<Data>, guest: wasmtime::Instance) -> Self {
        let supervisor = Supervisor::new(&mut store, guest, Data::kernel);
        let (layers, typed) = (store.data().kernel.layer_states(), HashMap::new());
        Self { program, store, guest, supervisor, typed, ended: None, layers, state: PhantomData }
    }

    /// Runs the start function and then the export `entry`, where the guest has them.
    pub(crate) fn start(&mut self, entry: &str) -> Result<(), Error> {
        let [start, entry] = [START_EXPORT, entry].map(|name| {
            let function = self.guest.get_func(&mut self.store, name);
            function.map(|function| self.check_type::<(), ()>(name, function)).transpose()
        });
        let functions = [start?, entry?];
        self.run(|mut store| functions.iter().flatten().try_for_each(|f| f.call(&mut store, ())))
    }

    /// Calls the export `name`. Parameters and results are `()`, a number, or a tuple of numbers.
    ///
    /// # Errors
    ///
    /// [`Error::Call`] if the guest has no function of that name and type,
    /// [`Error::Ended`] if it ends during the call, and [`Error::AlreadyEnded`] after that.
    ///
    /// # Panics
    ///
    /// Passes on the panic of a host function or a layer, which also ends the guest.
    pub fn call<P, R>(&mut self, name: &str, params: P) -> Result<R, Error>
    where
        P: WasmParams + 'static,
        R: WasmResults + 'static,
    {
        let function = self.function(name)?;
        self.run(|store| function.call(store, params))
    }

    /// Passes bytes to the export `name`, and returns those that it answers with.
    ///
    /// The guest exports these functions, and its `memory`:
    ///
    /// | Export | Purpose |
    /// |---|---|
    /// | `alloc(len: i32) -> i32` | Returns room for the request, or 0 if it has none. |
    /// | `name(address: i32, len: i32) -> i64` | Returns the reply, as `address << 32 \| len`. |
    /// | `dealloc(address: i32, len: i32)` | Optional. Gets the request, and then the reply unless it starts at the same address. |
    ///
    /// # Errors
    ///
    /// As for [`call`](Self::call). It is an [`Error::Call`] too if the guest has
    /// no room, or names a range outside its memory.
    pub fn call_bytes(&mut self, name: &str, request: impl AsRef<[u8]>) -> Result<Vec<u8>, Error> {
        let request = request.as_ref();
        let function = self.function::<(u32, u32), u64>(name)?;
        let alloc = self.function::<u32, u32>("alloc")?;
        let has_dealloc = self.guest.get_export(&mut self.store, "dealloc").is_some();
        let dealloc =
            has_dealloc.then(|| self.function::<(u32, u32), ()>("dealloc")).transpose()?;
        let no_room = || format_err!("the guest has no room for {} bytes", request.len());
        let len = u32::try_from(request.len()).map_err(|_| failed(name, no_room()))?;

        // The outer error ends the guest, and the inner one only this call.
        let reply = self.run(|mut store| {
            let address = alloc.call(&mut store, len)?;
            if address == 0 && len > 0 {
                return Ok(Err(no_room()));
            } else if let Err(error) = Data::write(&mut store, address, request) {
                return Ok(Err(error));
            }
            let packed = function.call(&mut store, (address, len))?.to_le_bytes();
            let [reply_len, reply] = [0, 1].map(|at| u32::from_le_bytes(packed.as_chunks().0[at]));
            let bytes = Data::read(&mut store, reply, reply_len);
            if let Some(dealloc) = dealloc {
                dealloc.call(&mut store, (address, len))?;
                if bytes.is_ok() && reply != address {
                    dealloc.call(&mut store, (reply, reply_len))?;
                }
            }
            Ok(bytes)
        })?;
        reply.map_err(|error| failed(name, error))
    }

    /// Copies bytes out of the guest's memory, also after the guest has ended.
    pub fn read(&mut self, address: u32, len: u32) -> Result<Vec<u8>, Error> {
        Data::read(&mut self.store, address, len).map_err(|error| failed("memory", error))
    }

    /// Copies bytes into the guest's memory.
    pub fn write(&mut self, address: u32, bytes: &[u8]) -> Result<(), Error> {
        Data::write(&mut self.store, address, bytes).map_err(|error| failed("memory", error))
    }

    /// The state that the host functions share.
    pub fn state(&self) -> &S {
        self.store.data().state.downcast_ref().expect("the state is an `S`")
    }

    /// The same, to change.
    pub fn state_mut(&mut self) -> &mut S {
        self.store.data_mut().state.downcast_mut().expect("the state is an `S`")
    }

    /// Drops the guest, and keeps the state.
    pub fn into_state(self) -> S {
        *self.store.into_data().state.downcast().expect("the state is an `S`")
    }

    /// What the guest has written to standard output since this was last called,
    /// if that is captured.
    pub fn take_stdout(&mut self) -> Vec<u8> {
        self.store.data_mut().kernel.take_captured(1)
    }

    /// The same for standard error.
    pub fn take_stderr(&mut self) -> Vec<u8> {
        self.store.data_mut().kernel.take_captured(2)
    }

    /// What the guest's layers have recorded so far.
    pub fn layers(&self) -> &LayerStates {
        &self.layers
    }

    fn function<P, R>(&mut self, name: &str) -> Result<wasmtime::TypedFunc<P, R>, Error>
    where
        P: WasmParams + 'static,
        R: WasmResults + 'static,
    {
        self.check_alive()?;
        if let Some(known) = self.typed.get(name).and_then(|typed| typed.downcast_ref()) {
            return Ok(wasmtime::TypedFunc::clone(known));
        }
        let function = self.guest.get_func(&mut self.store, name).filter(|_| name != START_EXPORT);
        let function =
            function.ok_or_else(|| failed(name, "the guest exports no such function"))?;
        let typed = self.check_type(name, function)?;
        self.typed.insert(name.into(), Box::new(typed.clone()));
        Ok(typed)
    }

    fn check_type<P: WasmParams, R: WasmResults>(
        &self,
        name: &str,
        function: Func,
    ) -> Result<wasmtime::TypedFunc<P, R>, Error> {
        function.typed(&self.store).map_err(|error| {
            failed(name, format_args!("its type is {}: {error:#}", function.ty(&self.store)))
        })
    }

    fn check_alive(&self) -> Result<(), Error> {
        self.ended.clone().map_or(Ok(()), |status| Err(Error::AlreadyEnded(status)))
    }

    fn run<R>(
        &mut self,
        call: impl FnOnce(StoreContextMut<'_, Data>) -> wasmtime::Result<R>,
    ) -> Result<R, Error> {
        /// Ends the guest if a panic unwinds through it.
        struct Unwinding<'a>(&'a mut Option<ExitStatus>);

        impl Drop for Unwinding<'_> {
            fn drop(&mut self) {
                *self.0 = Some(ExitStatus::new(Err(format_err!("the host panicked in a call"))));
            }
        }

        let unwinding = Unwinding(&mut self.ended);
        let outcome = self.supervisor.run(&mut self.store, call);
        std::mem::forget(unwinding);
        match outcome.map_err(|source| self.program.cannot_start(source))? {
            Ok(value) => Ok(value),
            Err(ending) => Err(Error::Ended(self.ended.insert(ExitStatus::new(ending)).clone())),
        }
    }
}

fn failed(name: &str, reason: impl fmt::Display) -> Error {
    Error::Call { name: name.to_owned(), reason: describe(reason) }
}

impl<S> fmt::Debug for Instance<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance")
            .field("program", &self.program)
            .field("ended", &self.ended)
            .finish_non_exhaustive()
    }
}
