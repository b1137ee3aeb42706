//! Waiting for descriptors.

use core::fmt;

use crate::fixtures::*;
use crate::linux::*;

#[repr(C)]
#[derive(Clone, Copy)]
struct PollFd {
    fd: i32,
    events: i16,
    revents: i16,
}

impl fmt::Debug for PollFd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {:#x} of {:#x}", self.fd, self.revents, self.events)
    }
}

/// The result starts as rubbish, which a call must overwrite.
fn watch(fd: impl Into<i64>, events: i32) -> PollFd {
    PollFd { fd: int(fd.into()), events: events.try_into().unwrap(), revents: 0x777 }
}

#[repr(C)]
struct FdSet([u64; 16]);

fn set<const N: usize>(fds: [i64; N]) -> FdSet {
    let mut words = [0; 16];
    for fd in fds {
        words[usize::try_from(fd / 64).unwrap()] |= 1 << (fd % 64);
    }
    FdSet(words)
}

impl fmt::Debug for FdSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries((0..1024).filter(|fd| self.0[fd / 64] >> (fd % 64) & 1 == 1)).finish()
    }
}

#[repr(C, packed)]
#[derive(Clone, Copy, Debug, Default)]
struct EpollEvent {
    events: i32,
    data: u64,
}

/// A pipe with something to read.
fn ready_pipe() -> [i64; 2] {
    let [reader, writer] = pipe();
    must(sys!(write(writer, b"x", 1)));
    [reader, writer]
}

/// Whether this many milliseconds have passed since a time on the monotonic clock.
fn waited(milliseconds: i64, start: i64) -> bool {
    now(CLOCK_MONOTONIC) - start >= milliseconds * 1_000_000
}

pub(crate) fn poll() {
    let ([reader, writer], [idle, idle_writer]) = (ready_pipe(), pipe());
    let mut fds = [
        watch(reader, POLLIN | POLLOUT),
        watch(writer, POLLOUT | POLLWRNORM),
        watch(idle, POLLIN),
        watch(-1, POLLIN),
        watch(-77, POLLIN),
        watch(reader, POLLRDNORM),
    ];
    check!(poll(&mut fds, 6, -1), fds);
    check!(ppoll(&mut fds, 6, NULL, NULL, 8), fds);
    // A closed descriptor counts as ready, so these do not wait.
    let mut fds = [watch(CLOSED, 0), watch(idle, POLLIN), watch(i32::MAX, POLLIN)];
    check!(poll(&mut fds, 3, -1), fds);
    check!(ppoll(&mut fds, 2, NULL, NULL, 8), fds);
    let mut fds = [watch(reopen(c".", O_PATH), POLLIN)];
    check!(poll(&mut fds, 1, 0), fds);

    let mut fds = [watch(idle, POLLIN)];
    check!(poll(&mut fds, 1, 0), fds);
    let start = now(CLOCK_MONOTONIC);
    check!(poll(&mut fds, 1, 5), (fds, waited(5, start)));
    check!(poll(NULL, 0, 1));
    check!(poll(protected(), 0, 0));
    let mut timeout = MILLISECOND;
    check!(ppoll(&mut fds, 1, &mut timeout, NULL, 8), timeout);
    must(sys!(close(idle_writer)));
    let mut timeout: Time = [100, 0];
    check!(ppoll(&mut fds, 1, &mut timeout, NULL, 8), (fds, (50..100).contains(&timeout[0])));
    check!(poll(&mut fds, 1, -77), fds);
    check!(ppoll(&mut fds, 1, read_only(), NULL, 8), fds);

    let mut many = [watch(reader, POLLIN); 500];
    check!(poll(&mut many, 500, 0), many[499]);
    check!(poll(&mut many, i32::MAX, 0));
    check!(poll(&mut many, -1_i64, 0));
    check!(poll(NULL, 1, 0));
    check!(poll(WILD, 1, 0));
    check!(poll(protected(), 1, 0));
    check!(poll(read_only(), 1, 0));
    check!(ppoll(WILD, 1, &mut [0_i64; 2], NULL, 8));
    check!(ppoll(&mut fds, 1, WILD, NULL, 8));
    check!(ppoll(&mut fds, 1, &mut [0, 1_000_000_000_i64], NULL, 8));
    check!(ppoll(&mut fds, 1, &mut [-1_i64, 0], NULL, 8));
}

