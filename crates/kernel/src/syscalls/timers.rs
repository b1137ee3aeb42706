//! Timers that raise signals. A guest that owns its process gets Linux's timers. For any other,
//! [`signal::timers`] keeps them.

use std::time::Duration;

use thinwall_abi::consts::*;
use thinwall_abi::layout::{Sigevent, SiginfoHead, TimespecPair, TimevalPair};
use thinwall_abi::{Errno, args};
use zerocopy::{FromZeros, IntoBytes};

use crate::call::forward::{Changes, forward_with};
use crate::call::{Call, SyscallResult};
use crate::process::Process;
use crate::signal::timers::{ALARM, Setting};
use crate::signal::{Recipient, Signals};
use crate::sys::signals::LAST;
use crate::syscalls::Step;
use crate::{signal, sys};

fn from_itimerspec([interval, value]: TimespecPair) -> Result<Setting, Errno> {
    Ok(Setting { interval: sys::duration(interval)?, value: sys::duration(value)? })
}

fn to_itimerspec(setting: Setting) -> TimespecPair {
    [setting.interval, setting.value].map(sys::timespec)
}

pub(super) fn alarm(call: &Call<'_>, args: args::alarm) -> SyscallResult {
    if call.process.owns_process() {
        return Ok(sys::alarm(args.seconds).into());
    }
    let setting = Setting { value: Duration::from_secs(args.seconds.into()), ..Setting::default() };
    let left = call.process.signals().set_timer(ALARM, setting)?.value;
    // To the nearest second, but 0 only if no alarm was set.
    let seconds = (left + Duration::from_millis(500)).as_secs().max((!left.is_zero()).into());
    Ok(seconds.min(u32::MAX.into()).cast_signed())
}

/// Accepts only `ITIMER_REAL`. The other two interval timers count the whole process's CPU time.
fn check_is_real_time(which: i32) -> Result<(), Errno> {
    if which == libc::ITIMER_REAL { Ok(()) } else { Err(Errno::EINVAL) }
}

pub(super) fn getitimer(call: &Call<'_>, args: args::getitimer) -> Result<Step, Errno> {
    if call.process.owns_process() {
        return Ok(Step::Forward);
    }
    check_is_real_time(args.which)?;
    let setting = call.process.signals().timer(ALARM)?;
    call.put(args.curr_value, &to_itimerspec(setting).map(sys::timeval)).map(|()| Step::Done(0))
}

pub(super) fn setitimer(call: &Call<'_>, args: args::setitimer) -> Result<Step, Errno> {
    if call.process.owns_process() {
        return Ok(Step::Forward);
    }
    let new = call.get(args.new_value)?.unwrap_or_else(TimevalPair::new_zeroed);
    let new = from_itimerspec(new.map(sys::timespec_of))?;
    check_is_real_time(args.which)?;
    let old = to_itimerspec(call.process.signals().set_timer(ALARM, new)?);
    call.put_optional(args.old_value, &old.map(sys::timeval)).map(|()| Step::Done(0))
}

pub(super) fn timer_create(call: &mut Call<'_>, args: args::timer_create) -> SyscallResult {
    let event = call.get(args.sevp)?;
    if let Some(Sigevent { sigev_signo: signal, sigev_notify, .. }) = event {
        let is_valid = (1..=LAST).contains(&signal);
        match sigev_notify {
            libc::SIGEV_NONE => {}
            libc::SIGEV_SIGNAL | libc::SIGEV_THREAD | libc::SIGEV_THREAD_ID if is_valid => {}
            _ => return Err(Errno::EINVAL),
        }
    }
    if call.process.owns_process() {
        return create_real_timer(call, args, event);
    }

    if !matches!(args.clockid, CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME | CLOCK_TAI) {
        return Err(Errno::EINVAL);
    }
    let mut signals = call.process.signals();
    let to = match event {
        Some(Sigevent { sigev_notify: libc::SIGEV_NONE, .. }) => None,
        Some(Sigevent { sigev_notify: libc::SIGEV_THREAD_ID, sigev_tid, .. }) => {
            Some(signals.find_thread(sigev_tid).ok_or(Errno::EINVAL)?)
        }
        _ => Some(Recipient::Process),
    };
    let id = signals.create_timer(args.clockid, |id| {
        let (signal, si_value) = event.map_or((SIGALRM, id), |it| (it.sigev_signo, it.sigev_value));
        Some((to?, SiginfoHead { si_pid: id, si_value, ..signal::info(signal, libc::SI_TIMER) }))
    })?;
    call.put(args.timerid, &id).inspect_err(|_| _ = signals.delete_timer(id)).map(|()| 0)
}

