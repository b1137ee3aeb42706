//! Signals that are blocked, ignored or fatal. Each goes to the sender itself.

use core::fmt;

use crate::fixtures::*;
use crate::linux::*;

pub(crate) const SA_SIGINFO: u64 = 4;
pub(crate) const SA_RESTART: u64 = 0x1000_0000;
pub(crate) const REAL_TIME: i32 = 40;
const LAST_SIGNAL: i32 = 64;

#[repr(C, packed)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Action {
    pub(crate) handler: isize,
    pub(crate) flags: u64,
    pub(crate) restorer: usize,
    pub(crate) mask: u64,
}

impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { handler, flags, mask, .. } = *self;
        match handler {
            SIG_DFL => f.write_str("{SIG_DFL")?,
            SIG_IGN => f.write_str("{SIG_IGN")?,
            _ => write!(f, "{{handler {handler}")?,
        }
        write!(f, ", flags {flags:#x}, mask {mask:#x}}}")
    }
}

fn action(handler: isize) -> Action {
    Action { handler, ..Action::default() }
}

pub(crate) fn action_of(signal: i32) -> Action {
    let mut action = Action::default();
    must(sys!(rt_sigaction(signal, NULL, &mut action, 8)));
    action
}

#[track_caller]
pub(crate) fn set_action(signal: i32, handler: isize) {
    must(sys!(rt_sigaction(signal, &action(handler), NULL, 8)));
}

#[track_caller]
pub(crate) fn block(signals: u64) {
    must(sys!(rt_sigprocmask(SIG_BLOCK, &signals, NULL, 8)));
}

pub(crate) fn pending_set() -> u64 {
    let mut set = 0;
    must(sys!(rt_sigpending(&mut set, 8)));
    set
}

/// Checked, because `kill` takes other numbers to mean many processes.
pub(crate) fn own_process() -> i64 {
    let id = sys!(getpid());
    assert!(id > 0);
    id
}

pub(crate) fn own_thread() -> i64 {
    must(sys!(gettid()))
}

pub(crate) fn actions() {
    fact!((1..=LAST_SIGNAL).all(|signal| { action_of(signal).handler } == SIG_DFL));
    let mut old = action(77);
    let ignore = Action { flags: SA_RESTART, mask: bit(SIGINT) | 1 << 63, ..action(SIG_IGN) };
    check!(rt_sigaction(SIGUSR1, &ignore, &mut old, 8), (old, action_of(SIGUSR1)));
    // The handler is never called. SIGKILL and SIGSTOP drop out of its mask.
    let handle = Action { flags: SA_SIGINFO, mask: u64::MAX, ..action(2) };
    check!(rt_sigaction(SIGUSR1, &handle, &mut old, 8), (old, action_of(SIGUSR1)));
    let mut both = action(SIG_DFL);
    check!(rt_sigaction(SIGUSR1, &raw const both, &raw mut both, 8), (both, action_of(SIGUSR1)));
    // The host has its own uses for some of these.
    for signal in [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPIPE, 32, 33, 34, 35, 63, LAST_SIGNAL] {
        check!(rt_sigaction(signal, &ignore, &mut old, 8), (signal, old, action_of(signal)));
    }

    check!(rt_sigaction(SIGUSR2, NULL, NULL, 8));
    check!(rt_sigaction(SIGKILL, NULL, &mut old, 8), old);
    check!(rt_sigaction(SIGKILL, &ignore, NULL, 8));
    check!(rt_sigaction(SIGSTOP, &action(SIG_DFL), NULL, 8));
    check!(rt_sigaction(0, NULL, &mut old, 8));
    check!(rt_sigaction(-1, NULL, &mut old, 8));
    check!(rt_sigaction(65, NULL, NULL, 8));
    check!(rt_sigaction(SIGUSR2, &ignore, NULL, 4));
    check!(rt_sigaction(SIGUSR2, &ignore, NULL, 128));
    check!(rt_sigaction(SIGUSR2, WILD, NULL, 8));
    check!(rt_sigaction(SIGUSR2, protected(), NULL, 8));
    check!(rt_sigaction(SIGUSR2, protected(), NULL, 4));
    check!(rt_sigaction(SIGUSR2, NULL, WILD, 8));
    fact!(action_of(SIGUSR2));
    // The action changes although the old one cannot be reported.
    check!(rt_sigaction(SIGUSR2, &ignore, read_only(), 8));
    fact!(action_of(SIGUSR2));
}

