//! Clocks, read through the vDSO.

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use thinwall_abi::args::{Args, RawArgs};
use thinwall_abi::consts::*;
use thinwall_abi::layout::Tms;
use thinwall_abi::{Errno, args};

use super::admin::check_unrestricted;
use crate::call::forward::forward_as;
use crate::call::{Call, SyscallResult};
use crate::process::Process;
use crate::sys;
use crate::sys::errno;
use crate::sys::guest_memory::GuestMemory;
use crate::syscalls::Step;

/// The id of the clock to ask Linux for, given the id that the guest has passed.
#[inline]
fn host_clock(process: &Process, id: i32) -> Result<i32, Errno> {
    match id {
        // The process's CPU time would include the host's.
        CLOCK_PROCESS_CPUTIME_ID if !process.owns_process() => Ok(CLOCK_THREAD_CPUTIME_ID),
        // A dynamic clock's id holds a descriptor, which Linux would take for one of the host's.
        ..0 if id & 7 == 3 => Err(Errno::EINVAL),
        _ => Ok(id),
    }
}

pub(super) fn clock_gettime(call: &Call<'_>, args: args::clock_gettime) -> SyscallResult {
    read_clock(call.process, &call.memory, args)
}

/// Carries out `clock_gettime`, for the row's handler and the fast one.
#[inline(always)]
pub(crate) fn read_clock(
    process: &Process,
    memory: &GuestMemory<'_>,
    args: args::clock_gettime,
) -> SyscallResult {
    let now = sys::clock_gettime(host_clock(process, args.clockid)?)?;
    memory.write_value(args.tp.address(), &now).map(|()| 0)
}

pub(super) fn clock_getres(call: &Call<'_>, args: args::clock_getres) -> Result<Step, Errno> {
    host_clock(call.process, args.clockid).map(|_| Step::Forward)
}

pub(super) fn gettimeofday(call: &Call<'_>, args: args::gettimeofday) -> Result<Step, Errno> {
    if args.tz.address() != 0 {
        // Only Linux knows the obsolete time zone.
        return Ok(Step::Forward);
    }
    let now = sys::timeval(sys::clock_gettime(CLOCK_REALTIME)?);
    call.put_optional(args.tv, &now).map(|()| Step::Done(0))
}

pub(super) fn time(call: &Call<'_>, args: args::time) -> SyscallResult {
    let now = sys::clock_gettime(CLOCK_REALTIME_COARSE)?.tv_sec;
    call.put_optional(args.tloc, &now).map(|()| now)
}

pub(super) fn times(call: &mut Call<'_>, args: args::times) -> Result<Step, Errno> {
    if call.process.owns_process() {
        return Ok(Step::Forward);
    }
    let usage = getrusage(UsageWho::RUSAGE_THREAD).map_err(errno)?;
    let [tms_utime, tms_stime] =
        [usage.user_time(), usage.system_time()].map(|time| time.num_milliseconds() / 10);
    // The guest has no children.
    call.put_optional(args.buf, &Tms { tms_utime, tms_stime, tms_cutime: 0, tms_cstime: 0 })?;
    // With a null pointer, Linux gives only the result.
    forward_as(call, args::times::from_raw(&RawArgs::default())).map(Step::Done)
}

pub(super) fn clock_settime(call: &Call<'_>, args: args::clock_settime) -> Result<Step, Errno> {
    host_clock(call.process, args.clockid)?;
    check_unrestricted(call).map(|()| Step::Forward)
}

pub(super) fn clock_adjtime(call: &Call<'_>, args: args::clock_adjtime) -> Result<Step, Errno> {
    let modes = call.required(args.buf)?.modes;
    host_clock(call.process, args.clockid)?;
    if !matches!(modes, 0 | libc::ADJ_OFFSET_SS_READ) {
        check_unrestricted(call)?;
    }
    Ok(Step::Forward)
}
