//! The attributes of a process and of its children, and the calls that need privileges.

use super::*;

/// Becomes an ordinary user, if this is root.
pub(super) fn drop_privileges() {
    if sys!(geteuid()) == 0 {
        must(sys!(setresuid(NOBODY, NOBODY, NOBODY)));
    }
}

pub(crate) fn adopting() {
    // The first process may be a subreaper for Thinwall.
    let adopter = child(|| {
        let mut value = [-1; 2];
        check!(prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0));
        check!(prctl(PR_GET_CHILD_SUBREAPER, &mut value, 0, 0, 0), value);
        status_of(child(|| child(|| 7).min(0)), 0);
        check!(wait4(-1, &mut value, 0, NULL), |_orphan| value[0]);
        check!(prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0));
        check!(prctl(PR_GET_CHILD_SUBREAPER, &mut value, 0, 0, 0), value);
        0
    });
    fact!(status_of(adopter, 0));
}

pub(crate) fn scheduling_children() {
    let (id, mut cpu) = (child(forever), 0_u32);
    must(sys!(getcpu(&mut cpu, NULL, NULL)));
    let (mut only, mut now) = ([0_u8; 1024], [0_u8; 1024]);
    only[cpu as usize / 8] = 1 << (cpu % 8);
    check!(sched_setaffinity(id, 1024, &only));
    check!(sched_getaffinity(id, 1024, &mut now), now == only);
    check!(sched_setaffinity(NO_PROCESS, 1024, &only));
    check!(setpriority(PRIO_PROCESS, id, 18), sys!(getpriority(PRIO_PROCESS, id)));
    must(sys!(setpgid(id, id)));
    check!(setpriority(PRIO_PGRP, id, 19), sys!(getpriority(PRIO_PROCESS, id)));
    check!(ioprio_set(IOPRIO_WHO_PROCESS, id, 3 << 13), sys!(ioprio_get(IOPRIO_WHO_PROCESS, id)));
    check!(sched_setscheduler(id, SCHED_BATCH, &0), sys!(sched_getscheduler(id)));
    check!(sched_setparam(id, &0));
    check!(sched_setscheduler(id, SCHED_FIFO, &1), sys!(sched_getscheduler(id)));
    check!(sched_setscheduler(id, SCHED_FIFO, &0));
    fact!(sys!(sched_getscheduler(0)));
    check!(kill(id, SIGKILL), status_of(id, 0));
}

pub(crate) fn attributes() {
    const ADDR_NO_RANDOMIZE: i32 = 0x4_0000;

    check!(personality(ADDR_NO_RANDOMIZE), sys!(personality(u32::MAX)));
    check!(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), sys!(prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0)));
    check!(prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0), sys!(prctl(PR_GET_KEEPCAPS, 0, 0, 0, 0)));
    check!(prctl(PR_CAPBSET_DROP, 0, 0, 0, 0), sys!(prctl(PR_CAPBSET_READ, 0, 0, 0, 0)));
    check!(membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0));
    check!(membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0));

    let [reader, writer] = pipe();
    check!(vmsplice(writer, &[iovec(b"spliced", 7)], 1, 0), drain(reader));
    check!(vmsplice(writer, &[iovec(WILD, 7)], 1, 0));

    let (mut header, mut data) = ([0x2008_0522, 0], [7_u32; 6]);
    check!(capset(&mut header, &[0_u32; 6]));
    check!(capget(&mut header, &mut data), data);
    check!(capset(&mut header, &[1_u32; 6]));
    check!(capset(&mut header, at_edge(&[0; 23])));
    header[0] = 7;
    check!(capset(&mut header, &data));
    fact!(header);
}

/// None of these calls changes the machine.
pub(crate) fn administering() {
    const SYSLOG_ACTION_SIZE_BUFFER: i32 = 10;

    check!(syslog(SYSLOG_ACTION_SIZE_BUFFER, NULL, 0));
    check!(settimeofday(NULL, NULL));
    check!(mknod(c"null", S_IFCHR | 0o600, 0x103), lstat_of(c"null"));
    drop_privileges();
    check!(syslog(77, NULL, 0));
    check!(settimeofday(WILD, NULL));
    check!(clock_settime(CLOCK_REALTIME, &[0, -1_i64]));
    check!(clock_settime(CLOCK_REALTIME, WILD));
    check!(sethostname(WILD, 1));
    check!(setdomainname(WILD, 1));
}