pub(crate) fn masks() {
    let mut old = u64::MAX;
    check!(rt_sigprocmask(SIG_BLOCK, &bit(SIGINT), &mut old, 8), (old, signal_mask()));
    check!(rt_sigprocmask(SIG_BLOCK, &bit(LAST_SIGNAL), &mut old, 8), (old, signal_mask()));
    check!(rt_sigprocmask(SIG_UNBLOCK, &(bit(SIGINT) | bit(SIGHUP)), NULL, 8), signal_mask());
    check!(rt_sigprocmask(SIG_SETMASK, &u64::MAX, NULL, 8), !signal_mask());
    let mut both = bit(SIGTERM);
    check!(rt_sigprocmask(SIG_SETMASK, &raw const both, &raw mut both, 8), (!both, signal_mask()));

    check!(rt_sigprocmask(SIG_SETMASK, NULL, NULL, 8), signal_mask());
    check!(rt_sigprocmask(77, NULL, &mut old, 8), old);
    check!(rt_sigprocmask(77, &0_u64, NULL, 8));
    check!(rt_sigprocmask(SIG_SETMASK, &0_u64, NULL, 4));
    check!(rt_sigprocmask(SIG_SETMASK, NULL, NULL, 128));
    check!(rt_sigprocmask(SIG_SETMASK, WILD, NULL, 8));
    check!(rt_sigprocmask(SIG_SETMASK, at_edge(&[0; 4]), NULL, 8));
    check!(rt_sigprocmask(SIG_SETMASK, NULL, WILD, 8));
    fact!(signal_mask());
    check!(rt_sigprocmask(SIG_SETMASK, &bit(SIGHUP), read_only(), 8));
    fact!(signal_mask());
}

