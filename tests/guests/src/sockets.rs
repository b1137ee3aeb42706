//! Sockets. Every peer is a socket of the same scenario.

use crate::fixtures::*;
use crate::linux::*;

pub(crate) fn creating() {
    const IPPROTO_UDP: i32 = 17;

    check!(socket(AF_INET, SOCK_STREAM, 0), |fd| (fd, flags_of(fd), stat_of(fd)));
    check!(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, IPPROTO_UDP), |fd| flags_of(fd));
    check!(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0), |fd| flags_of(fd));
    check!(socket(AF_INET6, SOCK_STREAM, 0));
    check!(socket(AF_NETLINK, SOCK_RAW, 0));
    check!(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP));
    check!(socket(AF_INET, SOCK_STREAM | BAD_FLAG, 0));
    check!(socket(AF_INET, 15, 0));
    check!(socket(0, SOCK_STREAM, 0));
    check!(socket(777, SOCK_STREAM, 0));
    check!(socket(-1, SOCK_STREAM, 0));

    let mut fds = [0; 2];
    check!(socketpair(AF_UNIX, SOCK_STREAM, 0, &mut fds), (fds, fds.map(flags_of)));
    check!(
        socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, &mut fds),
        (fds, fds.map(flags_of))
    );
    check!(socketpair(AF_INET, SOCK_STREAM, 0, &mut fds));
    check!(socketpair(777, SOCK_STREAM, 0, &mut fds));
    check!(socketpair(AF_UNIX, SOCK_STREAM | BAD_FLAG, 0, &mut fds));
    check!(socketpair(AF_UNIX, SOCK_STREAM, 0, NULL));
    check!(socketpair(AF_UNIX, SOCK_STREAM, 0, WILD));
    check!(socketpair(AF_UNIX, SOCK_STREAM, 0, at_edge(&[0; 4])));
    fact!(lowest_free());
}

pub(crate) fn tcp() {
    let new_socket = || must(sys!(socket(AF_INET, SOCK_STREAM, 0)));
    let (mut address, mut peer, mut len) = (SockaddrIn::default(), SockaddrIn::default(), 16);
    let listener = must(sys!(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0)));
    must(check!(bind(listener, &LOOPBACK, 16)));
    must(check!(getsockname(listener, &mut address, &mut len), (address, len)));
    check!(bind(listener, &LOOPBACK, 16));
    check!(bind(new_socket(), &address, 16));
    check!(accept(listener, NULL, NULL));
    check!(connect(new_socket(), &address, 16));
    check!(listen(listener, 8));
    check!(listen(listener, -1));
    check!(accept(listener, NULL, NULL));
    check!(getpeername(listener, &mut peer, &mut len));

    check!(shutdown(new_socket(), SHUT_RDWR));
    let client = new_socket();
    check!(connect(client, &address, 16));
    check!(connect(client, &address, 16));
    check!(listen(client, 1));
    check!(getpeername(client, &mut peer, &mut len), (peer == address, len));
    wait_for(listener, POLLIN);
    let server = check!(accept(listener, &mut peer, &mut len), (peer, len));
    let mut local = SockaddrIn::default();
    check!(getsockname(client, &mut local, &mut len), (local == peer, flags_of(server)));

    let mut buf = [0; 8];
    check!(recvfrom(server, &mut buf, 8, MSG_DONTWAIT, NULL, NULL));
    check!(sendto(client, b"hello", 5, 0, NULL, 0));
    check!(recvfrom(server, &mut buf, 2, MSG_PEEK, NULL, NULL), Text(buf));
    check!(recvfrom(server, &mut buf, 5, MSG_WAITALL, &mut peer, &mut len), (Text(buf), len));
    check!(shutdown(client, 77));
    check!(shutdown(client, SHUT_WR));
    check!(recvfrom(server, &mut buf, 8, 0, NULL, NULL));
    check!(sendto(client, b"x", 1, MSG_NOSIGNAL, NULL, 0));

    let knock = || {
        must(sys!(connect(new_socket(), &address, 16)));
        wait_for(listener, POLLIN);
    };
    knock();
    check!(accept4(listener, NULL, NULL, BAD_FLAG));
    check!(accept4(listener, NULL, WILD, SOCK_CLOEXEC | SOCK_NONBLOCK), |fd| (fd, flags_of(fd)));
    knock();
    let (mut short, mut len) = ([b'.'; 4], 2);
    check!(accept4(listener, &mut short, &mut len, 0), (Text(short), len));
    knock();
    check!(accept4(listener, read_only(), &mut 16, 0));
    knock();
    check!(accept4(listener, &mut peer, protected(), 0));
    knock();
    check!(accept(listener, &mut peer, &mut -1));
    fact!(lowest_free());

    let eager = must(sys!(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0)));
    check!(connect(eager, &address, 16));

    for fd in [0, CLOSED] {
        check!(bind(fd, &LOOPBACK, 16));
        check!(connect(fd, &address, 16));
        check!(listen(fd, 1));
        check!(accept(fd, NULL, NULL));
        check!(accept4(fd, NULL, NULL, 0));
        check!(shutdown(fd, SHUT_RD));
        check!(getsockname(fd, &mut peer, &mut 16));
        check!(getpeername(fd, &mut peer, &mut 16));
        check!(sendto(fd, b"x", 1, 0, NULL, 0));
        check!(recvfrom(fd, &mut buf, 1, 0, NULL, NULL));
    }
}

