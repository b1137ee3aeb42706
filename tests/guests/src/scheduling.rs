//! The attributes of the calling thread.

use crate::fixtures::*;
use crate::linux::*;

pub(crate) fn policies() {
    let process = sys!(getpid());
    check!(sched_get_priority_max(SCHED_FIFO));
    check!(sched_get_priority_max(77));
    check!(sched_get_priority_min(SCHED_RR));
    check!(sched_get_priority_min(-1));

    check!(sched_setscheduler(process, SCHED_BATCH, &0));
    check!(sched_getscheduler(process));
    check!(sched_getscheduler(-1));
    check!(sched_getscheduler(NO_PROCESS));
    let mut priority = [-1; 2];
    check!(sched_getparam(0, &mut priority), priority);
    check!(sched_getparam(0, NULL));
    check!(sched_getparam(0, WILD));
    check!(sched_setparam(process, &0));
    check!(sched_setparam(0, &1));
    check!(sched_setparam(-1, &0));
    check!(sched_setparam(0, WILD));
    let mut slice = [-1_i64; 2];
    check!(sched_rr_get_interval(process, &mut slice), slice[0]);
    check!(sched_rr_get_interval(0, read_only()));

    // The size, the policy, two words of flags, and the niceness.
    let mut attr = [0_i32; 32];
    (attr[1], attr[4]) = (SCHED_OTHER, 19);
    for size in [0, 48, 128, 47, 4097] {
        attr[0] = size;
        fact!((size, check!(sched_setattr(process, &mut attr, 0)), attr[0]));
    }
    (attr[0], attr[31]) = (128, 1);
    check!(sched_setattr(0, &mut attr, 0));
    check!(sched_setattr(0, &mut attr, 1));
    check!(sched_setattr(0, NULL, 0));
    check!(sched_setattr(0, at_edge(&[0; 47]), 0));
    check!(sched_getattr(process, &mut attr, 48, 0), &attr[..6]);
    check!(sched_getattr(0, &mut attr, 47, 0));
    check!(sched_getattr(0, NULL, 48, 0));
    check!(sched_getattr(0, WILD, 48, 0));
}

pub(crate) fn processors() {
    let (process, mut place) = (sys!(getpid()), [u32::MAX; 2]);
    check!(getcpu(&mut place[0], &mut place[1], NULL), place.map(|id| id < 8192));
    check!(getcpu(NULL, NULL, WILD));
    check!(getcpu(WILD, NULL, NULL));

    let (mut only, mut now) = ([0_u8; 1024], [0_u8; 1024]);
    only[place[0] as usize / 8] = 1 << (place[0] % 8);
    check!(sched_setaffinity(process, 1024, &only));
    check!(sched_getaffinity(process, 1024, &mut now), now == only);
    check!(sched_setaffinity(0, 8, &0_u64));
    check!(sched_setaffinity(0, 8, NULL));
    check!(sched_setaffinity(0, 8, WILD));
    check!(sched_setaffinity(0, 8, at_edge(&[0; 7])));
}

pub(crate) fn priorities() {
    const BEST_EFFORT: i32 = 2 << 13;

    let process = sys!(getpid());
    check!(setpriority(PRIO_PROCESS, process, 19));
    check!(getpriority(PRIO_PROCESS, process));
    check!(setpriority(PRIO_PROCESS, 0, 18));
    check!(getpriority(PRIO_PROCESS, 0));
    check!(setpriority(77, 0, 19));
    check!(getpriority(77, 0));
    check!(getpriority(PRIO_PROCESS, NO_PROCESS));

    check!(ioprio_set(IOPRIO_WHO_PROCESS, process, BEST_EFFORT | 6));
    check!(ioprio_get(IOPRIO_WHO_PROCESS, process));
    check!(ioprio_set(IOPRIO_WHO_PROCESS, 0, 5 << 13));
    check!(ioprio_set(77, 0, BEST_EFFORT));
    check!(ioprio_get(77, 0));
    check!(ioprio_get(IOPRIO_WHO_PROCESS, NO_PROCESS));
}

pub(crate) fn credentials() {
    let [mut real, mut effective, mut saved] = [-1; 3];
    check!(getresuid(&mut real, &mut effective, &mut saved), (real, effective, saved));
    check!(getresuid(&mut real, NULL, &mut saved));
    check!(getresgid(&mut real, &mut effective, &mut saved), (real, effective, saved));
    check!(getresgid(&mut real, &mut effective, WILD));
    check!(getpgrp(), |group| group == sys!(getpgid(0)));
    check!(personality(u32::MAX));

    for version in [0x1998_0330, 0x2007_1026, 0x2008_0522, 7] {
        let (mut header, mut data) = ([version, int(sys!(getpid()))], [7_u32; 7]);
        check!(capget(&mut header, &mut data), data);
        fact!(header[0]);
    }
    let (mut probe, mut data) = ([0; 2], [0_u32; 6]);
    check!(capget(&mut probe, NULL), probe);
    check!(capget(&mut probe, WILD));
    check!(capget(&mut [probe[0], -1], &mut data));
    check!(capget(&mut [probe[0], NO_PROCESS], &mut data));
    check!(capget(NULL, &mut data));
    check!(capget(read_only(), &mut data));
}

pub(crate) fn times() {
    let mut stored = 0_i64;
    check!(time(&mut stored), |time| time == stored);
    check!(time(NULL), |time| (now(CLOCK_REALTIME) / 1_000_000_000 - time).abs() < 30);
    check!(time(WILD));

    let mut ticks = [-1_i64; 5];
    let first = check!(times(&mut ticks), |_now| (ticks[0] + ticks[1] < 100, &ticks[2..]));
    check!(times(NULL), |ticks| ticks >= first);
    check!(times(read_only()));

    // The eleventh word is the length of a tick, and the last is beyond the struct.
    let mut state = [0_i64; 27];
    state[26] = 7;
    check!(adjtimex(&mut state), |_state| (state[11] > 0, state[26]));
    check!(adjtimex(NULL));
    check!(adjtimex(read_only()));
    check!(clock_adjtime(CLOCK_REALTIME, &mut [0_i64; 26]), |_state| true);
    check!(clock_adjtime(CLOCK_MONOTONIC, &mut [0_i64; 26]));
    check!(clock_adjtime(CLOCK_REALTIME, WILD));
}
