//! The process and the system.

use thinwall_guest_rt::{args, environment};

use crate::fixtures::*;
use crate::linux::*;

pub(crate) fn startup() {
    for argument in args().skip(1) {
        fact!(argument);
    }
    for variable in environment() {
        fact!(variable);
    }
    fact!((lowest_free(), signal_mask()));
}

pub(crate) fn identity() {
    let process = check!(getpid(), |id| id > 0);
    check!(getppid(), |id| id != process);
    let thread = check!(gettid(), |id| id > 0);
    let group = check!(getpgid(0), |id| id >= 0);
    check!(getpgid(process), |id| id == group);
    check!(getpgid(NO_PROCESS));
    check!(getpgid(-1));
    let session = check!(getsid(0), |id| id >= 0);
    check!(getsid(process), |id| id == session);
    check!(getsid(NO_PROCESS));
    check!(getuid());
    check!(geteuid());
    check!(getgid());
    check!(getegid());

    let mut groups = [-1; 1024];
    let count = check!(getgroups(0, NULL));
    check!(getgroups(0, WILD));
    check!(getgroups(1024, &mut groups), &groups[..8]);
    check!(getgroups(count - 1, &mut groups));
    check!(getgroups(-1, &mut groups));
    check!(getgroups(1024, read_only()));

    // Linux keeps these addresses until the thread ends.
    let page = pages(1, READ_WRITE);
    check!(set_tid_address(page), |id| id == thread);
    check!(set_tid_address(NULL), |id| id == thread);
    check!(set_robust_list(NULL, 24));
    check!(set_robust_list(NULL, 0));
    check!(set_robust_list(NULL, 25));
    let (mut head, mut len) = (0_usize, 0_usize);
    check!(set_robust_list(page, 3 * size_of::<usize>()));
    check!(
        get_robust_list(0, &mut head, &mut len),
        (head == pointer(page), len / size_of::<usize>())
    );
    check!(get_robust_list(thread, WILD, &mut len));
    check!(get_robust_list(NO_PROCESS, &mut head, &mut len));

    const WNOHANG: i32 = 1;
    let mut status = 7;
    check!(wait4(-1, &mut status, 0, NULL));
    check!(wait4(process, NULL, WNOHANG, &mut [0_i64; 18]));
    fact!(status);
}

pub(crate) fn system() {
    let mut names = [[0; 65]; 6];
    check!(uname(&mut names), names.map(Text));
    check!(uname(at_edge(&[0; 390])));
    check!(uname(at_edge(&[0; 389])));
    check!(uname(NULL));
    check!(uname(WILD));

    // The uptime, the total and free memory, and their unit.
    let mut info = [-1_i64; 15];
    check!(sysinfo(&mut info), (info[0] > 0, info[4] > info[5], info[13], info[14]));
    check!(sysinfo(read_only()));
    check!(sysinfo(WILD));

    let mut random = [0_u8; 40];
    check!(getrandom(&mut random, 32, 0), (random[..32] != [0; 32], &random[32..]));
    check!(getrandom(&mut random, 8, GRND_NONBLOCK));
    check!(getrandom(NULL, 0, 0));
    check!(getrandom(&mut random, 8, BAD_FLAG));
    check!(getrandom(&mut random, 8, GRND_RANDOM | GRND_INSECURE));
    check!(getrandom(WILD, 8, 0));
    check!(getrandom(read_only(), 8, 0));

    // The user and system times, the peak size, and a word beyond the struct.
    let mut usage = [-1_i64; 19];
    let fields = |usage: [i64; 19]| {
        let is_brief = |time: &[i64]| time[0] == 0 && (0..1_000_000).contains(&time[1]);
        (is_brief(&usage[0..2]), is_brief(&usage[2..4]), usage[4] > 0, usage[18])
    };
    check!(getrusage(RUSAGE_SELF, &mut usage), fields(usage));
    check!(getrusage(RUSAGE_THREAD, &mut usage), fields(usage));
    check!(getrusage(RUSAGE_CHILDREN, &mut usage), usage);
    check!(getrusage(77, &mut usage));
    check!(getrusage(RUSAGE_SELF, NULL));
    check!(getrusage(RUSAGE_SELF, WILD));
    check!(getrusage(RUSAGE_CHILDREN, read_only()));
}

