//! Clocks, read through the vDSO.

use thinwall_abi::Errno;
use thinwall_abi::consts::{CLOCK_PROCESS_CPUTIME_ID, CLOCK_REALTIME, CLOCK_THREAD_CPUTIME_ID};

use super::{Outcome, Step};
use crate::sys::calls;
use crate::sys::memory::GuestMemory;
use crate::{Call, fields};

/// The host's clock for the guest's.
#[inline]
fn clock(id: i32) -> Result<i32, Errno> {
    match id {
        // The guest is this one thread, and the host's time is not its own.
        CLOCK_PROCESS_CPUTIME_ID => Ok(CLOCK_THREAD_CPUTIME_ID),
        // Such an id holds the number of one of the host's descriptors.
        ..0 if id & 7 == 3 => Err(Errno::EINVAL),
        _ => Ok(id),
    }
}

#[inline(always)]
pub(super) fn clock_gettime(memory: &GuestMemory<'_>, id: i32, address: u32) -> Outcome {
    let now = calls::clock_gettime(clock(id)?)?;
    if address == 0 {
        return Err(Errno::EFAULT);
    }
    memory.write(address, &fields::time(now.tv_sec, now.tv_nsec)).map(|()| 0)
}

pub(super) fn clock_getres(call: &Call<'_>) -> Result<Step, Errno> {
    clock(call.i32(0)).map(|_| Step::Forward)
}

pub(super) fn gettimeofday(call: &Call<'_>) -> Result<Step, Errno> {
    if call.u32(1) != 0 {
        // Only Linux knows the obsolete time zone.
        return Ok(Step::Forward);
    }
    let now = calls::clock_gettime(CLOCK_REALTIME)?;
    call.optional_output(0, &fields::time(now.tv_sec, now.tv_nsec / 1000)).map(|()| Step::Done(0))
}
