//! Clocks, sleeping and timers.

use crate::fixtures::*;
use crate::linux::*;

const SECOND: i64 = 1_000_000_000;
/// Longer than a scenario takes on the busiest machine.
const MINUTE: i64 = 60 * SECOND;

/// Whether a time is well formed, and a moment before the time on the clock now.
fn was_just(time: Time, clock: i32) -> bool {
    (0..SECOND).contains(&time[1]) && (0..MINUTE).contains(&(now(clock) - nanoseconds(time)))
}

pub(crate) fn clocks() {
    const CLOCKS: [i32; 9] = [
        CLOCK_REALTIME,
        CLOCK_MONOTONIC,
        CLOCK_PROCESS_CPUTIME_ID,
        CLOCK_THREAD_CPUTIME_ID,
        CLOCK_MONOTONIC_RAW,
        CLOCK_REALTIME_COARSE,
        CLOCK_MONOTONIC_COARSE,
        CLOCK_BOOTTIME,
        CLOCK_TAI,
    ];

    let mut time = NO_TIME;
    for clock in CLOCKS {
        check!(clock_gettime(clock, &mut time), (clock, time != NO_TIME, was_just(time, clock)));
        check!(clock_getres(clock, &mut time), time);
    }
    let written = nanoseconds(stat_of(file(c"file", b"")).mtime);
    fact!((now(CLOCK_REALTIME) - written).abs() < MINUTE);
    fact!(now(CLOCK_MONOTONIC) < now(CLOCK_REALTIME));
    fact!(now(CLOCK_PROCESS_CPUTIME_ID) < SECOND);

    check!(clock_gettime(77, &mut time));
    check!(clock_gettime(77, protected()));
    check!(clock_gettime(CLOCK_MONOTONIC, NULL));
    check!(clock_gettime(CLOCK_MONOTONIC, WILD));
    check!(clock_gettime(CLOCK_MONOTONIC, read_only()));
    check!(clock_gettime(CLOCK_REALTIME, at_edge(&[0; 15])));
    check!(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, protected()));
    check!(clock_getres(CLOCK_MONOTONIC, NULL));
    check!(clock_getres(77, NULL));
    check!(clock_getres(CLOCK_MONOTONIC, WILD));
    check!(clock_getres(CLOCK_MONOTONIC, read_only()));

    let mut zone = [-1; 3];
    check!(gettimeofday(&mut time, NULL), was_just([time[0], time[1] * 1000], CLOCK_REALTIME));
    check!(gettimeofday(&mut time, &mut zone), zone);
    check!(gettimeofday(NULL, &mut zone), zone);
    check!(gettimeofday(NULL, NULL));
    check!(gettimeofday(WILD, NULL));
    check!(gettimeofday(read_only(), NULL));
    check!(gettimeofday(&mut time, protected()));
}

pub(crate) fn sleeping() {
    let slept = |start| now(CLOCK_MONOTONIC) - start >= nanoseconds(MILLISECOND);
    // Only an interrupted sleep writes this.
    let mut left: Time = [7, 7];

    let start = now(CLOCK_MONOTONIC);
    check!(nanosleep(&MILLISECOND, &mut left), (slept(start), left));
    check!(nanosleep(&NO_TIME, NULL));
    check!(nanosleep(&NO_TIME, protected()));
    check!(nanosleep(&[0, SECOND], NULL));
    check!(nanosleep(&[-1_i64, 0], NULL));
    check!(nanosleep(NULL, NULL));
    check!(nanosleep(WILD, NULL));

    let start = now(CLOCK_MONOTONIC);
    check!(clock_nanosleep(CLOCK_REALTIME, 0, &MILLISECOND, &mut left), (slept(start), left));
    let start = now(CLOCK_MONOTONIC);
    let end = start + nanoseconds(MILLISECOND);
    let deadline = [end / SECOND, end % SECOND];
    check!(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL), slept(start));
    check!(clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &[1000_i64, 0], &mut left), left);
    check!(clock_nanosleep(CLOCK_BOOTTIME, 0, &[0, -1_i64], NULL));
    check!(clock_nanosleep(CLOCK_MONOTONIC_RAW, 0, &MILLISECOND, NULL));
    check!(clock_nanosleep(CLOCK_THREAD_CPUTIME_ID, 0, &MILLISECOND, NULL));
    check!(clock_nanosleep(77, 0, &MILLISECOND, NULL));
    check!(clock_nanosleep(CLOCK_MONOTONIC, 0, protected(), NULL));
}

pub(crate) fn timers() {
    check!(timerfd_create(CLOCK_REALTIME, O_CLOEXEC), |fd| (fd, flags_of(fd)));
    check!(timerfd_create(CLOCK_PROCESS_CPUTIME_ID, 0));
    check!(timerfd_create(CLOCK_MONOTONIC, BAD_FLAG));
    let timer = check!(timerfd_create(CLOCK_MONOTONIC, O_NONBLOCK));

    // The interval comes first, then the time until the next expiry.
    let mut old: [Time; 2] = [[7; 2]; 2];
    let running = |[interval, next]: [Time; 2]| (interval, (900..1000).contains(&next[0]));
    let mut expiries = 0_u64;
    check!(timerfd_gettime(timer, &mut old), old);
    check!(timerfd_settime(timer, 0, &[[5, 6], [1000_i64, 0]], NULL));
    check!(timerfd_gettime(timer, &mut old), running(old));
    check!(read(timer, &mut expiries, 8));
    old = [NO_TIME; 2];
    check!(timerfd_settime(timer, 0, &[NO_TIME, MILLISECOND], &mut old), running(old));
    wait_for(timer, POLLIN);
    check!(read(timer, &mut expiries, 8), expiries);
    check!(timerfd_settime(timer, TIMER_ABSTIME, &[NO_TIME, [0, 1]], &mut old), old);
    wait_for(timer, POLLIN);
    check!(read(timer, &mut expiries, 8), expiries);

    check!(timerfd_settime(timer, 0, &[NO_TIME, [0, SECOND]], NULL));
    check!(timerfd_settime(timer, BAD_FLAG, &[NO_TIME; 2], NULL));
    check!(timerfd_settime(timer, 0, NULL, NULL));
    check!(timerfd_settime(timer, 0, WILD, NULL));
    check!(timerfd_settime(timer, 0, &[NO_TIME; 2], read_only()));
    check!(timerfd_settime(0, 0, &[NO_TIME; 2], NULL));
    check!(timerfd_settime(CLOSED, 0, &[NO_TIME; 2], NULL));
    check!(timerfd_gettime(timer, WILD));
    check!(timerfd_gettime(0, &mut old));
    check!(timerfd_gettime(CLOSED, &mut old));
}