/// Has Linux create the timer, for a guest that owns its process.
fn create_real_timer(
    call: &mut Call<'_>,
    args: args::timer_create,
    event: Option<Sigevent>,
) -> SyscallResult {
    let Some(event) = event else { return forward_with(call, &Changes::default()) };
    // The host's `sigev_value` has 64 bits, and its `struct sigevent` is padded.
    let mut host = [0; size_of::<libc::sigevent>() / size_of::<i32>()];
    host[..5].copy_from_slice(&[
        event.sigev_value,
        0,
        event.sigev_signo,
        event.sigev_notify,
        event.sigev_tid,
    ]);
    forward_with(
        call,
        &Changes {
            inputs: &[(args.sevp.index(), host.as_bytes())],
            new_fd: None,
            ..Changes::default()
        },
    )
}

/// Calls `f` for a timer that the kernel keeps. If the guest owns its process, forwards the call.
fn on_timer(
    call: &Call<'_>,
    id: i32,
    f: impl FnOnce(&mut Signals<'_>) -> SyscallResult,
) -> Result<Step, Errno> {
    match id {
        _ if call.process.owns_process() => Ok(Step::Forward),
        ..0 => Err(Errno::EINVAL),
        _ => f(&mut call.process.signals()).map(Step::Done),
    }
}

/// Fails for a timer of the subreaper's: a guest must not change those that enforce its timeout.
fn check_is_guests(process: &Process, id: i32) -> Result<(), Errno> {
    match process.subreaper().is_some_and(|subreaper| subreaper.has_timer(id)) {
        true => Err(Errno::EINVAL),
        false => Ok(()),
    }
}

pub(super) fn timer_settime(call: &Call<'_>, args: args::timer_settime) -> Result<Step, Errno> {
    let args::timer_settime { timerid, flags, new_value, old_value } = args;
    check_is_guests(call.process, timerid)?;
    on_timer(call, timerid, |signals| {
        let mut new = from_itimerspec(call.get(new_value)?.ok_or(Errno::EINVAL)?)?;
        if flags & TIMER_ABSTIME != 0 && !new.value.is_zero() {
            let now = sys::duration(sys::clock_gettime(signals.describe_timer(timerid)?.0)?)?;
            new.value = new.value.saturating_sub(now).max(Duration::from_nanos(1));
        }
        call.put_optional(old_value, &to_itimerspec(signals.set_timer(timerid, new)?)).map(|()| 0)
    })
}

pub(super) fn timer_gettime(call: &Call<'_>, args: args::timer_gettime) -> Result<Step, Errno> {
    on_timer(call, args.timerid, |signals| {
        call.put(args.curr_value, &to_itimerspec(signals.timer(args.timerid)?)).map(|()| 0)
    })
}

pub(super) fn timer_getoverrun(
    call: &Call<'_>,
    args: args::timer_getoverrun,
) -> Result<Step, Errno> {
    on_timer(call, args.timerid, |signals| Ok(signals.describe_timer(args.timerid)?.1.into()))
}

pub(super) fn timer_delete(call: &Call<'_>, args: args::timer_delete) -> Result<Step, Errno> {
    check_is_guests(call.process, args.timerid)?;
    on_timer(call, args.timerid, |signals| signals.delete_timer(args.timerid).map(|()| 0))
}

/// Deletes a guest's real timers, as `execve` does. Linux lists them only in procfs.
pub(super) fn delete_real(process: &Process) {
    let list = std::fs::read_to_string("/proc/self/timers").unwrap_or_default();
    list.lines()
        .filter_map(|line| line.strip_prefix("ID: ")?.parse().ok())
        .filter(|id| check_is_guests(process, *id).is_ok())
        .for_each(sys::timer_delete);
}
