//! Runs a guest's code on the embedder's own thread.

use std::cell::Cell;
use std::sync::Arc;

use crate::error::Error;
use crate::layer::LayerStack;
use crate::limits::{Meter, TimeLimits};
use crate::process::Process;
use crate::stop::{CpuClock, KillHandle, StopState, Watchdog};
use crate::sys;
use crate::sys::signals::masks::Unblocked;
use crate::sys::stack;

/// Supervises the embedder's calls into one guest. It gives each call the stack that the engine
/// counts on, however small the thread's own is, and holds the call to the guest's limits on time.
pub struct Supervisor {
    stop: Arc<StopState>,
    meter: Arc<Meter>,
    /// Whether anything can stop a call, or needs its time. Both take syscalls, which other calls
    /// skip.
    is_watched: Cell<bool>,
    /// Whether a call has been made. The time that instantiating took is deducted from the first
    /// call's limits.
    has_run: Cell<bool>,
    measures_cpu: bool,
}

impl Supervisor {
    /// A supervisor for a guest with this process and these layers.
    pub fn new(process: &Process, layers: &LayerStack) -> Self {
        Self {
            stop: Arc::clone(&process.stop),
            meter: Arc::clone(&process.meter),
            is_watched: (process.meter.limits.time.are_set() || layers.is_timed).into(),
            has_run: false.into(),
            measures_cpu: true,
        }
    }

    /// A supervisor for a pure function, which makes no syscalls. Its CPU time is measured only if
    /// it has a budget.
    pub fn for_pure(stop: Arc<StopState>, meter: Arc<Meter>) -> Self {
        let limits = meter.limits.time;
        Self {
            stop,
            meter,
            is_watched: limits.are_set().into(),
            has_run: false.into(),
            measures_cpu: limits.cpu.is_some(),
        }
    }

    /// The guest's stop state, which says whether it has ended.
    #[inline]
    pub fn stop(&self) -> &StopState {
        &self.stop
    }

    /// A handle that kills the guest. Once a handle has been made, every later call can be stopped.
    pub fn kill_handle(&self) -> KillHandle {
        self.watch_every_call();
        self.stop.kill_handle()
    }

    /// Lets every later call be stopped, even without a limit on time.
    pub fn watch_every_call(&self) {
        self.is_watched.set(true);
    }

    /// Makes a call, on a stack with room for `wasm_stack` bytes of Wasm frames. Its time is
    /// measured if it can be stopped, or if it `is_whole_run`.
    ///
    /// `call` is told whether it can be stopped. If so, it must enter the guest inside
    /// [`with_code`](crate::stop::with_code), unless the guest has ended already.
    #[inline]
    pub fn run<R>(
        &self,
        wasm_stack: usize,
        is_whole_run: bool,
        call: impl FnOnce(bool) -> R,
    ) -> Result<R, Error> {
        let has_run = self.has_run.replace(true);
        let on_stack = || {
            if self.is_watched.get() {
                let limits = self.meter.limits.time;
                let limits = if has_run { limits } else { limits.less(self.meter.usage()) };
                return self.meter.timed(self.measures_cpu, || self.watch(limits, || call(true)));
            }
            let _unblocked = Unblocked::if_needed_last_time();
            Ok(match is_whole_run {
                true => self.meter.timed(self.measures_cpu, || call(false)),
                false => call(false),
            })
        };
        stack::on_stack(wasm_stack, on_stack)
            .map_err(Error::resource("make a stack for the guest"))?
    }

    /// Makes a call that can be stopped, on the current stack. The call gets the guest's full
    /// limits on time, unless it is nested in another call, whose limits then apply.
    pub fn run_in_place<R>(&self, call: impl FnOnce() -> R) -> Result<R, Error> {
        let is_nested = !self.stop.targets().is_empty();
        if is_nested { Ok(call()) } else { self.watch(self.meter.limits.time, call) }
    }

    /// Makes a call with this thread as a stop's target, and under a watchdog for `limits`.
    fn watch<R>(&self, limits: TimeLimits, call: impl FnOnce() -> R) -> Result<R, Error> {
        sys::init()?;
        self.stop.visit(|| {
            let _watchdog = Watchdog::start(limits, CpuClock::Threads, &self.stop, &self.meter)
                .map_err(Error::resource("start the thread that keeps time"))?;
            Ok(call())
        })
    }
}
