//! Timers that raise signals. A guest that has its process to itself gets Linux's.

use std::time::Duration;

use thinwall_abi::consts::*;
use thinwall_abi::{Errno, Syscall};

use crate::call::forward::{Changes, forward_with};
use crate::call::{Call, SyscallResult};
use crate::process::Process;
use crate::signal::timers::{ALARM, Setting};
use crate::signal::{Recipient, SigInfo};
use crate::sys;
use crate::sys::fields::{
    Fields, {self},
};
use crate::sys::signals::{LAST, bit, masks};
use crate::syscalls::Step;

/// How many nanoseconds the fraction of a `timeval` and of a `timespec` count.
const MICROS: u32 = 1000;
const NANOS: u32 = 1;

pub(super) fn handle(call: &mut Call<'_>) -> Result<Step, Errno> {
    let outcome = match call.syscall {
        Syscall::alarm => alarm(call),
        Syscall::timer_create if call.process.owns_process() => real_timer_create(call),
        Syscall::timer_settime | Syscall::timer_delete
            if is_subreapers(call.process, call.i32(0)) =>
        {
            Err(Errno::EINVAL)
        }
        _ if call.process.owns_process() => return Ok(Step::Forward),
        Syscall::getitimer | Syscall::setitimer => itimer(call),
        Syscall::timer_create => timer_create(call),
        _ if call.i32(0) < 0 => Err(Errno::EINVAL),
        Syscall::timer_settime => timer_settime(call),
        Syscall::timer_gettime => {
            let setting = call.process.signals().timer(call.i32(0))?;
            call.output(1, &encode(setting, NANOS)).map(|()| 0)
        }
        Syscall::timer_getoverrun => {
            call.process.signals().describe_timer(call.i32(0)).map(|(_, overruns)| overruns.into())
        }
        _ => call.process.signals().delete_timer(call.i32(0)).map(|()| 0),
    };
    outcome.map(Step::Done)
}

fn is_subreapers(process: &Process, timer: i32) -> bool {
    process.subreaper().is_some_and(|subreaper| subreaper.has_timer(timer))
}

fn decode(pair: &[u8], unit: u32) -> Result<Setting, Errno> {
    let time = |offset| {
        let seconds = u64::try_from(pair.i64_at(offset)).ok()?;
        let nanos = u32::try_from(pair.i64_at(offset + 8)).ok()?.checked_mul(unit)?;
        (nanos < 1_000_000_000).then(|| Duration::new(seconds, nanos))
    };
    time(0).zip(time(16)).map(|(interval, value)| Setting { value, interval }).ok_or(Errno::EINVAL)
}

fn encode(setting: Setting, unit: u32) -> [u8; 32] {
    let mut pair = [0; _];
    for (offset, time) in [(0, setting.interval), (16, setting.value)] {
        let fraction = time.subsec_nanos() / unit;
        pair.put(offset, fields::time(time.as_secs().cast_signed(), fraction.into()));
    }
    pair
}

fn alarm(call: &Call<'_>) -> SyscallResult {
    if call.process.owns_process() {
        return Ok(sys::alarm(call.u32(0)).into());
    }
    let setting = Setting { value: Duration::from_secs(call.u32(0).into()), ..Setting::default() };
    let left = call.process.signals().set_timer(ALARM, setting)?.value;
    // To the nearest second, but 0 only if no alarm was set.
    let seconds = (left + Duration::from_millis(500)).as_secs().max((!left.is_zero()).into());
    Ok(seconds.min(u32::MAX.into()).cast_signed())
}

fn itimer(call: &Call<'_>) -> SyscallResult {
    let new = match call.syscall {
        Syscall::getitimer => None,
        _ => Some(call.optional(1)?.map_or(Ok(Setting::default()), |new| decode(new, MICROS))?),
    };
    // The other two count the CPU time of the whole process.
    if call.i32(0) != libc::ITIMER_REAL {
        return Err(Errno::EINVAL);
    }
    let mut signals = call.process.signals();
    match new {
        Some(new) => call.optional_output(2, &encode(signals.set_timer(ALARM, new)?, MICROS)),
        None => call.output(1, &encode(signals.timer(ALARM)?, MICROS)),
    }
    .map(|()| 0)
}