pub(crate) fn limits() {
    let mut limit = [0_i64; 2];
    for resource in 0..16 {
        check!(getrlimit(resource, &mut limit), (resource, limit));
    }
    check!(getrlimit(16, &mut limit));
    check!(getrlimit(-1, &mut limit));
    check!(getrlimit(RLIMIT_CORE, NULL));
    check!(getrlimit(RLIMIT_CORE, WILD));

    check!(prlimit64(0, RLIMIT_NOFILE, NULL, &mut limit), limit);
    check!(prlimit64(sys!(getpid()), RLIMIT_STACK, NULL, &mut limit), limit);
    check!(prlimit64(0, RLIMIT_NOFILE, NULL, NULL));
    check!(prlimit64(0, 77, NULL, &mut limit));
    check!(prlimit64(NO_PROCESS, RLIMIT_NOFILE, NULL, &mut limit));
    check!(prlimit64(0, RLIMIT_NOFILE, NULL, read_only()));
}

pub(crate) fn prctl() {
    const CAP_CHOWN: i32 = 0;

    let mut name = [b'.'; 18];
    check!(prctl(PR_SET_NAME, c"oracle", 0, 0, 0));
    check!(prctl(PR_GET_NAME, &mut name, 0, 0, 0), Text(name));
    check!(prctl(PR_SET_NAME, c"longer-than-fifteen-bytes", 0, 0, 0));
    check!(prctl(PR_GET_NAME, &mut name, 0, 0, 0), Text(name));
    // Linux reads no more than it keeps, so the name needs no end.
    check!(prctl(PR_SET_NAME, at_edge(b"sixteen-bytes-01"), 0, 0, 0));
    check!(prctl(PR_GET_NAME, &mut name, 0, 0, 0), Text(name));
    check!(prctl(PR_SET_NAME, c"", 0, 0, 0));
    check!(prctl(PR_SET_NAME, NULL, 0, 0, 0));
    check!(prctl(PR_SET_NAME, WILD, 0, 0, 0));
    check!(prctl(PR_GET_NAME, WILD, 0, 0, 0));
    check!(prctl(PR_GET_NAME, read_only(), 0, 0, 0));

    check!(prctl(PR_SET_TIMERSLACK, 123_456, 0, 0, 0));
    check!(prctl(PR_GET_TIMERSLACK, 0, 0, 0, 0));
    check!(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0));
    check!(prctl(PR_SET_NO_NEW_PRIVS, 0, 0, 0, 0));
    check!(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 1_i64 << 32));
    check!(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    check!(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0));
    check!(prctl(PR_GET_NO_NEW_PRIVS, 1, 0, 0, 0));
    check!(prctl(PR_CAPBSET_READ, CAP_CHOWN, 0, 0, 0));
    check!(prctl(PR_CAPBSET_READ, 7777, 0, 0, 0));
    check!(prctl(PR_GET_DUMPABLE, 0, 0, 0, 0));
    let mut signal = [-1; 2];
    check!(prctl(PR_GET_PDEATHSIG, &mut signal, 0, 0, 0), signal);
    check!(prctl(PR_GET_PDEATHSIG, WILD, 0, 0, 0));
    check!(prctl(PR_GET_CHILD_SUBREAPER, WILD, 0, 0, 0));
    check!(prctl(PR_GET_SECCOMP, 0, 0, 0, 0));
    check!(prctl(PR_GET_SPECULATION_CTRL, 0, 0, 0, 0));
    check!(prctl(PR_GET_TIMING, 0, 0, 0, 0));
    check!(prctl(PR_SET_TIMING, 1, 0, 0, 0));
    check!(prctl(PR_GET_KEEPCAPS, 0, 0, 0, 0));
    check!(prctl(PR_GET_SECUREBITS, 0, 0, 0, 0));
    check!(prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0));
    check!(prctl(7777, 0, 0, 0, 0));
}