pub(crate) fn select() {
    let ([reader, writer], [idle, _]) = (ready_pipe(), pipe());
    let (mut input, mut output, mut other) = (set([reader, idle]), set([writer]), set([reader]));
    check!(select(7, &mut input, &mut output, &mut other, NULL), (&input, &output, &other));
    let (mut input, mut output, mut other) = (set([reader, idle]), set([writer]), set([reader]));
    check!(pselect6(7, &mut input, &mut output, &mut other, NULL, NULL), (&input, &output, &other));

    // A descriptor counts once for each set in which it is ready.
    let fd = file(c"file", b"");
    let (mut input, mut output) = (set([fd]), set([fd]));
    check!(select(fd + 1, &mut input, &mut output, NULL, NULL), (&input, &output));

    // Beyond the count, the rest of a word is cleared and later words are left alone.
    let mut input = set([reader, 20, 64]);
    check!(select(reader + 1, &mut input, NULL, NULL, NULL), input);

    let (mut input, mut timeout, start) = (set([idle]), [0, 5000_i64], now(CLOCK_MONOTONIC));
    check!(select(7, &mut input, NULL, NULL, &mut timeout), (&input, timeout, waited(5, start)));
    let (mut input, mut timeout) = (set([idle]), MILLISECOND);
    check!(pselect6(7, &mut input, NULL, NULL, &mut timeout, NULL), (&input, timeout));
    // Microseconds may exceed a second here, and what is left comes back in the same unit.
    let mut timeout: Time = [0, 100_000_000];
    check!(
        select(7, &mut set([reader]), NULL, NULL, &mut timeout),
        ((50..=100).contains(&timeout[0]), timeout[1] < 1_000_000)
    );
    check!(select(0, NULL, NULL, NULL, &mut [0, 1_i64]));
    check!(select(0, WILD, NULL, NULL, &mut [0_i64; 2]));
    check!(select(7, &mut set([reader]), NULL, NULL, read_only()));

    // An end of file is readable, and a broken pipe is writable.
    let ([ended, last_writer], [last_reader, broken]) = (pipe(), pipe());
    close_all([last_writer, last_reader]);
    let (mut input, mut output, mut other) = (set([ended]), set([broken]), set([ended, broken]));
    check!(select(20, &mut input, &mut output, &mut other, NULL), (&input, &output, &other));
    let (mut other, mut timeout, start) = (set([ended]), [0, 5000_i64], now(CLOCK_MONOTONIC));
    check!(select(20, NULL, NULL, &mut other, &mut timeout), (&other, waited(5, start)));

    let mut input = set([reader, 30]);
    check!(select(31, &mut input, NULL, NULL, NULL));
    fact!(input);
    check!(pselect6(31, NULL, NULL, &mut set([30]), &mut [0_i64; 2], NULL));
    check!(select(-1, NULL, NULL, NULL, &mut [0_i64; 2]));
    check!(pselect6(-1, NULL, NULL, NULL, &mut [0_i64; 2], NULL));
    check!(select(7, WILD, NULL, NULL, &mut [0_i64; 2]));
    check!(select(7, NULL, protected(), NULL, &mut [0_i64; 2]));
    check!(select(7, NULL, NULL, read_only(), &mut [0_i64; 2]));
    check!(select(7, at_edge(&[0; 8]), NULL, NULL, &mut [0_i64; 2]));
    check!(select(0, NULL, NULL, NULL, WILD));
    check!(select(0, NULL, NULL, NULL, &mut [0, -1_i64]));
    check!(select(0, NULL, NULL, NULL, &mut [-1_i64, 0]));
    check!(pselect6(7, WILD, NULL, NULL, &mut [0_i64; 2], NULL));
    check!(pselect6(0, NULL, NULL, NULL, &mut [0, 1_000_000_000_i64], NULL));
}

pub(crate) fn high_descriptors() {
    let ([reader, writer], [idle, _]) = (ready_pipe(), pipe());
    for (fd, number) in [(reader, 63), (idle, 64), (writer, 500), (reader, 1000)] {
        must(sys!(dup2(fd, number)));
    }
    let (mut input, mut output) = (set([63, 64, 1000]), set([500]));
    check!(select(1001, &mut input, &mut output, NULL, NULL), (&input, &output));
    check!(pselect6(1024, &mut input, &mut output, NULL, NULL, NULL), (&input, &output));
    check!(select(1000, &mut input, NULL, NULL, NULL), input);
    check!(select(1001, &mut set([63, 999]), NULL, NULL, NULL));
    let mut fds = [watch(1000, POLLIN), watch(64, POLLIN), watch(500, POLLOUT)];
    check!(poll(&mut fds, 3, -1), fds);
}

