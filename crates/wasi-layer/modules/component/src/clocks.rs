//! `wasi:clocks`.

use alloc::rc::Rc;

use thinwall_abi::consts::{CLOCK_MONOTONIC, CLOCK_REALTIME};
use thinwall_wasi_common::sys::linux::{self, Timespec};

use crate::infallible;
use crate::io::Pollable;

/// Seconds and nanoseconds.
pub(crate) type Datetime = (u64, u32);

fn datetime(nanos: u64) -> Datetime {
    Timespec::from_nanos(nanos).parts().unwrap_or_default()
}

#[inline(always)]
fn read(clock: i32) -> u64 {
    infallible("clock_gettime", thinwall_wasi_common::clock::now(clock))
}

#[inline(always)]
pub(crate) fn now() -> u64 {
    read(CLOCK_MONOTONIC)
}

pub(crate) fn resolution() -> u64 {
    infallible("clock_getres", linux::clock_getres(CLOCK_MONOTONIC))
}

pub(crate) fn subscribe_instant(instant: u64) -> Rc<Pollable> {
    Rc::new(if instant == 0 { Pollable::Ready } else { Pollable::Timer(instant) })
}

pub(crate) fn subscribe_duration(nanos: u64) -> Rc<Pollable> {
    subscribe_instant(if nanos == 0 { 0 } else { now().saturating_add(nanos) })
}

#[inline(always)]
pub(crate) fn wall_now() -> Datetime {
    datetime(read(CLOCK_REALTIME))
}

pub(crate) fn wall_resolution() -> Datetime {
    datetime(infallible("clock_getres", linux::clock_getres(CLOCK_REALTIME)))
}