pub(crate) fn scheduling() {
    check!(sched_yield());

    let mut cpus = [u64::MAX; 128];
    check!(sched_getaffinity(0, 1024, &mut cpus), (cpus[0], cpus[127]));
    check!(sched_getaffinity(sys!(gettid()), 1024, &mut cpus), cpus[0]);
    check!(sched_getaffinity(0, 0, &mut cpus));
    check!(sched_getaffinity(0, 1023, &mut cpus));
    check!(sched_getaffinity(NO_PROCESS, 1024, &mut cpus));
    check!(sched_getaffinity(0, 1024, NULL));
    check!(sched_getaffinity(0, 1024, WILD));
    check!(sched_getaffinity(0, 1024, read_only()));

    check!(sched_setscheduler(0, SCHED_BATCH, &0));
    check!(sched_setscheduler(sys!(gettid()), SCHED_OTHER, &0));
    check!(sched_setscheduler(0, SCHED_OTHER, &1));
    check!(sched_setscheduler(0, 77, &0));
    check!(sched_setscheduler(0, -1, &0));
    check!(sched_setscheduler(0, SCHED_OTHER, NULL));
    check!(sched_setscheduler(0, SCHED_OTHER, WILD));
}

/// With one thread nobody else waits, so every wait ends by itself.
pub(crate) fn futexes() {
    const PRIVATE: i32 = FUTEX_PRIVATE_FLAG;
    const ANY: i32 = -1;

    let mut words = [5_u32, 6];
    let (word, other) = (pointer(&mut words), pointer(&mut words) + 4);
    let start = now(CLOCK_MONOTONIC);
    check!(futex(word, FUTEX_WAIT, 5, &MILLISECOND, NULL, 0));
    fact!(now(CLOCK_MONOTONIC) - start >= nanoseconds(MILLISECOND));
    check!(futex(word, FUTEX_WAIT | PRIVATE, 4, NULL, NULL, 0));
    check!(futex(word, FUTEX_WAIT | PRIVATE, 5, &NO_TIME, WILD, 77));
    check!(futex(word, FUTEX_WAIT, 5, &[0, -1_i64], NULL, 0));
    check!(futex(word, FUTEX_WAIT, 5, WILD, NULL, 0));
    check!(futex(word + 1, FUTEX_WAIT, 5, &NO_TIME, NULL, 0));
    check!(futex(NULL, FUTEX_WAIT, 5, &NO_TIME, NULL, 0));
    check!(futex(WILD, FUTEX_WAIT, 5, &NO_TIME, NULL, 0));
    check!(futex(protected(), FUTEX_WAIT | PRIVATE, 0, &NO_TIME, NULL, 0));

    // These deadlines are absolute, and long past.
    check!(futex(word, FUTEX_WAIT_BITSET, 5, &MILLISECOND, NULL, ANY));
    check!(futex(word, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, 5, &[1000_i64, 0], NULL, 1));
    check!(futex(word, FUTEX_WAIT_BITSET | PRIVATE, 4, NULL, NULL, ANY));
    check!(futex(word, FUTEX_WAIT_BITSET, 5, &NO_TIME, NULL, 0));

    // C libraries leave rubbish in the arguments that a command does not use.
    check!(futex(word, FUTEX_WAKE, 1, WILD, WILD, 77));
    check!(futex(word, FUTEX_WAKE | PRIVATE, i32::MAX, NULL, NULL, 0));
    check!(futex(word, FUTEX_WAKE | FUTEX_CLOCK_REALTIME, 1, NULL, NULL, 0));
    check!(futex(word + 2, FUTEX_WAKE, 1, NULL, NULL, 0));
    check!(futex(WILD, FUTEX_WAKE, 1, NULL, NULL, 0));
    check!(futex(word, FUTEX_WAKE_BITSET, 1, WILD, WILD, ANY));
    check!(futex(word, FUTEX_WAKE_BITSET, 1, NULL, NULL, 0));

    check!(futex(word, FUTEX_REQUEUE | PRIVATE, 1, i32::MAX, other, 0));
    check!(futex(word, FUTEX_REQUEUE, 1, -1, other, 0));
    check!(futex(word, FUTEX_REQUEUE, 1, 1, WILD, 0));
    check!(futex(word, FUTEX_CMP_REQUEUE, 1, 1, other, 5));
    check!(futex(word, FUTEX_CMP_REQUEUE, 1, 1, other, 4));
    check!(futex(word, FUTEX_CMP_REQUEUE, 1, 1, other + 1, 5));
    // This adds 3 to the other word.
    check!(futex(word, FUTEX_WAKE_OP, 1, 1, other, 1 << 28 | 3 << 12));
    check!(futex(word, FUTEX_WAKE_OP, 1, 1, WILD, 0));
    check!(futex(word, FUTEX_WAKE_OP | PRIVATE, 1, 1, read_only(), 0));
    check!(futex(word, 77, 0, NULL, NULL, 0));
    fact!(words);
}

