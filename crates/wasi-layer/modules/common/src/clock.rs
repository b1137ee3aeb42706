//! The clocks as the guest sees them. In a snapshot, all but the real-time clock go on from where
//! they were.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use thinwall_abi::Errno;
use thinwall_abi::consts::{CLOCK_MONOTONIC, CLOCK_REALTIME};

use crate::Result;
use crate::snapshot::{Reader, Writer};
use crate::sys::linux;

/// WASI's four clocks have the numbers of Linux's first four.
const COUNT: usize = 4;

struct Clock {
    /// What is added to Linux's time.
    offset: AtomicU64,
    /// Whether the guest knows it. To restore a clock of CPU time takes a syscall.
    has_been_read: AtomicBool,
}

static CLOCKS: [Clock; COUNT] =
    [const { Clock { offset: AtomicU64::new(0), has_been_read: AtomicBool::new(false) } }; _];

fn get(id: i32) -> Result<&'static Clock> {
    CLOCKS.get(id.cast_unsigned() as usize).ok_or(Errno::EINVAL)
}

#[inline(always)]
pub fn now(id: i32) -> Result<u64> {
    let clock = get(id)?;
    if id > CLOCK_MONOTONIC {
        clock.has_been_read.store(true, Relaxed);
    }
    linux::clock_gettime(id).map(|time| time.wrapping_add(clock.offset.load(Relaxed)))
}

pub fn resolution(id: i32) -> Result<u64> {
    get(id).and_then(|_| linux::clock_getres(id))
}

/// Writes the time of each clock but the first, if the guest can know it.
pub(crate) fn save(to: &mut Writer) {
    for (id, clock) in (0..).zip(&CLOCKS).filter(|(id, _)| *id != CLOCK_REALTIME) {
        let is_known = id == CLOCK_MONOTONIC || clock.has_been_read.load(Relaxed);
        to.optional(is_known.then(|| now(id).ok()).flatten(), Writer::number);
    }
}

pub(crate) fn restore(from: &mut Reader) {
    for (id, clock) in (0..).zip(&CLOCKS).filter(|(id, _)| *id != CLOCK_REALTIME) {
        if let Some(then) = from.optional(Reader::number::<u64>)
            && let Ok(time) = now(id)
        {
            clock.offset.store(then.wrapping_sub(time), Relaxed);
        }
    }
}
