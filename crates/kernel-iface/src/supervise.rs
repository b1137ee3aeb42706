//! Runs a guest's code on the embedder's own thread.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use wasmtime::{AsContextMut, Instance, Store, StoreContextMut};

use crate::life::{Outcome, exit_outcome};
use crate::limits::Meter;
use crate::stop::{CpuClock, StopState, TimeLimits, Watchdog};
use crate::sys::masks::Unblocked;
use crate::sys::preempt::{self, Preemptible};
use crate::{Error, Kernel, KillHandle, sys};

/// Runs `call`, in which you call exports of `instance`, so that the kernel's
/// [timeout](crate::KernelBuilder::timeout), its [budget](crate::KernelBuilder::max_cpu) and its
/// [`KillHandle`] can stop the guest.
///
/// Each interrupts a blocked syscall. A guest that computes is stopped too if its
/// module went through `thinwall-rewrite`; otherwise use Wasmtime's epochs or fuel for that.
/// Each use of this function gets the whole timeout and budget, unless it is inside another.
///
/// A guest can be stopped between any two instructions, so call none of its exports afterwards.
///
/// # Errors
///
/// That of `call`. If the guest has been stopped, now or earlier, the error downcasts
/// to an [`Exit`](crate::Exit).
pub fn supervise<T: 'static, R>(
    mut store: impl AsContextMut<Data = T>,
    instance: Instance,
    get: impl Fn(&mut T) -> &mut Kernel,
    call: impl FnOnce(StoreContextMut<'_, T>) -> wasmtime::Result<R>,
) -> wasmtime::Result<R> {
    let mut store = store.as_context_mut();
    let supervisor = Supervisor::new(instance, get(store.data_mut()));
    let is_nested = !supervisor.stop.targets().is_empty();
    let result = match is_nested {
        true => supervisor.preemptible(store, call),
        false => supervisor.watch(store, supervisor.limits, call)?,
    };
    supervisor.exit_outcome(result).or_else(|outcome| Err(outcome?.into()))
}

/// Gives each call into an instance the stack that the engine counts on, however
/// small the thread's own is, and the guest's limits on time.
pub struct Supervisor {
    stop: Arc<StopState>,
    meter: Arc<Meter>,
    limits: TimeLimits,
    /// The guest's, and that of the layer which is linked to it.
    instances: [Option<Instance>; 2],
    preemptible: OnceCell<[Option<Preemptible>; 2]>,
    /// Whether anything can stop a call, or needs its time. Both take syscalls.
    is_watched: Cell<bool>,
    /// The first call pays for instantiating.
    has_run: Cell<bool>,
    measures_cpu: bool,
}

impl Supervisor {
    /// For the guest in `instance`.
    pub fn new(instance: Instance, kernel: &Kernel) -> Self {
        let Kernel { process, time_limits: limits, layer_instance, .. } = kernel;
        Self {
            stop: Arc::clone(&process.stop),
            instances: [Some(instance), *layer_instance],
            is_watched: (limits.are_set() || process.layers.is_timed).into(),
            measures_cpu: true,
            ..Self::for_pure(instance, Arc::clone(&process.meter), *limits)
        }
    }

    /// For a guest that has no kernel. Its CPU time is measured only if it has a budget.
    pub fn for_pure(instance: Instance, meter: Arc<Meter>, limits: TimeLimits) -> Self {
        Self {
            stop: Arc::default(),
            meter,
            limits,
            instances: [Some(instance), None],
            preemptible: OnceCell::new(),
            is_watched: limits.are_set().into(),
            has_run: false.into(),
            measures_cpu: limits.cpu.is_some(),
        }
    }

    /// A handle that stops any later call.
    pub fn kill_handle(&self) -> KillHandle {
        self.is_watched.set(true);
        KillHandle(Arc::clone(&self.stop))
    }

    /// Returns what `call` does, or else how the guest ended during it. Its time is
    /// measured if it can be stopped, or if it `is_whole_run`.
    pub fn run<T, R>(
        &self,
        store: &mut Store<T>,
        is_whole_run: bool,
        call: impl FnOnce(StoreContextMut<'_, T>) -> wasmtime::Result<R>,
    ) -> Result<Result<R, Outcome>, Error> {
        let (size, store) = (sys::stack::size(store.engine()), store.as_context_mut());
        let has_run = self.has_run.replace(true);
        let on_stack = || {
            if self.is_watched.get() {
                let limits =
                    if has_run { self.limits } else { self.limits.less(self.meter.usage()) };
                return self.meter.timed(self.measures_cpu, || self.watch(store, limits, call));
            }
            let _unblocked = Unblocked::if_needed_last_time();
            Ok(match is_whole_run {
                true => self.meter.timed(self.measures_cpu, || call(store)),
                false => call(store),
            })
        };
        let result = sys::stack::run(size, on_stack);
        Ok(self.exit_outcome(result.map_err(Error::resource("make a stack for the guest"))??))
    }

    fn watch<T, R>(
        &self,
        store: StoreContextMut<'_, T>,
        limits: TimeLimits,
        call: impl FnOnce(StoreContextMut<'_, T>) -> wasmtime::Result<R>,
    ) -> Result<wasmtime::Result<R>, Error> {
        sys::init()?;
        sys::thread::visit(&self.stop, || {
            if let Err(reason) = self.stop.check() {
                return Ok(Err(reason.into()));
            }
            let _watchdog = Watchdog::start(limits, CpuClock::Threads, &self.stop, &self.meter)?;
            Ok(self.preemptible(store, call))
        })
        .map_err(Error::resource::<std::io::Error>("start the thread that keeps time"))
    }

    fn preemptible<T, R>(
        &self,
        mut store: StoreContextMut<'_, T>,
        call: impl FnOnce(StoreContextMut<'_, T>) -> R,
    ) -> R {
        let find = || self.instances.map(|instance| Preemptible::new(&mut store, instance?));
        let instances = *self.preemptible.get_or_init(find);
        preempt::with_code(store, &self.stop, instances, call)
    }

    fn exit_outcome<R>(&self, result: wasmtime::Result<R>) -> Result<R, Outcome> {
        match (self.stop.check(), result) {
            (Ok(()), Ok(value)) => Ok(value),
            (_, result) => Err(exit_outcome(&self.stop, result.map(drop))),
        }
    }
}
