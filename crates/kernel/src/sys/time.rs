//! Clocks and timers.

use std::time::Duration;

use nix::unistd::alarm;
use thinwall_abi::Errno;
use thinwall_abi::layout::{Timespec, Timeval};

use crate::sys::errno;

/// Sets the real alarm, or cancels it for 0. Returns the seconds that the previous one had left.
pub(crate) fn alarm(seconds: u32) -> u32 {
    if seconds == 0 { alarm::cancel() } else { alarm::set(seconds) }.unwrap_or(0)
}

pub(crate) fn timer_delete(id: i32) {
    // SAFETY: no pointers.
    unsafe { libc::syscall(libc::SYS_timer_delete, id) };
}

/// Reads a clock through the vDSO. This calls libc, because nix's wrapper is not inlined, which
/// adds a tenth to a guest's call.
#[inline]
pub(crate) fn clock_gettime(clock: i32) -> Result<Timespec, Errno> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer comes from a reference.
    nix::errno::Errno::result(unsafe { libc::clock_gettime(clock, &mut time) }).map_err(errno)?;
    Ok(Timespec { tv_sec: time.tv_sec, tv_nsec: time.tv_nsec })
}

/// The time on the monotonic clock after this long.
pub(crate) fn monotonic_deadline(after: Duration) -> Option<Timespec> {
    let now = clock_gettime(libc::CLOCK_MONOTONIC).and_then(duration).ok()?;
    Some(timespec(now.saturating_add(after)))
}

/// A length of time, or the `EINVAL` that Linux gives for one that is negative or malformed.
#[inline]
pub(crate) fn duration(time: Timespec) -> Result<Duration, Errno> {
    match (u64::try_from(time.tv_sec), u32::try_from(time.tv_nsec)) {
        (Ok(seconds), Ok(nanos @ ..1_000_000_000)) => Ok(Duration::new(seconds, nanos)),
        _ => Err(Errno::EINVAL),
    }
}

/// The reverse of [`duration`]. Too long a time becomes the longest.
#[inline]
pub(crate) fn timespec(time: Duration) -> Timespec {
    Timespec {
        tv_sec: time.as_secs().try_into().unwrap_or(i64::MAX),
        tv_nsec: time.subsec_nanos().into(),
    }
}

/// Rounds down to microseconds.
#[inline]
pub(crate) fn timeval(time: Timespec) -> Timeval {
    Timeval { tv_sec: time.tv_sec, tv_usec: time.tv_nsec / 1000 }
}

/// The reverse of [`timeval`]. A malformed fraction stays malformed: multiplied, it could wrap
/// around to a good one.
pub(crate) fn timespec_of(time: Timeval) -> Timespec {
    let tv_nsec = if (0..1_000_000).contains(&time.tv_usec) { time.tv_usec * 1000 } else { -1 };
    Timespec { tv_sec: time.tv_sec, tv_nsec }
}
