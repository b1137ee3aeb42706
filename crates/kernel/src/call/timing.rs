//! Where a call's time goes.
//!
//! A timed call reads the clock four times. The processor's counter takes a third of
//! the time of the vDSO.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use quanta::Clock;

use crate::call::Call;

static CLOCK: LazyLock<Clock> = LazyLock::new(Clock::new);

/// Sets the clock up, so that the first timed call does not pay for that.
pub(crate) fn calibrate() {
    LazyLock::force(&CLOCK);
}

#[inline]
fn between(start: u64, end: u64) -> Duration {
    Duration::from_nanos(CLOCK.delta_as_nanos(start, end))
}

/// The time of a [`Call`] so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Times {
    /// From the end of this thread's last call until this one; zero for its first.
    pub before: Duration,
    /// Decoding the call, and all layers.
    pub interface: Duration,
    /// Carrying the call out: Linux, and for a [`Handled`](thinwall_abi::Support::Handled) call
    /// the code around that.
    pub kernel: Duration,
}

/// A guest's call of a function of WASI, or of another linked Wasm layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionCall<'a> {
    /// The function's name, such as `fd_write`.
    pub name: &'a str,
    /// A small number that stands for that name throughout the run.
    pub index: usize,
    /// How long it has taken, with its syscalls.
    pub time: Duration,
    /// What it has returned, if that is an `i32`. For WASI, anything but 0 is an error.
    pub result: Option<i32>,
}

/// One thread's readings of the clock.
#[derive(Default)]
pub(crate) struct Stopwatch {
    /// Whether the run is timed.
    pub(crate) is_on: bool,
    /// When the thread's last call ended, or 0.
    left: u64,
    /// The ticks between the last call and the current one.
    before: u64,
    /// When the current call began.
    entered: u64,
    /// The ticks that the current call has spent beyond the last layer.
    in_kernel: u64,
    /// The index of the linked layer's function that the thread is in, and since when.
    function: Option<(usize, u64)>,
    /// The names of those functions, by index.
    pub(crate) names: Arc<[Box<str>]>,
}

impl Stopwatch {
    /// Notes that a call begins.
    #[inline]
    pub(crate) fn enter(&mut self) {
        if !self.is_on {
            return;
        }
        self.entered = CLOCK.raw();
        self.before = if self.left == 0 { 0 } else { self.entered.saturating_sub(self.left) };
        self.in_kernel = 0;
    }

    #[inline]
    pub(crate) fn enter_function(&mut self, index: usize) {
        self.function = Some((index, CLOCK.raw()));
    }

    #[inline]
    pub(crate) fn leave_function(&mut self, result: Option<i32>) -> Option<FunctionCall<'_>> {
        let function = self.function.take();
        self.describe(function?, result)
    }

    #[inline]
    fn describe(
        &self,
        (index, start): (usize, u64),
        result: Option<i32>,
    ) -> Option<FunctionCall<'_>> {
        let time = between(start, CLOCK.raw());
        Some(FunctionCall { name: self.names.get(index)?, index, time, result })
    }
}

impl Call<'_> {
    /// Runs `finish`, which is what comes after the last layer, and counts its time.
    #[inline(always)]
    pub(crate) fn in_kernel<R>(&mut self, finish: impl FnOnce(&mut Self) -> R) -> R {
        let start = self.storage.stopwatch.is_on.then(|| CLOCK.raw());
        let result = finish(self);
        if let Some(start) = start {
            self.storage.stopwatch.in_kernel += CLOCK.raw().saturating_sub(start);
        }
        result
    }

    /// Where the call's time has gone, if the run is [timed](crate::Setup::time_calls).
    /// Ask once it has been passed on.
    #[inline]
    pub fn times(&mut self) -> Times {
        if !self.storage.stopwatch.is_on {
            return Times::default();
        }
        let watch = &mut self.storage.stopwatch;
        watch.left = CLOCK.raw();
        Times {
            before: between(0, watch.before),
            interface: between(watch.entered + watch.in_kernel, watch.left),
            kernel: between(0, watch.in_kernel),
        }
    }

    /// The function of WASI that is making this call, if the run is
    /// [timed](crate::Setup::time_calls).
    pub fn function(&self) -> Option<FunctionCall<'_>> {
        self.storage.stopwatch.describe(self.storage.stopwatch.function?, None)
    }
}