pub(crate) fn udp() {
    let (sender, from) = bound_socket(SOCK_DGRAM);
    let (receiver, to) = bound_socket(SOCK_DGRAM);
    let (mut buf, mut peer, mut len) = ([b'.'; 8], SockaddrIn::default(), 100);
    check!(sendto(sender, b"lost", 4, 0, NULL, 0));
    check!(sendto(sender, b"first", 5, 0, &to, 16));
    check!(recvfrom(receiver, &mut buf, 8, 0, &mut peer, &mut len), (Text(buf), peer == from, len));
    check!(sendto(sender, b"SECOND", 6, 0, &to, 16));
    check!(recvfrom(receiver, &mut buf, 2, MSG_TRUNC, NULL, NULL), Text(buf));
    check!(sendto(sender, NULL, 0, 0, &to, 16));
    check!(recvfrom(receiver, &mut buf, 8, 0, NULL, WILD), Text(buf));

    check!(connect(sender, &to, 16));
    check!(sendto(sender, b"third", 5, 0, NULL, 77));
    check!(recvfrom(receiver, read_only(), 8, MSG_PEEK, NULL, NULL));
    must(sys!(write(sender, b"fourth", 6)));
    check!(recvfrom(receiver, WILD, 8, MSG_PEEK, NULL, NULL));
    check!(recvfrom(receiver, &mut buf, 8, MSG_PEEK, read_only(), &mut 16));
    check!(recvfrom(receiver, &mut buf, 8, MSG_PEEK, &mut peer, NULL));
    check!(recvfrom(receiver, &mut buf, 8, MSG_PEEK, &mut peer, &mut -1));

    check!(sendto(sender, WILD, 4, 0, &to, 16));
    check!(sendto(sender, protected(), 4, 0, &to, 16));
    check!(sendto(sender, b"x", 1, 0, WILD, 16));
    check!(sendto(sender, b"x", 1, 0, &to, 8));
    check!(sendto(sender, b"x", 1, 0, &to, -1));
    check!(sendto(sender, b"x", 1, MSG_OOB, &to, 16));
    check!(sendto(sender, pages(17, PROT_READ), 17 * PAGE, 0, &to, 16));
    check!(listen(sender, 1));
    check!(accept(sender, NULL, NULL));
}

