//! Descriptor numbers and flags, pipes and event counters.

use crate::fixtures::*;
use crate::linux::*;

pub(crate) fn numbering() {
    fact!([0, 1, 2].map(|fd| flags_of(fd).0));
    check!(open(c"file", O_RDWR | O_CREAT, 0o600));
    check!(dup(3));
    check!(eventfd(0));
    check!(socket(AF_UNIX, SOCK_STREAM, 0));
    check!(epoll_create(1));
    check!(close(4));
    check!(close(6));
    check!(close(6));
    let mut fds = [0; 2];
    check!(pipe(&mut fds), fds);
    check!(close(5));
    check!(socketpair(AF_UNIX, SOCK_STREAM, 0, &mut fds), fds);
    check!(close(0));
    check!(timerfd_create(CLOCK_MONOTONIC, 0));
    check!(close(CLOSED));
    check!(close(-1));
    check!(close(AT_FDCWD));
    check!(close(i32::MAX));

    // A call that fails uses up no number.
    check!(pipe(WILD));
    check!(pipe(read_only()));
    check!(socketpair(AF_UNIX, SOCK_STREAM, 0, protected()));
    check!(open(c"missing", O_RDONLY, 0));
    fact!(lowest_free());

    fact!((0..300).map(|_| sys!(dup(3))).eq(9..309));
    close_all([200, 64, 63]);
    fact!([sys!(dup(3)), sys!(dup(3)), sys!(dup(3)), sys!(dup(3))]);
}

pub(crate) fn duplicating() {
    let (fd, other) = (file(c"file", b"first"), file(c"other", b"second"));
    let copy = check!(dup(fd));
    check!(lseek(fd, 2, SEEK_SET), position(copy));
    check!(close(fd), contents(copy));
    check!(dup(CLOSED));
    check!(dup(-1));

    check!(dup2(copy, 50), (contents(50), lowest_free()));
    check!(dup2(other, 50), contents(50));
    check!(dup2(50, 50), contents(50));
    check!(dup2(CLOSED, CLOSED));
    check!(dup2(CLOSED, 50));
    check!(dup2(copy, -1));
    check!(dup2(copy, i32::MAX));
    check!(dup2(-1, -1));
    fact!(contents(50));

    check!(dup3(copy, 50, 0), contents(50));
    check!(dup3(copy, 700, 0), contents(700));
    check!(dup3(50, 50, 0));
    check!(dup3(CLOSED, CLOSED, 0));
    check!(dup3(copy, 51, O_NONBLOCK));
    check!(dup3(CLOSED, 51, BAD_FLAG));
    check!(dup3(CLOSED, 51, 0));
    check!(dup3(copy, -1, 0));

    check!(fcntl(copy, F_DUPFD, 0));
    check!(fcntl(copy, F_DUPFD, 50));
    check!(fcntl(copy, F_DUPFD, 50));
    check!(fcntl(copy, F_DUPFD, 700));
    check!(fcntl(copy, F_DUPFD, -1));
    check!(fcntl(copy, F_DUPFD, i32::MAX));
    check!(fcntl(CLOSED, F_DUPFD, -1));

    // Replacing a descriptor closes what it stood for, once the last copy goes.
    let [reader, writer] = pipe();
    must(sys!(dup2(writer, 60)));
    check!(dup2(other, writer), drain(reader));
    check!(dup2(other, 60), drain(reader));
}

pub(crate) fn close_on_exec() {
    let fd = file(c"file", b"");
    check!(fcntl(fd, F_GETFD, 0));
    check!(fcntl(fd, F_SETFD, FD_CLOEXEC), flags_of(fd));
    check!(fcntl(fd, F_GETFD, 0));
    check!(dup(fd), |copy| flags_of(copy));
    check!(fcntl(fd, F_DUPFD, 0), |copy| flags_of(copy));
    check!(fcntl(fd, F_DUPFD_CLOEXEC, 20), flags_of(20));
    check!(fcntl(fd, F_DUPFD_CLOEXEC, -1));
    check!(dup2(fd, fd), flags_of(fd));
    check!(dup2(fd, 20), flags_of(20));
    check!(dup3(20, 21, O_CLOEXEC), (flags_of(20), flags_of(21)));
    check!(fcntl(fd, F_SETFD, 2), flags_of(fd));
    check!(fcntl(fd, F_SETFD, -1), flags_of(fd));
    check!(fcntl(CLOSED, F_GETFD, 0));
    check!(fcntl(CLOSED, F_SETFD, 0));

    // The flag does not outlive the descriptor.
    must(sys!(close(fd)));
    check!(open(c"file", O_RDONLY, 0), flags_of(fd));
}

