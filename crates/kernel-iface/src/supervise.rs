//! Runs a guest's code on the embedder's own thread.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use corosensei::stack::DefaultStack;
use thinwall_rewrite::reserved;
use wasmtime::{AsContextMut, Instance, Memory, Store, StoreContextMut};

use crate::life::{HOST_STACK, Outcome, conclude};
use crate::limits::Meter;
use crate::stop::{Control, Deadline};
use crate::{Error, Kernel, KillHandle, sys};

thread_local! {
    /// A stack that no call is using, and its size.
    static SPARE: Cell<Option<(DefaultStack, usize)>> = const { Cell::new(None) };
}

/// Runs `call`, in which you call exports of `instance`, so that the kernel's
/// [timeout](crate::KernelBuilder::timeout) and its [`KillHandle`] can stop the guest.
///
/// Either interrupts a blocked syscall. A guest that computes is stopped too if its
/// module went through `thinwall-rewrite`; otherwise use Wasmtime's epochs or fuel for that.
/// Each use of this function gets the whole timeout, unless it is inside another.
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
    let supervisor = Supervisor::new(&mut store, instance, get);
    let is_nested = !supervisor.control.targets().is_empty();
    let store = store.as_context_mut();
    let result = if is_nested { call(store) } else { supervisor.watch(store, call)? };
    supervisor.conclude(result).or_else(|outcome| Err(outcome?.into()))
}

/// Gives each call into an instance the stack that the engine counts on, however
/// small the thread's own is, and the kernel's timeout.
pub struct Supervisor {
    control: Arc<Control>,
    meter: Arc<Meter>,
    timeout: Option<Duration>,
    flag: Option<Memory>,
    /// Whether anything can stop a call, or needs its time. Both take syscalls.
    is_watched: Cell<bool>,
    /// A guest without imports cannot block, so its flag alone stops it.
    is_pure: bool,
}

impl Supervisor {
    /// For the guest in `instance`, whose kernel `get` finds.
    pub fn new<T: 'static>(
        mut store: impl AsContextMut<Data = T>,
        instance: Instance,
        get: impl Fn(&mut T) -> &mut Kernel,
    ) -> Self {
        let mut store = store.as_context_mut();
        let flag = instance.get_memory(&mut store, reserved::STOP_FLAG);
        let Kernel { process, timeout, .. } = get(store.data_mut());
        let (control, meter) = (Arc::clone(&process.control), Arc::clone(&process.meter));
        let is_watched = (timeout.is_some() || process.layers.is_timed).into();
        Self { control, meter, timeout: *timeout, flag, is_watched, is_pure: false }
    }

    /// For a guest that has no imports. This makes no syscall, and so measures no CPU time.
    pub fn for_pure(meter: Arc<Meter>, timeout: Option<Duration>, flag: Option<Memory>) -> Self {
        let (control, is_watched) = (Arc::default(), timeout.is_some().into());
        Self { control, meter, timeout, flag, is_watched, is_pure: true }
    }

    /// A handle that stops any later call.
    pub fn kill_handle(&self) -> KillHandle {
        self.is_watched.set(true);
        KillHandle(Arc::clone(&self.control))
    }

    /// Returns what `call` does, or else how the guest ended during it. Its time is
    /// measured if it can be stopped, or if it `is_whole_run`.
    pub fn run<T, R>(
        &self,
        store: &mut Store<T>,
        is_whole_run: bool,
        call: impl FnOnce(StoreContextMut<'_, T>) -> wasmtime::Result<R>,
    ) -> Result<Result<R, Outcome>, Error> {
        let size = store.engine().get_max_wasm_stack().saturating_add(HOST_STACK);
        let mut stack = match SPARE.try_with(Cell::take) {
            Ok(Some((stack, has))) if has >= size => stack,
            _ => DefaultStack::new(size).map_err(Error::resource("make a stack for the guest"))?,
        };
        let on_stack =
            |store: StoreContextMut<'_, T>| corosensei::on_stack(&mut stack, || call(store));

        let store = store.as_context_mut();
        let result = match (self.is_watched.get(), is_whole_run) {
            (true, _) => self.timed(|| self.watch(store, on_stack))?,
            (false, true) => self.timed(|| on_stack(store)),
            (false, false) => on_stack(store),
        };
        let _ = SPARE.try_with(|spare| spare.set(Some((stack, size))));
        Ok(self.conclude(result))
    }

    fn timed<R>(&self, f: impl FnOnce() -> R) -> R {
        let (start, result) =
            (Instant::now(), if self.is_pure { f() } else { self.meter.on_cpu(f) });
        self.meter.add_wall_time(start);
        result
    }

    fn watch<T, R>(
        &self,
        store: StoreContextMut<'_, T>,
        call: impl FnOnce(StoreContextMut<'_, T>) -> wasmtime::Result<R>,
    ) -> Result<wasmtime::Result<R>, Error> {
        if !self.is_pure {
            sys::init()?;
        }
        sys::thread::visit(store, &self.control, (self.flag, !self.is_pure), |store| {
            if let Err(ending) = self.control.check() {
                return Ok(Err(ending.into()));
            }
            let deadline = self.timeout.map(|timeout| Deadline::after(timeout, &self.control));
            deadline.transpose().map(|_deadline| call(store))
        })
        .map_err(Error::resource("start the thread that keeps time"))
    }

    fn conclude<R>(&self, result: wasmtime::Result<R>) -> Result<R, Outcome> {
        match (self.control.check(), result) {
            (Ok(()), Ok(value)) => Ok(value),
            (_, result) => Err(conclude(&self.control, result.map(drop))),
        }
    }
}