/// The fields of a guest's `struct sigevent`, which all have 32 bits.
struct Event {
    value: i32,
    signal: i32,
    notify: i32,
    thread: i32,
}

fn event(call: &Call<'_>) -> Result<Option<Event>, Errno> {
    let Some(bytes) = call.optional(1)? else { return Ok(None) };
    let [value, signal, notify, thread] = [0, 4, 8, 12].map(|offset| bytes.i32_at(offset));
    let is_valid = (1..=LAST).contains(&signal)
        && !(call.process.owns_process() && bit(signal) & masks::reserved() != 0);
    match notify {
        libc::SIGEV_NONE => {}
        libc::SIGEV_SIGNAL | libc::SIGEV_THREAD | libc::SIGEV_THREAD_ID if is_valid => {}
        _ => return Err(Errno::EINVAL),
    }
    Ok(Some(Event { value, signal, notify, thread }))
}

fn real_timer_create(call: &mut Call<'_>) -> SyscallResult {
    let Some(Event { value, signal, notify, thread }) = event(call)? else {
        return forward_with(call, &Changes::default());
    };
    let mut host = [0; size_of::<libc::sigevent>()];
    for (offset, field) in [(0, value), (8, signal), (12, notify), (16, thread)] {
        host.put(offset, field.to_le_bytes());
    }
    forward_with(call, &Changes { inputs: &[(1, &host)], new_fd: None })
}

fn timer_create(call: &Call<'_>) -> SyscallResult {
    let (clock, event, mut signals) = (call.i32(0), event(call)?, call.process.signals());
    if !matches!(clock, CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME | CLOCK_TAI) {
        return Err(Errno::EINVAL);
    }
    let to = match event {
        Some(Event { notify: libc::SIGEV_NONE, .. }) => None,
        Some(Event { notify: libc::SIGEV_THREAD_ID, thread, .. }) => {
            Some(signals.find_thread(thread).ok_or(Errno::EINVAL)?)
        }
        _ => Some(Recipient::Process),
    };
    let id = signals.create_timer(clock, |id| {
        let (signal, value) = event.map_or((SIGALRM, id), |event| (event.signal, event.value));
        let mut info = SigInfo::new(signal, libc::SI_TIMER, [id, 0]);
        info.0.put(SigInfo::VALUE, value.to_le_bytes());
        Some((to?, info))
    })?;
    call.output(2, &id.to_le_bytes()).inspect_err(|_| _ = signals.delete_timer(id)).map(|()| 0)
}

fn timer_settime(call: &Call<'_>) -> SyscallResult {
    let (id, mut new) = (call.i32(0), decode(call.optional(2)?.ok_or(Errno::EINVAL)?, NANOS)?);
    let mut signals = call.process.signals();
    if call.i32(1) & TIMER_ABSTIME != 0 && !new.value.is_zero() {
        let now = sys::clock_gettime(signals.describe_timer(id)?.0)?;
        let now = Duration::from_secs(now.tv_sec.unsigned_abs())
            + Duration::from_nanos(now.tv_nsec.unsigned_abs());
        new.value = new.value.saturating_sub(now).max(Duration::from_nanos(1));
    }
    call.optional_output(3, &encode(signals.set_timer(id, new)?, NANOS)).map(|()| 0)
}

/// As `execve` does. Linux lists a process's timers only in procfs.
pub(super) fn delete_real(process: &Process) {
    let list = std::fs::read_to_string("/proc/self/timers").unwrap_or_default();
    list.lines()
        .filter_map(|line| line.strip_prefix("ID: ")?.parse().ok())
        .filter(|id| !is_subreapers(process, *id))
        .for_each(sys::timer_delete);
}
