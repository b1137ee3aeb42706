//! Socket options.

use crate::fixtures::*;
use crate::linux::*;

/// Reads an option that is an `int`. The line bears the caller's position.
#[track_caller]
fn get(fd: i64, level: i32, option: i32) {
    let (mut value, mut len) = ([-1; 2], 8);
    check!(getsockopt(fd, level, option, &mut value, &mut len), (value, len));
}

/// Sets an option that is an `int`, and reads it back.
#[track_caller]
fn set(fd: i64, level: i32, option: i32, value: i32) {
    check!(setsockopt(fd, level, option, &value, 4));
    get(fd, level, option);
}

pub(crate) fn socket_level() {
    let fd = must(sys!(socket(AF_INET, SOCK_DGRAM, 0)));
    get(fd, SOL_SOCKET, SO_ERROR);
    get(fd, SOL_SOCKET, SO_ACCEPTCONN);
    get(fd, SOL_SOCKET, SO_PROTOCOL);
    get(fd, SOL_SOCKET, SO_DOMAIN);
    get(fd, SOL_SOCKET, SO_INCOMING_NAPI_ID);
    set(fd, SOL_SOCKET, SO_TYPE, SOCK_STREAM);
    set(fd, SOL_SOCKET, SO_REUSEADDR, 7);
    set(fd, SOL_SOCKET, SO_REUSEPORT, 1);
    set(fd, SOL_SOCKET, SO_DONTROUTE, 1);
    set(fd, SOL_SOCKET, SO_BROADCAST, 1);
    set(fd, SOL_SOCKET, SO_SNDBUF, 8192);
    set(fd, SOL_SOCKET, SO_RCVBUF, 16384);
    set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set(fd, SOL_SOCKET, SO_OOBINLINE, 1);
    set(fd, SOL_SOCKET, SO_PRIORITY, 3);
    set(fd, SOL_SOCKET, SO_RCVLOWAT, 5);
    set(fd, SOL_SOCKET, SO_SNDLOWAT, 5);
    set(fd, SOL_SOCKET, SO_TIMESTAMP, 1);
    set(fd, SOL_SOCKET, SO_TIMESTAMPNS, 1);
    set(fd, SOL_SOCKET, SO_MARK, 9);
    set(fd, SOL_SOCKET, SO_INCOMING_CPU, 0);
    set(fd, SOL_SOCKET, SO_DEBUG, 0);
    set(fd, SOL_SOCKET, SO_NO_CHECK, 1);
    set(fd, SOL_SOCKET, SO_TIMESTAMPING, 16);
    set(fd, SOL_SOCKET, SO_RXQ_OVFL, 1);
    set(fd, SOL_SOCKET, SO_PEEK_OFF, 1);
    set(fd, SOL_SOCKET, SO_BUSY_POLL, 0);
    set(fd, SOL_SOCKET, SO_MAX_PACING_RATE, 1000);
    set(fd, SOL_SOCKET, SO_BINDTOIFINDEX, 0);
    set(fd, SOL_SOCKET, 7777, 1);
    set(fd, 7777, 1, 1);

    let (mut linger, mut len) = ([0; 2], 8);
    check!(setsockopt(fd, SOL_SOCKET, SO_LINGER, &[1, 30], 8));
    check!(getsockopt(fd, SOL_SOCKET, SO_LINGER, &mut linger, &mut len), (linger, len));

    let (mut device, mut len) = ([b'.'; 16], 16);
    check!(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, c"lo", 3));
    check!(getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, &mut device, &mut len), (Text(device), len));

    let (fd, _) = bound_socket(SOCK_DGRAM);
    let (mut timeout, mut len) = (NO_TIME, 16);
    check!(setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &[3_i64, 500_000], 16));
    check!(getsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &mut timeout, &mut len), (timeout, len));
    check!(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &[0, 1_000_000_i64], 16));
    must(check!(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &[0, 1000_i64], 16)));
    check!(recvfrom(fd, &mut [0_u8], 1, 0, NULL, NULL));

    let [fd, _] = socket_pair(SOCK_STREAM);
    let (mut peer, mut len) = ([0; 3], 12);
    set(fd, SOL_SOCKET, SO_PASSCRED, 1);
    check!(
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &mut peer, &mut len),
        (peer[0] == int(sys!(getpid())), &peer[1..], len)
    );
}

