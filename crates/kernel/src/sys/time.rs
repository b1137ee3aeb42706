//! Clocks and timers.
//!
//! # Safety
//!
//! Every pointer comes from a reference that outlives the call.

use std::io;

use thinwall_abi::Errno;

use crate::sys::errno;
pub(crate) fn alarm(seconds: u32) -> u32 {
    // SAFETY: no pointers.
    unsafe { libc::alarm(seconds) }
}

pub(crate) fn timer_delete(id: i32) {
    // SAFETY: no pointers.
    unsafe { libc::syscall(libc::SYS_timer_delete, id) };
}

/// Reads a clock through the vDSO.
#[inline]
pub(crate) fn clock_gettime(clock: i32) -> Result<libc::timespec, Errno> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: see the module's comment.
    match unsafe { libc::clock_gettime(clock, &mut time) } {
        0 => Ok(time),
        _ => Err(errno(io::Error::last_os_error())),
    }
}

/// The time on the monotonic clock after this many nanoseconds. A negative number is never.
pub(crate) fn monotonic_deadline(nanos: i64) -> Option<libc::timespec> {
    const SECOND: i64 = 1_000_000_000;

    let now = clock_gettime(libc::CLOCK_MONOTONIC).ok().filter(|_| nanos >= 0)?;
    let fraction = now.tv_nsec + nanos % SECOND;
    Some(libc::timespec {
        tv_sec: now.tv_sec + nanos / SECOND + fraction / SECOND,
        tv_nsec: fraction % SECOND,
    })
}
