//! The signals that Linux sends for a descriptor, and those that are sent through one.

use super::*;
use crate::ipc::queue_name;

/// Takes a signal that is blocked.
fn take(signal: i32) -> Info {
    let mut info = Info::default();
    must(sys!(rt_sigtimedwait(&bit(signal), &mut info, &[10_i64, 0], 8)));
    info
}

pub(crate) fn signals_for_input() {
    const F_OWNER_TID: i32 = 0;
    const DN_CREATE: i32 = 4;

    let ([reader, writer], process, mut owner) = (socket_pair(SOCK_STREAM), own_process(), [-1; 2]);
    block(bit(SIGIO) | bit(SIGUSR1));
    check!(ioctl(reader, FIOASYNC, &1), flags_of(reader));
    check!(fcntl(reader, F_SETOWN, process), sys!(fcntl(reader, F_GETOWN, 0)) == process);
    check!(write(writer, b"a", 1), (take(SIGIO), drain(reader)));
    check!(fcntl(reader, F_SETSIG, SIGUSR1), sys!(fcntl(reader, F_GETSIG, 0)));
    check!(fcntl(reader, F_SETSIG, 77));
    check!(fcntl(reader, F_SETOWN_EX, &[F_OWNER_TID, int(own_thread())]));
    check!(fcntl(reader, F_GETOWN_EX, &mut owner), (owner[0], owner[1] == int(own_thread())));
    check!(write(writer, b"b", 1), take(SIGUSR1).0[..3] == [SIGUSR1, 0, 1]);
    check!(ioctl(reader, FIOSETOWN, &0), sys!(fcntl(reader, F_GETOWN, 0)));
    check!(ioctl(reader, SIOCSPGRP, &NO_PROCESS));

    let dir = directory(c"dir");
    check!(fcntl(dir, F_NOTIFY, DN_CREATE));
    check!(mkdir(c"dir/new", 0o755), pending_set());
    check!(fcntl(reader, F_NOTIFY, DN_CREATE));
}

pub(crate) fn leases() {
    const F_WRLCK: i32 = 1;
    const F_UNLCK: i32 = 2;

    let fd = file(c"file", b"");
    block(bit(SIGIO));
    check!(fcntl(fd, F_SETLEASE, F_WRLCK), sys!(fcntl(fd, F_GETLEASE, 0)));
    fact!(status_of(child(|| -sys!(open(c"file", O_RDONLY | O_NONBLOCK, 0))), 0));
    fact!(pending_set());
    check!(fcntl(fd, F_SETLEASE, F_UNLCK), sys!(fcntl(fd, F_GETLEASE, 0)));
    check!(fcntl(pipe()[0], F_SETLEASE, F_WRLCK));
}

#[repr(C, align(8))]
#[derive(Default)]
struct Sigevent {
    value: usize,
    signal: i32,
    notify: i32,
    rest: [i32; 12],
}

pub(crate) fn queue_notices() {
    const SIGEV_THREAD: i32 = 2;

    let name = queue_name();
    let queue =
        check!(mq_open(&name, O_RDWR | O_CREAT | O_EXCL, 0o600, &[0_i64, 2, 8, 0, 0, 0, 0, 0]));
    sys!(mq_unlink(&name));
    let event = Sigevent { value: 7, signal: SIGUSR1, ..Sigevent::default() };
    block(bit(SIGUSR1));
    check!(mq_notify(queue, &event));
    check!(mq_notify(queue, &event));
    check!(mq_notify(queue, WILD));
    check!(mq_notify(CLOSED, &event));
    check!(mq_timedsend(queue, b"a", 1, 0, NULL), take(SIGUSR1));

    // Linux sends the cookie to the socket when the request is taken back.
    let socket = must(sys!(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, 0)));
    let event = |value, socket| Sigevent { value, signal: socket, notify: SIGEV_THREAD, ..event };
    let cookie = pointer(b"a cookie of thirty-two bytes....");
    check!(mq_notify(queue, &event(WILD, int(socket))));
    check!(mq_notify(queue, &event(cookie, CLOSED)));
    check!(mq_notify(queue, &event(cookie, int(socket))));
    check!(mq_notify(queue, NULL), drain(socket));
}

pub(crate) fn pidfds() {
    const P_PIDFD: i32 = 3;

    let (id, mut info) = (child(forever), Info::default());
    let pidfd = check!(pidfd_open(id, 0), |fd| (fd, flags_of(fd).0));
    check!(pidfd_open(id, BAD_FLAG));
    check!(pidfd_open(0, 0));
    check!(pidfd_open(NO_PROCESS, 0));
    check!(waitid(P_PIDFD, pidfd, &mut info, WEXITED | WNOHANG, NULL), info);
    check!(waitid(P_PIDFD, CLOSED, &mut info, WEXITED, NULL));
    check!(pidfd_send_signal(pidfd, 0, NULL, 0));
    check!(pidfd_send_signal(pidfd, 0, NULL, BAD_FLAG));
    check!(pidfd_send_signal(pidfd, 0, WILD, 0));
    check!(pidfd_send_signal(pipe()[0], 0, NULL, 0));
    check!(pidfd_send_signal(pidfd, SIGTERM, NULL, 0));
    wait_for(pidfd, POLLIN);
    check!(waitid(P_PIDFD, pidfd, &mut info, WEXITED, NULL), info);
    check!(pidfd_send_signal(pidfd, 0, NULL, 0));

    let mut queued = Info::default();
    (queued.0[0], queued.0[2], queued.0[6]) = (SIGUSR1, -1, 7);
    let own = reopen(c"/proc/self", O_DIRECTORY);
    block(bit(SIGUSR1));
    check!(pidfd_send_signal(own, SIGUSR2, &queued, 0));
    check!(pidfd_send_signal(own, SIGUSR1, &queued, 0), take(SIGUSR1));
}