pub(crate) fn unix() {
    let new_socket = |kind| must(sys!(socket(AF_UNIX, kind, 0)));
    // A relative name is in the guest's working directory, and obeys its umask.
    must(sys!(mkdir(c"dir", 0o755)));
    must(sys!(chdir(c"dir")));
    must(sys!(umask(0o077)));
    let (listener, address) = (new_socket(SOCK_STREAM), unix_address(b"socket"));
    let (mut name, mut len) = ([0; 110], 110);
    check!(getsockname(listener, &mut name, &mut len), (Text(name), len));
    check!(bind(listener, &address, 110), lstat_of(c"../dir/socket"));
    check!(bind(new_socket(SOCK_STREAM), &address, 110));
    check!(bind(new_socket(SOCK_STREAM), &unix_address(b"missing/socket"), 110));
    check!(open(c"socket", O_RDONLY, 0));
    check!(listen(listener, 1));

    let client = new_socket(SOCK_STREAM);
    check!(connect(client, &unix_address(b"missing"), 110));
    check!(connect(new_socket(SOCK_DGRAM), &address, 110));
    // The length ends the name as well as a NUL does.
    check!(connect(client, &unix_address(b"socket-and-more"), 8));
    len = 110;
    check!(getpeername(client, &mut name, &mut len), (Text(name), len));
    let server = check!(accept(listener, &mut name, &mut len), len);
    check!(write(client, b"hello", 5), drain(server));
    check!(shutdown(server, SHUT_RDWR), drain(client));

    let (receiver, sender) = (new_socket(SOCK_DGRAM), new_socket(SOCK_DGRAM));
    must(sys!(bind(receiver, &unix_address(b"to"), 110)));
    let longest = unix_address(&[b'n'; 108]);
    check!(bind(sender, &longest, 110));
    check!(sendto(sender, b"x", 1, 0, &unix_address(b"to"), 110));
    len = 110;
    check!(recvfrom(receiver, &mut [0_u8], 1, 0, &mut name, &mut len), (name == longest, len));
}

/// How addresses and their lengths go in and out.
pub(crate) fn addresses() {
    let fd = must(sys!(socket(AF_INET, SOCK_DGRAM, 0)));
    check!(bind(fd, &LOOPBACK, 0));
    check!(bind(fd, &LOOPBACK, 15));
    check!(bind(fd, &LOOPBACK, -1));
    check!(bind(fd, &[LOOPBACK; 9], 129));
    check!(bind(fd, &unix_address(b"socket"), 110));
    check!(bind(fd, NULL, 16));
    check!(bind(fd, WILD, 16));
    check!(bind(fd, protected(), 16));
    check!(bind(CLOSED, WILD, 16));
    check!(bind(fd, &[LOOPBACK; 8], 128));
    check!(connect(fd, NULL, 0));
    check!(connect(fd, WILD, 16));
    check!(connect(fd, protected(), 129));

    let (mut name, mut len) = ([b'.'; 20], 0);
    check!(getsockname(fd, &mut name, &mut len), (Text(name), len));
    len = 2;
    check!(getsockname(fd, &mut name, &mut len), (Text(name), len));
    len = 1000;
    check!(getsockname(fd, &mut name, &mut len), (Text(&name[4..]), len));
    // Only as much as the address needs has to be there.
    check!(getsockname(fd, at_edge(&[0; 16]), &mut 128));
    check!(getsockname(fd, pages(256, READ_WRITE), &mut int(256 * PAGE)));
    check!(getsockname(fd, NULL, &mut 0));
    check!(getsockname(fd, &mut name, &mut -1));
    check!(getsockname(fd, NULL, &mut 16));
    check!(getsockname(fd, WILD, &mut 16));
    check!(getsockname(fd, read_only(), &mut 16));
    check!(getsockname(fd, &mut name, NULL));
    check!(getsockname(fd, &mut name, WILD));
    check!(getsockname(fd, &mut name, read_only()));
    check!(getpeername(socket_pair(SOCK_STREAM)[0], WILD, &mut 16));

    // Linux may have been built or booted without IPv6, so nothing here must work.
    let fd = sys!(socket(AF_INET6, SOCK_DGRAM, 0));
    let mut loopback = [0_u8; 28];
    (loopback[0], loopback[23]) = (10, 1);
    check!(bind(fd, &loopback, 28));
    let (mut name, mut len) = ([b'.'; 32], 32);
    check!(getsockname(fd, &mut name, &mut len), (name[0], Text(&name[4..]), len));
}
