//! Reads CPU clocks. That of a thread which has gone reads as zero.

use std::time::Duration;

use super::duration;
use crate::sys::clock_gettime;

/// Linux numbers such a clock by the complement of an id, and then three bits for its kind.
const EXACT: i32 = 2;
const OF_THREAD: i32 = 4;

/// The id of the thread that a clock belongs to.
pub(super) fn thread_of(clock: libc::clockid_t) -> i32 {
    !(clock >> 3)
}

pub(crate) fn of_thread(id: i32) -> Duration {
    read(!id << 3 | OF_THREAD | EXACT)
}

pub(crate) fn of_process() -> Duration {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}

fn read(clock: libc::clockid_t) -> Duration {
    clock_gettime(clock).and_then(duration).unwrap_or_default()
}