pub(crate) fn ip() {
    let (fd, address) = bound_socket(SOCK_DGRAM);
    set(fd, SOL_IP, IP_TOS, 0x10);
    set(fd, SOL_IP, IP_TTL, 33);
    set(fd, SOL_IP, IP_TTL, 256);
    set(fd, SOL_IP, IP_HDRINCL, 1);
    set(fd, SOL_IP, IP_PKTINFO, 1);
    set(fd, SOL_IP, IP_MTU_DISCOVER, 2);
    set(fd, SOL_IP, IP_RECVERR, 1);
    set(fd, SOL_IP, IP_RECVTTL, 1);
    set(fd, SOL_IP, IP_RECVTOS, 1);
    set(fd, SOL_IP, IP_FREEBIND, 1);
    set(fd, SOL_IP, IP_MULTICAST_TTL, 4);
    set(fd, SOL_IP, IP_MULTICAST_LOOP, 0);
    set(fd, SOL_IP, IP_MULTICAST_IF, i32::from_le_bytes(LOOPBACK.address));
    set(fd, SOL_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    set(fd, SOL_IP, IP_RECVOPTS, 1);
    set(fd, SOL_IP, IP_RETOPTS, 1);
    set(fd, SOL_IP, IP_RECVORIGDSTADDR, 1);
    set(fd, SOL_IP, IP_MINTTL, 9);
    set(fd, SOL_IP, IP_MULTICAST_ALL, 0);
    set(fd, SOL_IP, IP_UNICAST_IF, 0);
    set(fd, SOL_IP, IP_LOCAL_PORT_RANGE, 0);
    set(fd, SOL_IP, 7777, 1);
    get(fd, SOL_IP, IP_OPTIONS);
    get(fd, SOL_IP, IP_MTU);
    must(sys!(connect(fd, &address, 16)));
    get(fd, SOL_IP, IP_MTU);
    // This level takes a single byte too.
    check!(setsockopt(fd, SOL_IP, IP_MULTICAST_TTL, at_edge(&[9]), 1));
    get(fd, SOL_IP, IP_MULTICAST_TTL);
    check!(setsockopt(fd, SOL_IP, IP_OPTIONS, NULL, 0));
}

pub(crate) fn tcp() {
    let fd = must(sys!(socket(AF_INET, SOCK_STREAM, 0)));
    set(fd, SOL_TCP, TCP_NODELAY, 1);
    set(fd, SOL_TCP, TCP_MAXSEG, 1000);
    set(fd, SOL_TCP, TCP_CORK, 1);
    set(fd, SOL_TCP, TCP_KEEPIDLE, 60);
    set(fd, SOL_TCP, TCP_KEEPINTVL, 10);
    set(fd, SOL_TCP, TCP_KEEPCNT, 0);
    set(fd, SOL_TCP, TCP_SYNCNT, 2);
    set(fd, SOL_TCP, TCP_LINGER2, 20);
    set(fd, SOL_TCP, TCP_DEFER_ACCEPT, 1);
    set(fd, SOL_TCP, TCP_QUICKACK, 0);
    set(fd, SOL_TCP, TCP_USER_TIMEOUT, 5000);
    set(fd, SOL_TCP, TCP_FASTOPEN, 5);
    set(fd, SOL_TCP, TCP_FASTOPEN_CONNECT, 0);
    set(fd, SOL_TCP, TCP_NOTSENT_LOWAT, 4096);
    set(fd, SOL_TCP, TCP_WINDOW_CLAMP, 8192);
    set(fd, SOL_TCP, TCP_THIN_LINEAR_TIMEOUTS, 1);
    set(fd, SOL_TCP, TCP_FASTOPEN_NO_COOKIE, 1);
    set(fd, SOL_TCP, TCP_INQ, 1);
    set(fd, SOL_TCP, 7777, 1);
    set(fd, SOL_UDP, 7777, 1);
    set(socket_pair(SOCK_STREAM)[0], SOL_TCP, TCP_NODELAY, 1);

    let (mut name, mut len) = ([0; 32], 32);
    check!(setsockopt(fd, SOL_TCP, TCP_CONGESTION, b"reno", 4));
    check!(getsockopt(fd, SOL_TCP, TCP_CONGESTION, &mut name, &mut len), (Text(name), len));

    let (mut info, mut len) = ([0_u8; 1024], 1024);
    check!(getsockopt(tcp_pair()[0], SOL_TCP, TCP_INFO, &mut info, &mut len), (info[0], len));
}

pub(crate) fn udp() {
    let fd = must(sys!(socket(AF_INET, SOCK_DGRAM, 0)));
    set(fd, SOL_UDP, UDP_CORK, 1);
    set(fd, SOL_UDP, UDP_SEGMENT, 1200);
    set(fd, SOL_UDP, UDP_GRO, 1);
    set(fd, SOL_UDP, 7777, 1);
}

pub(crate) fn netlink() {
    let fd = must(sys!(socket(AF_NETLINK, SOCK_RAW, 0)));
    set(fd, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, 1);
    set(fd, SOL_NETLINK, NETLINK_DROP_MEMBERSHIP, 1);
    set(fd, SOL_NETLINK, NETLINK_PKTINFO, 1);
    set(fd, SOL_NETLINK, NETLINK_NO_ENOBUFS, 1);
    set(fd, SOL_NETLINK, NETLINK_CAP_ACK, 1);
    set(fd, SOL_NETLINK, NETLINK_EXT_ACK, 1);
    set(fd, SOL_NETLINK, NETLINK_GET_STRICT_CHK, 1);
}

/// Linux may have been built or booted without IPv6, so nothing here must work.
pub(crate) fn ipv6() {
    let fd = sys!(socket(AF_INET6, SOCK_DGRAM, 0));
    set(fd, SOL_IPV6, IPV6_V6ONLY, 1);
    set(fd, SOL_IPV6, IPV6_UNICAST_HOPS, 33);
    set(fd, SOL_IPV6, IPV6_MULTICAST_IF, 1);
    set(fd, SOL_IPV6, IPV6_MULTICAST_HOPS, 256);
    set(fd, SOL_IPV6, IPV6_MULTICAST_LOOP, 0);
    set(fd, SOL_IPV6, IPV6_MTU_DISCOVER, 2);
    set(fd, SOL_IPV6, IPV6_MTU, 1280);
    set(fd, SOL_IPV6, IPV6_RECVERR, 1);
    set(fd, SOL_IPV6, IPV6_RECVPKTINFO, 1);
    set(fd, SOL_IPV6, IPV6_RECVHOPLIMIT, 1);
    set(fd, SOL_IPV6, IPV6_RECVTCLASS, 1);
    set(fd, SOL_IPV6, IPV6_TCLASS, 0x20);
    set(fd, SOL_IPV6, IPV6_MULTICAST_ALL, 0);
    set(fd, SOL_IPV6, IPV6_RECVPATHMTU, 1);
    set(fd, SOL_IPV6, IPV6_DONTFRAG, 1);
    set(fd, SOL_IPV6, IPV6_AUTOFLOWLABEL, 0);
    set(fd, SOL_IPV6, IPV6_ADDR_PREFERENCES, 1);
    set(fd, SOL_IPV6, IPV6_MINHOPCOUNT, 9);
    set(fd, SOL_IPV6, IPV6_RECVORIGDSTADDR, 1);
    set(fd, SOL_IPV6, IPV6_UNICAST_IF, 0);
    set(fd, SOL_IPV6, IPV6_FREEBIND, 1);
    set(fd, SOL_IPV6, 7777, 1);
}

pub(crate) fn lengths() {
    let fd = must(sys!(socket(AF_INET, SOCK_STREAM, 0)));
    check!(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &1, 3));
    check!(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &1, -1));
    check!(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &[1; 2], 8));
    check!(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, pages(2, PROT_READ), 2 * PAGE));
    check!(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, NULL, 4));
    check!(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, WILD, 4));
    check!(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, protected(), 4));

    let (mut value, mut len) = ([b'.'; 4], 0);
    check!(getsockopt(fd, SOL_SOCKET, SO_TYPE, &mut value, &mut len), (Text(value), len));
    len = 2;
    check!(getsockopt(fd, SOL_SOCKET, SO_TYPE, &mut value, &mut len), (Text(value), len));
    check!(getsockopt(fd, SOL_SOCKET, SO_TYPE, at_edge(&[0; 4]), &mut 100));
    check!(getsockopt(fd, SOL_SOCKET, SO_TYPE, &mut value, &mut -1));
    check!(getsockopt(fd, SOL_SOCKET, SO_TYPE, NULL, &mut 4));
    check!(getsockopt(fd, SOL_SOCKET, SO_TYPE, WILD, &mut 4));
    check!(getsockopt(fd, SOL_SOCKET, SO_TYPE, read_only(), &mut 4));
    check!(getsockopt(fd, SOL_SOCKET, SO_TYPE, &mut value, NULL));
    check!(getsockopt(fd, SOL_SOCKET, SO_TYPE, &mut value, WILD));

    set(0, SOL_SOCKET, SO_KEEPALIVE, 1);
    set(CLOSED.into(), SOL_SOCKET, SO_KEEPALIVE, 1);
    set(CLOSED.into(), SOL_SOCKET, 7777, 1);
}