pub(crate) fn status_flags() {
    let (unowned, mut owner) = (file(c"unowned", b""), [-1; 3]);
    check!(fcntl(unowned, F_GETOWN, 0));
    check!(fcntl(unowned, F_GETOWN_EX, &mut owner), owner);
    check!(fcntl(unowned, F_GETSIG, 0));
    check!(fcntl(unowned, F_GETLEASE, 0));
    let copy = must(sys!(dup(unowned)));
    check!(fcntl(unowned, F_DUPFD_QUERY, copy));
    check!(fcntl(unowned, F_DUPFD_QUERY, 0));
    check!(fcntl(unowned, F_CREATED_QUERY, 0));
    close_all([unowned, copy]);

    const F_SEAL_WRITE: i32 = 8;

    let fd = file(c"file", b"");
    let copy = must(sys!(dup(fd)));
    check!(fcntl(fd, F_GETFL, 0));
    check!(fcntl(fd, F_SETFL, O_APPEND | O_NONBLOCK), flags_of(copy));
    check!(fcntl(fd, F_SETFL, O_WRONLY | O_CLOEXEC | O_TRUNC | O_SYNC), flags_of(fd));
    check!(fcntl(fd, F_SETFL, O_DIRECT), flags_of(fd));
    check!(fcntl(fd, F_SETFL, BAD_FLAG), flags_of(fd));
    check!(fcntl(CLOSED, F_GETFL, 0));
    check!(fcntl(CLOSED, F_SETFL, 0));

    let path = reopen(c"file", O_PATH);
    check!(fcntl(path, F_SETFD, FD_CLOEXEC), flags_of(path));
    check!(fcntl(path, F_SETFL, O_APPEND));

    // Only `memfd_create` makes a file that takes seals.
    check!(fcntl(fd, F_GET_SEALS, 0));
    check!(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE));
    check!(fcntl(reopen(c"file", O_RDONLY), F_ADD_SEALS, F_SEAL_WRITE));

    check!(fcntl(fd, 9999, 0));
    check!(fcntl(fd, -1, WILD));
    check!(fcntl(CLOSED, 9999, 0));
}

pub(crate) fn pipes() {
    let mut fds = [0; 2];
    check!(pipe(&mut fds), (fds, fds.map(flags_of)));
    check!(pipe2(&mut fds, 0), (fds, fds.map(flags_of)));
    check!(pipe2(&mut fds, O_CLOEXEC | O_NONBLOCK), (fds, fds.map(flags_of)));
    check!(pipe2(&mut fds, O_DIRECT), (fds, fds.map(flags_of)));
    check!(pipe2(&mut fds, BAD_FLAG));
    check!(pipe2(NULL, 0));
    check!(pipe2(WILD, 0));
    check!(pipe2(at_edge(&[0; 4]), 0));
    check!(pipe2(protected(), BAD_FLAG));
    check!(pipe(NULL));
    fact!((fds, lowest_free()));

    let [reader, writer] = pipe();
    let mut buf = [0; 8];
    check!(read(reader, &mut buf, 8));
    check!(read(reader, &mut buf, 0));
    check!(write(reader, b"x", 1));
    check!(write(writer, b"hello", 5));
    check!(read(reader, protected(), 8));
    check!(read(reader, &mut buf, 8), Text(buf));

    check!(fcntl(reader, F_GETPIPE_SZ, 0));
    check!(fcntl(writer, F_SETPIPE_SZ, 5000));
    check!(fcntl(reader, F_GETPIPE_SZ, 0));
    check!(write(writer, pages(3, PROT_READ), 3 * PAGE));
    check!(write(writer, b"x", 1));
    check!(fcntl(writer, F_SETPIPE_SZ, PAGE));
    check!(fcntl(file(c"file", b""), F_GETPIPE_SZ, 0));
    check!(close(writer));
    check!(read(reader, pages(3, READ_WRITE), 3 * PAGE));
    check!(read(reader, &mut buf, 8));
}

pub(crate) fn events() {
    const EFD_SEMAPHORE: i32 = 1;

    let mut count = 0_u64;
    let fd = check!(eventfd(u32::MAX));
    fact!(flags_of(fd));
    check!(write(fd, &2_u64, 8));
    check!(read(fd, &mut count, 8), count);
    check!(write(fd, &u64::MAX, 8));
    check!(read(fd, &mut count, 4));

    let fd = check!(eventfd2(1, O_CLOEXEC | O_NONBLOCK | EFD_SEMAPHORE));
    fact!(flags_of(fd));
    check!(read(fd, &mut count, 8), count);
    check!(read(fd, &mut count, 8));
    check!(eventfd2(0, BAD_FLAG));
}

pub(crate) fn limit() {
    let mut limits = [0_i64; 2];
    must(sys!(getrlimit(RLIMIT_NOFILE, &mut limits)));
    let [limit, _] = limits;
    check!(dup2(1, limit));
    check!(fcntl(1, F_DUPFD, limit));

    // Some containers allow a billion descriptors, and Linux would make room for them all.
    if limit <= 1 << 20 {
        check!(dup2(1, limit - 1));
        check!(fcntl(1, F_DUPFD, limit - 1));
        check!(close(limit - 1));
    }
}
