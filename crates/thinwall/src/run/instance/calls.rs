//! Calls into a guest, on the thread that makes them.

use std::collections::HashMap;
use std::fmt;

use thinwall_kernel::fd::Admission;
use wasmtime::{Func, Store, StoreContextMut, WasmParams, WasmResults, format_err};

use super::typed::ComponentExports;
use crate::host::{self, StoreData};
use crate::kernel::LayerStates;
use crate::kernel::internal::SupervisedCalls;
use crate::message::describe;
use crate::rewrite::START_EXPORT;
use crate::{Error, ExitStatus, Program, Usage};

/// A guest that runs on the calling thread, with its store. It is the body of an
/// [`Instance`](crate::Instance), whatever the type of the state, and also runs WASI commands.
pub(crate) struct InstanceCore {
    pub(super) program: Program,
    pub(super) store: Store<StoreData>,
    guest: wasmtime::Instance,
    pub(crate) supervisor: SupervisedCalls,
    /// The exports that have been called, each as a `TypedFunc` of its last type.
    typed: HashMap<Box<str>, Box<dyn std::any::Any + Send>>,
    /// Made by the first typed call.
    pub(super) component: Option<Box<ComponentExports>>,
    /// How the guest has ended, once it has.
    pub(super) ended: Option<ExitStatus>,
    pub(crate) layers: LayerStates,
    /// The admission that each call resumes, if the instance can open descriptors.
    pub(crate) admission: Option<Admission>,
    /// Why only async calls are allowed, if that is so.
    may_block: Result<(), String>,
}

impl InstanceCore {
    pub(crate) fn new(
        program: Program,
        may_block: Result<(), String>,
        store: Store<StoreData>,
        guest: wasmtime::Instance,
    ) -> Self {
        let supervisor = SupervisedCalls::new(guest, &store.data().kernel);
        let layers = store.data().kernel.layers().clone();
        let typed = HashMap::new();
        Self {
            program,
            store,
            guest,
            supervisor,
            typed,
            component: None,
            ended: None,
            layers,
            admission: None,
            may_block,
        }
    }

    pub(crate) fn data(&self) -> &StoreData {
        self.store.data()
    }

    pub(crate) fn data_mut(&mut self) -> &mut StoreData {
        self.store.data_mut()
    }

    /// Refuses a blocking call of the export `name` if the guest has an async host function.
    pub(super) fn for_blocking_call(&mut self, name: &str) -> Result<&mut Self, Error> {
        self.may_block.as_ref().map_err(|reason| failed(name, reason))?;
        Ok(self)
    }

    /// Runs the start function and then the export `entry`, where the guest has them.
    pub(crate) fn start(&mut self, entry: &str, is_whole_run: bool) -> Result<(), Error> {
        let [start, entry] = [START_EXPORT, entry].map(|name| {
            let function = self.guest.get_func(&mut self.store, name);
            function.map(|function| self.check_type::<(), ()>(name, function)).transpose()
        });
        let functions = [start?, entry?];
        self.run(is_whole_run, |mut store| {
            functions.iter().flatten().try_for_each(|f| f.call(&mut store, ()))
        })
    }

    pub(crate) fn call<P, R>(&mut self, name: &str, params: P) -> Result<R, Error>
    where
        P: WasmParams + 'static,
        R: WasmResults + 'static,
    {
        let function = self.function(name)?;
        self.run(false, |store| function.call(store, params))
    }

    pub(crate) fn call_bytes(&mut self, name: &str, request: &[u8]) -> Result<Vec<u8>, Error> {
        let function = self.function::<(u32, u32), u64>(name)?;
        let alloc = self.function::<u32, u32>("alloc")?;
        let has_dealloc = self.guest.get_export(&mut self.store, "dealloc").is_some();
        let dealloc =
            has_dealloc.then(|| self.function::<(u32, u32), ()>("dealloc")).transpose()?;
        let no_room = || format_err!("the guest has no room for {} bytes", request.len());
        let len = u32::try_from(request.len()).map_err(|_| failed(name, no_room()))?;

        // The outer error ends the guest, and the inner one only this call.
        let reply = self.run(false, |mut store| {
            let address = alloc.call(&mut store, len)?;
            if address == 0 && len > 0 {
                return Ok(Err(no_room()));
            } else if let Err(error) = StoreData::write(&mut store, address, request) {
                return Ok(Err(error));
            }
            let packed = function.call(&mut store, (address, len))?.to_le_bytes();
            let [reply_len, reply] = [0, 1].map(|at| u32::from_le_bytes(packed.as_chunks().0[at]));
            let bytes = StoreData::read(&mut store, reply, reply_len);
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

    /// Looks up the export `name` at this type. Fails if the guest has ended.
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
        let function = function.ok_or_else(|| match self.program.abi() {
            Some(_) => failed(name, "the guest is a component, so use `call_typed`"),
            None => failed(name, "the guest exports no such function"),
        })?;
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

    pub(super) fn check_alive(&self) -> Result<(), Error> {
        self.ended.clone().map_or(Ok(()), |status| Err(Error::AlreadyEnded(status)))
    }

    /// Runs `call` under the supervisor, and records the guest's status if it ends. `is_whole_run`
    /// is true for a command's `_start`, and false for a call into an instance.
    pub(super) fn run<R>(
        &mut self,
        is_whole_run: bool,
        call: impl FnOnce(StoreContextMut<'_, StoreData>) -> wasmtime::Result<R>,
    ) -> Result<R, Error> {
        /// Ends the guest if a panic unwinds through it.
        struct Unwinding<'a>(&'a mut Option<ExitStatus>);

        impl Drop for Unwinding<'_> {
            fn drop(&mut self) {
                let trap = Err(format_err!("the host panicked in a call"));
                *self.0 = Some(ExitStatus::new(trap, Usage::default()));
            }
        }

        let kernel = &self.store.data().kernel;
        let busy = self
            .admission
            .as_ref()
            .map(|admission| admission.resume(kernel.process().stop(), host::is_in_host_fn()));
        let unwinding = Unwinding(&mut self.ended);
        let outcome = self.supervisor.run(&mut self.store, is_whole_run, call);
        std::mem::forget(unwinding);
        drop(busy);
        match outcome.map_err(|source| self.program.cannot_start(source))? {
            Ok(_) if !is_whole_run && self.data().kernel.process().take_output_cut() => {
                Err(Error::OutputLimit)
            }
            Ok(value) => Ok(value),
            Err(exit) => {
                let status = ExitStatus::new(exit, self.data().usage());
                Err(Error::Ended(self.ended.insert(status).clone()))
            }
        }
    }
}

pub(super) fn failed(name: &str, reason: impl fmt::Display) -> Error {
    Error::Call { name: name.to_owned(), reason: describe(reason) }
}
