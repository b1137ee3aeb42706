//! Calls into a guest, on the thread that makes them.

use thinwall_kernel::fd::Admission;
use wasmtime::{AsContextMut, Store, StoreContextMut, Val, WasmParams, WasmResults, format_err};

use super::dynamic::DynamicCall;
use super::typed::ComponentExports;
use crate::host::{self, Allocator, StoreData, exports};
use crate::kernel::LayerStates;
use crate::kernel::internal::SupervisedCalls;
use crate::rewrite::START_EXPORT;
use crate::snapshot::{Origin, Snapshot};
use crate::{Error, ExitStatus, Program, Trap, Usage};

/// The export with which a reactor starts.
pub(crate) const INITIALIZE: &str = "_initialize";

/// A guest that runs on the calling thread, with its store. It is the body of an
/// [`Instance`](crate::Instance), whatever the type of the state, and also runs WASI commands.
pub(crate) struct InstanceCore {
    pub(crate) program: Program,
    pub(crate) store: Store<StoreData>,
    pub(crate) guest: wasmtime::Instance,
    pub(crate) supervisor: SupervisedCalls,
    /// Made by the first typed call.
    pub(super) component: Option<Box<ComponentExports>>,
    /// How the guest has ended, once it has.
    pub(super) ended: Option<ExitStatus>,
    pub(crate) layers: LayerStates,
    /// The admission that each call resumes, if the instance can open descriptors.
    pub(crate) admission: Option<Admission>,
    /// Why only async calls are allowed, if that is so.
    may_block: Result<(), String>,
    /// What a snapshot needs to know of the command.
    pub(crate) origin: Origin,
    pub(crate) shares_random_state: bool,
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
        Self {
            program,
            store,
            guest,
            supervisor,
            component: None,
            ended: None,
            layers,
            admission: None,
            may_block,
            origin: Origin::default(),
            shares_random_state: false,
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
        self.may_block.as_ref().map_err(|reason| Error::call(name, reason))?;
        Ok(self)
    }

    /// Runs the start function and then the export `entry`, where the guest has them.
    pub(crate) fn start(&mut self, entry: &str, is_whole_run: bool) -> Result<(), Error> {
        let start = self.starter(Some(entry))?;
        self.run(is_whole_run, start)
    }

    /// Runs a reactor as a command: starts it, and then calls the export `name`. The results are put
    /// in `results`, since a guest with threads has ended even after a run that returns.
    pub(crate) fn invoke(
        &mut self,
        name: &str,
        args: &[Val],
        results: &mut Vec<Val>,
    ) -> Result<(), Error> {
        let start = self.starter(Some(INITIALIZE).filter(|&entry| entry != name))?;
        let call = DynamicCall::new(self.store.as_context_mut(), name, args)?;
        self.run(true, |mut store| {
            start(store.as_context_mut())?;
            call.run(store).map(|values| *results = values)
        })
    }

    /// Returns what calls the start function and then `entry`, where the guest has them.
    pub(crate) fn starter(
        &mut self,
        entry: Option<&str>,
    ) -> Result<impl FnOnce(StoreContextMut<'_, StoreData>) -> wasmtime::Result<()> + use<>, Error>
    {
        let is_initialized = self.program.snapshot().is_some_and(Snapshot::is_initialized);
        let entry = entry.filter(|&entry| !(is_initialized && entry == INITIALIZE));
        let [start, entry] = [Some(START_EXPORT), entry].map(|name| {
            let function = self.guest.get_func(&mut self.store, name?)?;
            Some(exports::check_type::<(), ()>(&self.store, name?, function))
        });
        let functions = [start.transpose()?, entry.transpose()?];
        Ok(move |mut store: StoreContextMut<'_, StoreData>| {
            functions.iter().flatten().try_for_each(|f| f.call(&mut store, ()))
        })
    }

    pub(crate) fn call<P, R>(&mut self, name: &str, params: P) -> Result<R, Error>
    where
        P: WasmParams + 'static,
        R: WasmResults + 'static,
    {
        self.check_alive()?;
        let function = exports::typed(&mut self.store, name)?;
        self.run(false, |store| function.call(store, params))
    }

    pub(crate) fn call_bytes(&mut self, name: &str, request: &[u8]) -> Result<Vec<u8>, Error> {
        self.check_alive()?;
        let function = exports::typed::<(u32, u32), u64>(&mut self.store, name)?;
        let allocator = Allocator::find(self.store.as_context_mut())?;

        // The outer error ends the guest, and the inner one only this call.
        let reply = self.run(false, |mut store| {
            let (address, len) = match allocator.copy_in(&mut store, request)? {
                Ok(request) => request,
                Err(error) => return Ok(Err(error)),
            };
            let packed = function.call(&mut store, (address, len))?.to_le_bytes();
            let [reply_len, reply] = [0, 1].map(|at| u32::from_le_bytes(packed.as_chunks().0[at]));
            let bytes = StoreData::read(&mut store, reply, reply_len);
            allocator.free(&mut store, address, len)?;
            if bytes.is_ok() && reply != address {
                allocator.free(&mut store, reply, reply_len)?;
            }
            Ok(bytes)
        })?;
        reply.map_err(|error| Error::call(name, error))
    }

    pub(crate) fn alloc_bytes(&mut self, bytes: &[u8]) -> Result<u32, Error> {
        self.check_alive()?;
        let allocator = Allocator::find(self.store.as_context_mut())?;
        let copied = self.run(false, |mut store| allocator.copy_in(&mut store, bytes))?;
        copied.map(|(address, _)| address).map_err(|error| Error::call("memory", error))
    }

    pub(crate) fn check_alive(&self) -> Result<(), Error> {
        self.ended.clone().map_or(Ok(()), |status| Err(Error::AlreadyEnded(status)))
    }

    /// Runs `call` under the supervisor, and records the guest's status if it ends. `is_whole_run`
    /// is true for a command's `_start`, and false for a call into an instance.
    pub(crate) fn run<R>(
        &mut self,
        is_whole_run: bool,
        call: impl FnOnce(StoreContextMut<'_, StoreData>) -> wasmtime::Result<R>,
    ) -> Result<R, Error> {
        /// Ends the guest if a panic unwinds through it.
        struct Unwinding<'a>(&'a mut Option<ExitStatus>);

        impl Drop for Unwinding<'_> {
            fn drop(&mut self) {
                let trap = Trap::new(format_err!("the host panicked in a call"), None);
                *self.0 = Some(ExitStatus::trapped(trap, Usage::default()));
            }
        }

        let kernel = &self.store.data().kernel;
        let busy = self
            .admission
            .as_ref()
            .map(|admission| admission.resume(kernel.process().stop(), host::is_in_host_fn()));
        let unwinding = Unwinding(&mut self.ended);
        let outcome = self.supervisor.run(&mut self.store, is_whole_run, |mut store| {
            store.data_mut().kernel.note_entry();
            call(store)
        });
        std::mem::forget(unwinding);
        drop(busy);
        match outcome.map_err(|source| self.program.cannot_start(source))? {
            Ok(_) if !is_whole_run && self.data().kernel.process().take_output_cut() => {
                Err(Error::OutputLimit)
            }
            Ok(value) => Ok(value),
            Err(exit) => {
                let status = ExitStatus::new(self.program.prepared(), exit, self.data().usage());
                Err(Error::Ended(self.ended.insert(status).clone()))
            }
        }
    }
}
