//! Reads CPU clocks. The clock of a thread that has gone reads as zero.

use std::time::Duration;

use nix::time::ClockId;

/// Bits in the id of a CPU clock. Linux makes that id from the complement of a thread's or
/// process's id, followed by three bits for the kind of clock.
const EXACT: i32 = 2;
const OF_THREAD: i32 = 4;

/// The id of the thread that a clock belongs to.
pub(super) fn thread_of(clock: libc::clockid_t) -> i32 {
    !(clock >> 3)
}

pub(crate) fn of_thread(id: i32) -> Duration {
    read(!id << 3 | OF_THREAD | EXACT)
}

pub(crate) fn of_this_thread() -> Duration {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}

pub(crate) fn of_process() -> Duration {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}

fn read(clock: libc::clockid_t) -> Duration {
    ClockId::from_raw(clock).now().map_or(Duration::ZERO, Duration::from)
}
