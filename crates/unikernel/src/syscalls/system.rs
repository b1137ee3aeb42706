//! Clocks and entropy.

use core::time::Duration;

use thinwall_abi::consts::*;
use thinwall_abi::{Errno, args};

use super::{Call, Result};
use crate::machine::{clock, random};
use crate::time;

fn read_clock(id: i32) -> Result<Duration> {
    match id {
        CLOCK_REALTIME => time::real().ok_or(Errno::ENODEV),
        CLOCK_MONOTONIC => Ok(clock::now()),
        CLOCK_PROCESS_CPUTIME_ID | CLOCK_THREAD_CPUTIME_ID => Ok(clock::busy()),
        _ => Err(Errno::EINVAL),
    }
}

pub(super) fn clock_gettime(call: Call<'_>, args: args::clock_gettime) -> Result {
    call.memory.put(args.tp, &time::timespec(read_clock(args.clockid)?))
}

pub(super) fn clock_getres(call: Call<'_>, args: args::clock_getres) -> Result {
    read_clock(args.clockid)?;
    call.memory.put(args.res, &time::timespec(Duration::from_nanos(1)))
}

pub(super) fn getrandom(call: Call<'_>, args: args::getrandom) -> Result {
    call.memory.data(args.buf, args.buflen).map(random::fill)
}

/// The guest is all that there is to run.
pub(super) fn sched_yield(_: Call<'_>, _: args::sched_yield) -> Result {
    Ok(0)
}