pub(crate) fn pending() {
    let mut set = u64::MAX;
    check!(rt_sigpending(&mut set, 8), set);
    block(u64::MAX);
    check!(kill(own_process(), SIGUSR1), pending_set());
    check!(kill(own_process(), SIGUSR1), pending_set());
    check!(tkill(own_thread(), REAL_TIME), pending_set());
    // A blocked signal waits even if it is ignored, since that may yet change.
    set_action(SIGUSR2, SIG_IGN);
    check!(kill(own_process(), SIGUSR2), pending_set());
    check!(kill(own_process(), SIGCHLD), pending_set());
    check!(rt_sigprocmask(SIG_UNBLOCK, &bit(SIGUSR2), NULL, 8));
    block(bit(SIGUSR2));
    fact!(pending_set());

    // Unlike the other calls, this one takes a smaller set.
    set = u64::MAX;
    check!(rt_sigpending(&mut set, 4), set);
    check!(rt_sigpending(&mut set, 9));
    check!(rt_sigpending(NULL, 8));
    check!(rt_sigpending(WILD, 8));
    check!(rt_sigpending(read_only(), 8));

    // Ignoring a signal discards it, and so does a default that is to ignore.
    check!(rt_sigaction(SIGUSR1, &action(SIG_IGN), NULL, 8), pending_set());
    check!(rt_sigaction(SIGCHLD, &action(SIG_DFL), NULL, 8), pending_set());
    check!(rt_sigaction(REAL_TIME, &action(SIG_DFL), NULL, 8), pending_set());
    check!(rt_sigaction(REAL_TIME, &action(SIG_IGN), NULL, 8), pending_set());
    check!(rt_sigprocmask(SIG_SETMASK, &0_u64, NULL, 8), pending_set());
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Stack {
    pub(crate) base: usize,
    pub(crate) flags: i32,
    pub(crate) size: usize,
}

pub(crate) fn alternate_stack() {
    const SS_DISABLE: i32 = 2;
    const SS_AUTODISARM: i32 = 1 << 31;

    let base = pointer(pages(16, READ_WRITE));
    let stack = Stack { base, flags: 0, size: 1 << 16 };
    let fields = |stack: Stack| (stack.base == base, stack.base == 0, stack.flags, stack.size);
    let mut old = Stack { base: 7, flags: 7, size: 7 };
    check!(sigaltstack(&stack, &mut old), fields(old));
    check!(sigaltstack(NULL, &mut old), fields(old));
    check!(sigaltstack(NULL, NULL));
    check!(sigaltstack(&Stack { size: 2047, ..stack }, NULL));
    check!(sigaltstack(&Stack { flags: 0x70, ..stack }, NULL));
    check!(sigaltstack(WILD, NULL));
    check!(sigaltstack(protected(), NULL));
    check!(sigaltstack(NULL, WILD));
    check!(sigaltstack(NULL, read_only()));
    check!(sigaltstack(&Stack { flags: SS_AUTODISARM, ..stack }, &mut old), fields(old));
    check!(sigaltstack(&Stack { flags: SS_DISABLE, size: 1, ..stack }, &mut old), fields(old));
    check!(sigaltstack(NULL, &mut old), fields(old));
}

pub(crate) fn sending() {
    check!(kill(own_process(), 0));
    check!(tkill(own_thread(), 0));
    for harmless in [SIGCHLD, SIGCONT, SIGURG, SIGWINCH] {
        check!(kill(own_process(), harmless), (harmless, pending_set()));
    }
    for ignored in [SIGTERM, SIGSEGV, 34, LAST_SIGNAL] {
        set_action(ignored, SIG_IGN);
        check!(kill(own_process(), ignored), (ignored, pending_set()));
        check!(tkill(own_thread(), ignored), (ignored, pending_set()));
    }
    check!(kill(own_process(), 65));
    check!(kill(own_process(), -1));
    check!(tkill(own_thread(), 65));
}

pub(crate) fn signalfd() {
    let (mask, mut info) = (bit(SIGUSR1), [0_u8; 128]);
    block(mask);
    // Closed again, so that nothing watches the signal that is sent below.
    close_all([check!(signalfd(-1, &mask, 8), |fd| (fd, flags_of(fd)))]);
    let fd = check!(signalfd4(-1, &mask, 8, O_CLOEXEC | O_NONBLOCK), |fd| (fd, flags_of(fd)));
    check!(read(fd, &mut info, 128));
    check!(read(fd, &mut info, 127));
    check!(write(fd, &info, 8));
    check!(poll(&mut [int(fd), POLLIN], 1, 0));

    // Giving a descriptor changes its mask, but not its flags.
    check!(signalfd4(fd, &bit(SIGUSR2), 8, 0), flags_of(fd));
    check!(kill(own_process(), SIGUSR1), pending_set());
    check!(read(fd, &mut info, 128));
    let copy = must(sys!(dup(fd)));
    check!(signalfd(copy, &bit(SIGHUP), 8));

    check!(signalfd(-1, &mask, 4));
    check!(signalfd(0, &mask, 8));
    check!(signalfd(CLOSED, &mask, 8));
    check!(signalfd4(-2, &mask, 8, 0));
    check!(signalfd4(-1, &mask, 8, BAD_FLAG));
    check!(signalfd4(-1, NULL, 8, 0));
    check!(signalfd4(-1, WILD, 8, 0));
    fact!(lowest_free());
}

fn broken_pipe() -> i64 {
    let [reader, writer] = pipe();
    must(sys!(close(reader)));
    writer
}

fn broken_socket() -> i64 {
    let [ours, theirs] = socket_pair(SOCK_STREAM);
    must(sys!(close(theirs)));
    ours
}

pub(crate) fn broken_pipes() {
    let (pipe, socket, iov) = (broken_pipe(), broken_socket(), [iovec(b"x", 1)]);
    let message = Msghdr { iov: pointer(&iov), iov_len: 1, ..Msghdr::default() };
    check!(write(pipe, b"x", 0));
    check!(sendto(socket, b"x", 1, MSG_NOSIGNAL, NULL, 0));
    check!(sendmsg(socket, &message, MSG_NOSIGNAL));

    set_action(SIGPIPE, SIG_IGN);
    check!(write(pipe, b"x", 1));
    check!(write(socket, b"x", 1));

    let take_pending = || {
        let set = pending_set();
        set_action(SIGPIPE, SIG_IGN);
        set_action(SIGPIPE, SIG_DFL);
        set
    };
    block(bit(SIGPIPE));
    fact!(take_pending());
    check!(write(pipe, b"x", 1));
    fact!(take_pending());
    check!(writev(pipe, &iov, 1));
    fact!(take_pending());
    check!(sendto(socket, b"x", 1, 0, NULL, 0));
    fact!(take_pending());
    check!(sendmsg(socket, &message, 0));
    fact!(take_pending());
}

pub(crate) fn death_by_kill() {
    last!(kill(own_process(), SIGTERM));
}

pub(crate) fn death_by_sigkill() {
    block(u64::MAX);
    last!(kill(own_process(), SIGKILL));
}

pub(crate) fn death_by_tkill() {
    last!(tkill(own_thread(), REAL_TIME));
}

/// Of two pending signals, the lower comes first.
pub(crate) fn death_on_unblocking() {
    block(u64::MAX);
    check!(kill(own_process(), SIGTERM));
    check!(kill(own_process(), SIGUSR1));
    last!(rt_sigprocmask(SIG_SETMASK, &0_u64, NULL, 8));
}

pub(crate) fn death_by_sigpipe() {
    last!(write(broken_pipe(), b"x", 1));
}

pub(crate) fn death_by_socket() {
    last!(sendto(broken_socket(), b"x", 1, 0, NULL, 0));
}

pub(crate) fn death_in_ppoll() {
    block(bit(SIGHUP));
    check!(kill(own_process(), SIGHUP));
    last!(ppoll(NULL, 0, &mut [1_i64, 0], &0_u64, 8));
}
