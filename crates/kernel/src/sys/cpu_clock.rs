//! Reads CPU clocks. The clock of a thread that has gone reads as zero.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::time::ClockId;

/// Bits in the id of a CPU clock. Linux makes that id from the complement of a thread's or
/// process's id, followed by three bits for the kind of clock.
const EXACT: i32 = 2;
const OF_THREAD: i32 = 4;

/// For how long [`estimate`] goes by a reading of the clock.
const FRESH: Duration = Duration::from_micros(20);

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

/// This thread's CPU time at `now`, which is the present. It is too high by at most [`FRESH`].
///
/// Reading the clock is a syscall, and takes longer than a short call into a guest. So soon after a
/// reading, the thread is taken to have run ever since.
pub(crate) fn estimate(now: Instant) -> Duration {
    thread_local! {
        static LAST: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
    }
    match LAST.get().map(|(then, reading)| (now - then, reading)) {
        Some((age, reading)) if age <= FRESH => reading + age,
        _ => {
            let reading = of_this_thread();
            LAST.set(Some((now, reading)));
            reading
        }
    }
}

pub(crate) fn of_process() -> Duration {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}

fn read(clock: libc::clockid_t) -> Duration {
    ClockId::from_raw(clock).now().map_or(Duration::ZERO, Duration::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_goes_by_a_reading_only_while_that_is_fresh() {
        let now = Instant::now();
        let reading = estimate(now);
        assert_eq!(estimate(now + FRESH), reading + FRESH);
        let later = estimate(now + Duration::from_secs(60));
        assert!((reading..=of_this_thread()).contains(&later));
    }
}
