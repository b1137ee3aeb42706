//! Timers that raise signals.

use crate::fixtures::*;
use crate::handlers::Info;
use crate::linux::*;
use crate::signals::*;

const SIGEV_SIGNAL: i32 = 0;
const SIGEV_NONE: i32 = 1;
const SIGEV_THREAD_ID: i32 = 4;

#[derive(Default)]
#[repr(C)]
struct Event {
    value: usize,
    signal: i32,
    notify: i32,
    thread: i32,
    padding: [i32; 11],
}

fn event(notify: i32, signal: i32) -> Event {
    Event { value: 77, signal, notify, thread: int(own_thread()), ..Event::default() }
}

/// The interval, and whether the time that is left is most of an hour.
fn rough(setting: [i64; 4]) -> ([i64; 2], bool) {
    ([setting[0], setting[1]], (3000..=3600).contains(&setting[2]))
}

pub(crate) fn intervals() {
    let mut old = [7_i64; 4];
    check!(getitimer(0, &mut old), old);
    check!(alarm(3600));
    check!(setitimer(0, &[5, 6, 3600, 0_i64], &mut old), rough(old));
    check!(getitimer(0, &mut old), rough(old));
    check!(alarm(0), |left| (3000..=3600).contains(&left));
    check!(getitimer(0, &mut old), old);
    check!(setitimer(0, &[0, 0, 0, 1_000_000_i64], NULL));
    check!(setitimer(0, &[-1, 0, 0, 0_i64], NULL));
    check!(setitimer(7, &[0_i64; 4], NULL));
    check!(setitimer(0, WILD, NULL));
    check!(getitimer(7, &mut old));
    check!(getitimer(0, NULL));
}

pub(crate) fn death_by_alarm() {
    must(sys!(setitimer(0, &[0, 0, 0, 50_000_i64], NULL)));
    last!(pause());
}

pub(crate) fn posix_timers() {
    let (mut id, mut old, mut info) = (-1_i32, [7_i64; 4], Info::default());
    let set = bit(SIGALRM) | bit(REAL_TIME);
    let mut next = || {
        must(sys!(rt_sigtimedwait(&set, &mut info, NULL, 8)));
        (info.0[0], info.0[2], info.0[4], info.value(), info.0[5] > 0)
    };
    block(set);

    check!(timer_create(CLOCK_MONOTONIC, NULL, &mut id), id);
    check!(timer_gettime(id, &mut old), old);
    check!(timer_settime(id, 0, &[1, 2, 3600, 0_i64], &mut old), old);
    check!(timer_settime(id, 0, &[0, 0, 0, 1000_i64], &mut old), (rough(old), next()));
    check!(timer_gettime(id, &mut old), old);

    check!(timer_create(CLOCK_REALTIME, &event(SIGEV_THREAD_ID, REAL_TIME), &mut id), id);
    check!(timer_settime(id, TIMER_ABSTIME, &[0, 0, 1, 0_i64], NULL), next());
    check!(timer_getoverrun(id));

    // While its signal is pending, a timer only counts.
    check!(timer_create(CLOCK_BOOTTIME, &event(SIGEV_SIGNAL, REAL_TIME), &mut id), id);
    check!(timer_settime(id, 0, &[0, 1_000_000, 0, 1_i64], NULL));
    must(sys!(nanosleep(&[0, 200_000_000_i64], NULL)));
    fact!(next());
    check!(timer_getoverrun(id), |count| count > 0);
    check!(timer_delete(id));
    check!(timer_delete(id));
    check!(timer_getoverrun(id));
    check!(timer_gettime(-1, &mut old));
    check!(timer_settime(id, 0, &[0_i64; 4], NULL));

    check!(timer_create(CLOCK_MONOTONIC, &event(SIGEV_NONE, 0), &mut id), id);
    check!(timer_settime(id, 0, &[0, 0, 3600, 0_i64], NULL));
    check!(timer_gettime(id, &mut old), rough(old));
    check!(timer_settime(id, 0, &[0, 0, 0, -1_i64], NULL));
    check!(timer_settime(id, 0, NULL, NULL));
    check!(timer_create(77, NULL, &mut id));
    check!(timer_create(CLOCK_MONOTONIC, &event(SIGEV_SIGNAL, 65), &mut id));
    check!(timer_create(CLOCK_MONOTONIC, &event(9, SIGUSR1), &mut id));
    check!(timer_create(CLOCK_MONOTONIC, WILD, &mut id));
    check!(timer_create(CLOCK_MONOTONIC, NULL, WILD));
}
