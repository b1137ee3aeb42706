//! Runs a guest's code on the embedder's own thread.

use std::cell::OnceCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use thinwall_kernel::backend::Failure;
use thinwall_kernel::limits::Meter;
use thinwall_kernel::run::{OtherThreads, Supervisor};
use thinwall_kernel::stop::StopState;
use thinwall_kernel::{Error, Exit, KillHandle, run};
use wasmtime::{AsContextMut, Instance, Store, StoreContextMut};

use crate::kernel::Kernel;
use crate::preempt::Preemptible;
use crate::{errors, preempt};

/// Runs `call`, in which you call exports of `instance`, so that the kernel's
/// [timeout](crate::KernelBuilder::timeout), its [budget](crate::KernelBuilder::max_cpu) and its
/// [`KillHandle`] can stop the guest.
///
/// All three interrupt a blocked syscall. A guest that computes is stopped too if its
/// module went through `thinwall-rewrite`; otherwise use Wasmtime's epochs or fuel for that.
/// Each use of this function gets the whole timeout and budget, unless it is inside another.
///
/// A guest can be stopped between any two instructions, so call none of its exports afterwards.
///
/// # Errors
///
/// Returns the error of `call`. If the guest has been stopped, now or earlier, the error downcasts
/// to an [`Exit`].
pub fn supervise<T: 'static, R>(
    mut store: impl AsContextMut<Data = T>,
    instance: Instance,
    get: impl Fn(&mut T) -> &mut Kernel,
    call: impl FnOnce(StoreContextMut<'_, T>) -> wasmtime::Result<R>,
) -> wasmtime::Result<R> {
    let mut store = store.as_context_mut();
    let caller = SupervisedCalls::new(instance, get(store.data_mut()));
    let result = caller.supervisor.run_in_place(|| caller.preemptible(store, call))?;
    caller.exit_outcome(result).or_else(|outcome| Err(outcome?.into()))
}

/// Makes the calls into one instance, under a [`Supervisor`].
pub struct SupervisedCalls {
    supervisor: Supervisor,
    /// The guest's instance, and that of the layer which is linked to it.
    instances: [Option<Instance>; 2],
    /// The same instances with their checks, which are looked up by the first call that can be
    /// stopped.
    preemptible: OnceCell<[Option<Preemptible>; 2]>,
    /// The guest's other threads, if it can start any.
    threads: Option<OtherThreads>,
}

impl SupervisedCalls {
    /// Prepares to call the guest in `instance`, whose state is `kernel`.
    pub fn new(instance: Instance, kernel: &Kernel) -> Self {
        let supervisor = Supervisor::new(&kernel.process, &kernel.layers);
        let threads = kernel.linked.page.as_ref().map(|_| {
            // Any of the other threads can end the guest during a call.
            supervisor.watch_every_call();
            OtherThreads::new(Arc::clone(&kernel.process))
        });
        Self {
            supervisor,
            threads,
            instances: [Some(instance), kernel.linked.instance],
            preemptible: OnceCell::new(),
        }
    }

    /// Prepares to call a pure function, which has no kernel; see [`Supervisor::for_pure`].
    pub fn for_pure(instance: Instance, stop: Arc<StopState>, meter: Arc<Meter>) -> Self {
        let supervisor = Supervisor::for_pure(stop, meter);
        Self {
            supervisor,
            instances: [Some(instance), None],
            preemptible: OnceCell::new(),
            threads: None,
        }
    }

    /// A handle that stops any later call.
    pub fn kill_handle(&self) -> KillHandle {
        self.supervisor.kill_handle()
    }

    /// Runs `call` under the supervisor; see [`Supervisor::run`]. The inner result is the value of
    /// `call`, or else how the guest ended during it. The outer error means that it could not
    /// start.
    pub fn run<T, R>(
        &self,
        store: &mut Store<T>,
        is_whole_run: bool,
        call: impl FnOnce(StoreContextMut<'_, T>) -> wasmtime::Result<R>,
    ) -> Result<Result<R, wasmtime::Result<Exit>>, Error> {
        let wasm_stack = store.engine().get_max_wasm_stack();
        let store = store.as_context_mut();
        let run = || {
            self.supervisor.run(wasm_stack, is_whole_run, |can_be_stopped| {
                if can_be_stopped { self.preemptible(store, call) } else { call(store) }
            })
        };
        let Some(threads) = &self.threads else { return Ok(self.exit_outcome(run()?)) };
        threads.begin_call();
        let result = panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
            // Nothing would hold the other threads to their limits any more.
            let _ = threads.end(Ok(()));
            panic::resume_unwind(panic)
        });
        match result {
            Ok(Ok(value)) if !is_whole_run && self.supervisor.stop().check().is_ok() => {
                threads.end_call().map(|()| Ok(value))
            }
            Ok(result) => match threads.end(result.map(drop).map_err(errors::unwound)) {
                Err(Failure::Panic(panic)) => panic::resume_unwind(panic),
                outcome => Ok(Err(outcome.map_err(errors::trap))),
            },
            Err(error) => threads.end_call().and(Err(error)),
        }
    }

    /// Runs `call` so that a stop can end the guest's code, unless the guest has ended already.
    fn preemptible<T, R>(
        &self,
        mut store: StoreContextMut<'_, T>,
        call: impl FnOnce(StoreContextMut<'_, T>) -> wasmtime::Result<R>,
    ) -> wasmtime::Result<R> {
        errors::check(self.supervisor.stop())?;
        let find = || self.instances.map(|instance| Preemptible::new(&mut store, instance?));
        let instances = *self.preemptible.get_or_init(find);
        preempt::with_code(store, self.supervisor.stop(), instances, call)
    }

    /// Returns the call's value if the guest lives on, and otherwise its exit or its trap.
    fn exit_outcome<R>(&self, result: wasmtime::Result<R>) -> Result<R, wasmtime::Result<Exit>> {
        let stop = self.supervisor.stop();
        match (stop.check(), result) {
            (Ok(()), Ok(value)) => Ok(value),
            (_, result) => {
                let result = result.map(drop).map_err(errors::unwound);
                Err(run::exit_outcome(stop, result).map_err(errors::trap))
            }
        }
    }
}