pub(crate) fn epoll() {
    const EPOLLONESHOT: i32 = 1 << 30;
    const EPOLLET: i32 = 1 << 31;

    check!(epoll_create(1), |fd| (fd, flags_of(fd)));
    check!(epoll_create(0));
    check!(epoll_create(-1));
    // This is a size, even if it looks like a flag.
    check!(epoll_create(O_CLOEXEC), |fd| flags_of(fd));
    check!(epoll_create1(O_CLOEXEC), |fd| flags_of(fd));
    check!(epoll_create1(O_NONBLOCK));
    let epoll = check!(epoll_create1(0));

    let [reader, writer] = ready_pipe();
    let on = |events, data| EpollEvent { events, data };
    let mut events = [EpollEvent::default(); 3];
    let start = now(CLOCK_MONOTONIC);
    check!(epoll_wait(epoll, &mut events, 3, 5), waited(5, start));
    check!(epoll_ctl(epoll, EPOLL_CTL_ADD, reader, &on(POLLIN, 0x1122_3344_5566_7788)));
    check!(epoll_ctl(epoll, EPOLL_CTL_ADD, writer, &on(POLLOUT | EPOLLET, 2)));
    check!(epoll_wait(epoll, &mut events, 3, -1), events);
    check!(epoll_pwait(epoll, &mut events, 3, -1, NULL, 8), events);
    check!(epoll_ctl(epoll, EPOLL_CTL_MOD, reader, &on(POLLIN | EPOLLONESHOT, 3)));
    check!(epoll_wait(epoll, &mut events, 1, 0), events);
    check!(epoll_wait(epoll, &mut events, 1, 0));

    // An entry is for a descriptor and its open file together.
    let copy = must(sys!(dup(reader)));
    check!(epoll_ctl(epoll, EPOLL_CTL_ADD, reader, &on(POLLIN, 0)));
    check!(epoll_ctl(epoll, EPOLL_CTL_MOD, copy, &on(POLLIN, 0)));
    check!(epoll_ctl(epoll, EPOLL_CTL_ADD, copy, &on(POLLIN, 4)));
    check!(epoll_ctl(epoll, EPOLL_CTL_DEL, reader, NULL));
    check!(epoll_ctl(epoll, EPOLL_CTL_DEL, reader, NULL));
    check!(epoll_ctl(epoll, EPOLL_CTL_DEL, writer, protected()));
    check!(epoll_wait(epoll, &mut events, 3, 0), events[0]);

    check!(epoll_wait(epoll, at_edge(&[0; 12]), 1, 0));
    check!(epoll_wait(epoll, read_only(), 1, 0));
    check!(epoll_wait(epoll, WILD, 1, 0));
    check!(epoll_wait(epoll, NULL, 1, 0));
    check!(epoll_wait(epoll, &mut events, 0, 0));
    check!(epoll_wait(epoll, &mut events, -1, 0));
    check!(epoll_wait(reader, &mut events, 1, 0));
    check!(epoll_wait(CLOSED, &mut events, 1, 0));
    check!(epoll_pwait(CLOSED, &mut events, 1, 0, NULL, 8));
    check!(epoll_pwait(epoll, WILD, 1, 0, NULL, 8));
    close_all([reader, copy]);
    check!(epoll_wait(epoll, &mut events, 3, 0));

    check!(epoll_ctl(epoll, EPOLL_CTL_ADD, epoll, &on(POLLIN, 0)));
    check!(epoll_ctl(epoll, EPOLL_CTL_ADD, file(c"file", b""), &on(POLLIN, 0)));
    check!(epoll_ctl(epoll, EPOLL_CTL_ADD, CLOSED, &on(POLLIN, 0)));
    check!(epoll_ctl(CLOSED, EPOLL_CTL_ADD, writer, &on(POLLIN, 0)));
    check!(epoll_ctl(epoll, 77, writer, &on(POLLIN, 0)));
    check!(epoll_ctl(epoll, EPOLL_CTL_ADD, writer, NULL));
    check!(epoll_ctl(epoll, EPOLL_CTL_ADD, writer, WILD));
}

/// The signal masks that three of the calls apply while they wait.
pub(crate) fn masks() {
    let (epoll, mut event) = (must(sys!(epoll_create1(0))), EpollEvent::default());
    let reference = |mask: usize, size: u64| [mask as u64, size];
    // A mask that fails to keep this signal blocked ends the scenario.
    must(sys!(rt_sigprocmask(SIG_BLOCK, &bit(SIGUSR1), NULL, 8)));
    must(sys!(kill(sys!(getpid()), SIGUSR1)));
    let all = u64::MAX;

    check!(ppoll(NULL, 0, &mut [0, 1_i64], &all, 8), signal_mask());
    check!(ppoll(NULL, 0, &mut [0_i64; 2], &all, 4));
    check!(ppoll(NULL, 0, &mut [0_i64; 2], &all, 128));
    check!(ppoll(NULL, 0, &mut [0_i64; 2], NULL, 77));
    check!(ppoll(NULL, 0, &mut [0_i64; 2], WILD, 8));
    check!(ppoll(NULL, 0, &mut [0_i64; 2], protected(), 8));

    let mut timeout = NO_TIME;
    let zero = &raw mut timeout;
    check!(pselect6(0, NULL, NULL, NULL, zero, &reference(pointer(&all), 8)), signal_mask());
    check!(pselect6(0, NULL, NULL, NULL, zero, &reference(pointer(&all), 4)));
    check!(pselect6(0, NULL, NULL, NULL, zero, &reference(0, 77)));
    check!(pselect6(0, NULL, NULL, NULL, zero, &reference(WILD, 8)));
    check!(pselect6(0, NULL, NULL, NULL, zero, WILD));

    check!(epoll_pwait(epoll, &mut event, 1, 1, &all, 8), signal_mask());
    check!(epoll_pwait(epoll, &mut event, 1, 0, &all, 4));
    check!(epoll_pwait(epoll, &mut event, 1, 0, NULL, 77));
    check!(epoll_pwait(epoll, &mut event, 1, 0, WILD, 8));
}
