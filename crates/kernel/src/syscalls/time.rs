//! Clocks, read through the vDSO.

use thinwall_abi::Errno;
use thinwall_abi::consts::*;

use crate::call::forward::forward;
use crate::call::{Call, SyscallResult};
use crate::process::Process;
use crate::sys;
use crate::sys::fields::Fields;
use crate::sys::guest_memory::GuestMemory;
use crate::sys::{attributes, fields};
use crate::syscalls::Step;

/// The host's clock for the guest's.
#[inline]
fn clock(process: &Process, id: i32) -> Result<i32, Errno> {
    match id {
        // The host's time is not the guest's.
        CLOCK_PROCESS_CPUTIME_ID if !process.owns_process() => Ok(CLOCK_THREAD_CPUTIME_ID),
        // Such an id holds the number of one of the host's descriptors.
        ..0 if id & 7 == 3 => Err(Errno::EINVAL),
        _ => Ok(id),
    }
}

#[inline(always)]
pub(crate) fn clock_gettime(
    process: &Process,
    memory: &GuestMemory<'_>,
    id: i32,
    address: u32,
) -> SyscallResult {
    let now = sys::clock_gettime(clock(process, id)?)?;
    if address == 0 {
        return Err(Errno::EFAULT);
    }
    memory.write(address, &fields::time(now.tv_sec, now.tv_nsec)).map(|()| 0)
}

pub(crate) fn clock_getres(call: &Call<'_>) -> Result<Step, Errno> {
    clock(call.process, call.i32(0)).map(|_| Step::Forward)
}

pub(crate) fn gettimeofday(call: &Call<'_>) -> Result<Step, Errno> {
    if call.u32(1) != 0 {
        // Only Linux knows the obsolete time zone.
        return Ok(Step::Forward);
    }
    let now = sys::clock_gettime(CLOCK_REALTIME)?;
    call.optional_output(0, &fields::time(now.tv_sec, now.tv_nsec / 1000)).map(|()| Step::Done(0))
}

pub(crate) fn time(call: &Call<'_>) -> SyscallResult {
    let now = sys::clock_gettime(CLOCK_REALTIME_COARSE)?.tv_sec;
    call.optional_output(0, &now.to_le_bytes()).map(|()| now)
}

pub(crate) fn times(call: &mut Call<'_>) -> SyscallResult {
    if call.process.owns_process() {
        return forward(call);
    }
    // The guest has no children, whose times would follow.
    let mut times = [0; 32];
    for (offset, time) in [0, 8].into_iter().zip(attributes::cpu_times()?) {
        // A tick is a hundredth of a second.
        times.put(offset, (time.tv_sec * 100 + time.tv_usec / 10_000).to_le_bytes());
    }
    call.optional_output(0, &times)?;
    call.with_first(0, forward)
}

pub(crate) fn clock_adjtime(call: &Call<'_>) -> Result<Step, Errno> {
    let modes = call.required(1)?.u32_at(0);
    clock(call.process, call.i32(0))?;
    if matches!(modes, 0 | libc::ADJ_OFFSET_SS_READ) {
        Ok(Step::Forward)
    } else {
        Err(Errno::EPERM)
    }
}