pub(crate) fn inheriting_futexes() {
    let (mut words, thread) = ([0_i32; 2], int(sys!(gettid())));
    let (word, other) = (pointer(&mut words), pointer(&mut words) + 4);
    check!(futex(word, FUTEX_LOCK_PI, 0, NULL, WILD, 0), words[0] == thread);
    check!(futex(word, FUTEX_TRYLOCK_PI, 0, WILD, WILD, 0));
    check!(futex(word, FUTEX_UNLOCK_PI, 0, WILD, WILD, 0), words);
    check!(futex(word, FUTEX_UNLOCK_PI, 0, NULL, NULL, 0));
    check!(futex(word, FUTEX_LOCK_PI, 0, WILD, NULL, 0));
    check!(futex(read_only(), FUTEX_TRYLOCK_PI, 0, NULL, NULL, 0));
    check!(futex(word, FUTEX_WAIT_REQUEUE_PI, 0, &MILLISECOND, other, 0));
    check!(futex(word, FUTEX_WAIT_REQUEUE_PI, 0, &MILLISECOND, WILD, 0));
    check!(futex(word, FUTEX_CMP_REQUEUE_PI, 1, 1, other, 0));
    check!(futex(word, FUTEX_CMP_REQUEUE_PI, 1, 1, other, 7));
    check!(futex(word, FUTEX_LOCK_PI2 | FUTEX_PRIVATE_FLAG, 0, &MILLISECOND, NULL, 0));
}

pub(crate) fn several_futexes() {
    const SIZE_U32: u64 = 2;

    let words = [5_u32, 6];
    let waiter = |address: usize, value| [value, address as u64, SIZE_U32];
    let (first, second) = (waiter(pointer(&words), 5), pointer(&words) + 4);
    check!(futex_waitv(&[first, waiter(second, 6)], 2, 0, &MILLISECOND, CLOCK_MONOTONIC));
    check!(futex_waitv(&[first, waiter(second, 7)], 2, 0, NULL, 0));
    check!(futex_waitv(&[first, waiter(second + 1, 0)], 2, 0, NULL, 0));
    check!(futex_waitv(&[first, waiter(WILD, 0)], 2, 0, NULL, 0));
    check!(futex_waitv(&[first, waiter(0, 0)], 2, 0, NULL, 0));
    check!(futex_waitv(&[0_u64; 3], 1, 0, NULL, 0));
    check!(futex_waitv(&first, 0, 0, NULL, 0));
    check!(futex_waitv(WILD, 1, 0, NULL, 0));
}

pub(crate) fn exit() {
    last!(exit(7));
}

/// Only the low byte of the status survives.
pub(crate) fn exit_group() {
    last!(exit_group(0x1fe));
}
