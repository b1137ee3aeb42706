//! The commands of the multiplexed syscalls.
//!
//! A command that is not listed here never reaches Linux, because Thinwall
//! could not tell which of its arguments are pointers or descriptors.

use crate::Kind::{self, *};
use crate::Layout::{self, *};
use crate::consts::{self, FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG};
use crate::{Errno, names};

/// The commands that one argument selects from.
#[derive(Debug)]
pub struct Commands {
    list: &'static [Command],
    /// Bits that modify a command without changing its arguments.
    modifiers: i32,
    unknown: Errno,
}

impl Commands {
    /// The command that this value selects.
    #[inline]
    pub fn find(&self, value: i32) -> Option<&'static Command> {
        self.list.iter().find(|command| command.value == value & !self.modifiers)
    }

    /// Every command that Thinwall knows.
    pub const fn all(&self) -> &'static [Command] {
        self.list
    }

    /// The error that Linux gives for a command that it does not know.
    pub const fn unknown(&self) -> Errno {
        self.unknown
    }
}

/// One operation of a multiplexed syscall.
#[derive(Debug)]
pub struct Command {
    name: &'static str,
    value: i32,
    kinds: &'static [Kind],
    refused: Option<Errno>,
}

impl Command {
    /// The name, such as `F_GETFL`.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// The value that selects it.
    pub const fn value(&self) -> i32 {
        self.value
    }

    /// The kinds that replace the syscall's [`Kind::ByCommand`] parameters, in
    /// order. Any that are left over are unused.
    pub const fn kinds(&self) -> &'static [Kind] {
        self.kinds
    }

    /// The error that the command fails with, if it is refused. With `EPERM`, that is
    /// only for a guest that shares its process.
    pub const fn refused(&self) -> Option<Errno> {
        self.refused
    }
}

macro_rules! commands {
    ($set:ident, unknown $unknown:ident $(, modifiers $modifiers:expr)?;
     $($name:ident $(($($kind:expr),*))? $(=> $refused:ident)?,)*) => {
        pub(crate) const $set: &Commands = &Commands {
            modifiers: 0 $(| $modifiers)?,
            unknown: Errno::$unknown,
            list: &[$(Command {
                name: stringify!($name),
                value: consts::$name,
                kinds: &[$($($kind),*)?],
                refused: [$(Some(Errno::$refused),)? None][0],
            }),*],
        };
    };
}

const INT_IN: Kind = In(Layout::Int);
const INT_OUT: Kind = Out(Layout::Int);

// The commands that fail with EPERM act on the whole process: they direct signals
// at it, or change its terminal or its attributes. A guest that has its process to
// itself may use them. `TIOCSTI` and `TIOCSETD` are missing on purpose: the first types
// into the user's shell, and the second loads code into Linux.

commands! {
    FCNTL, unknown EINVAL;
    F_DUPFD(Kind::Int), F_DUPFD_CLOEXEC(Kind::Int),
    F_GETFD, F_SETFD(Flags(names::FD_FLAGS)),
    F_GETFL, F_SETFL(Flags(names::OPEN_FLAGS)),
    F_GETLK(InOut(Flock)), F_SETLK(In(Flock)), F_SETLKW(In(Flock)),
    F_OFD_GETLK(InOut(Flock)), F_OFD_SETLK(In(Flock)), F_OFD_SETLKW(In(Flock)),
    F_GETPIPE_SZ, F_SETPIPE_SZ(Kind::Int),
    F_GET_SEALS, F_ADD_SEALS(Kind::Int),
    F_GETOWN, F_GETOWN_EX(Out(Int64)), F_GETSIG, F_GETLEASE, F_DUPFD_QUERY(Fd), F_CREATED_QUERY,
    F_SETOWN(Kind::Int) => EPERM, F_SETOWN_EX(In(Int64)) => EPERM,
    F_SETSIG(Enum(names::SIGNALS)) => EPERM,
    F_SETLEASE(Kind::Int) => EPERM, F_NOTIFY(Size) => EPERM,
}

commands! {
    IOCTL, unknown ENOTTY;
    FIONREAD(INT_OUT), FIONBIO(INT_IN), FIOASYNC(INT_IN), FIOCLEX, FIONCLEX,
    FIOQSIZE(Out(Int64)), BLKGETSIZE64(Out(Int64)), BLKSSZGET(INT_OUT), RNDGETENTCNT(INT_OUT),
    NS_GET_NSTYPE, NS_GET_OWNER_UID(INT_OUT), NS_GET_USERNS, NS_GET_PARENT,
    TCGETS(Out(Termios)), TCSETS(In(Termios)), TCSETSW(In(Termios)), TCSETSF(In(Termios)),
    TCGETS2(Out(Termios2)), TCSETS2(In(Termios2)), TCSETSW2(In(Termios2)), TCSETSF2(In(Termios2)),
    TCGETA(Out(Termio)), TCSETA(In(Termio)), TCSETAW(In(Termio)), TCSETAF(In(Termio)),
    TIOCMGET(INT_OUT), TIOCMSET(INT_IN), TIOCMBIS(INT_IN), TIOCMBIC(INT_IN),
    TIOCEXCL, TIOCNXCL, TIOCGEXCL(INT_OUT), TIOCGETD(INT_OUT),
    TIOCSBRK, TIOCCBRK, TCSBRKP(Kind::Int),
    TCSBRK(Kind::Int), TCXONC(Kind::Int), TCFLSH(Kind::Int), TIOCOUTQ(INT_OUT),
    TIOCGWINSZ(Out(Winsize)), TIOCSWINSZ(In(Winsize)),
    TIOCGPGRP(INT_OUT), TIOCGSID(INT_OUT), TIOCGPTN(INT_OUT), TIOCSPTLCK(INT_IN),
    TIOCGPTLCK(INT_OUT), TIOCPKT(INT_IN), TIOCGPKT(INT_OUT), TIOCGPTPEER(Flags(names::OPEN_FLAGS)),
    TIOCSPGRP(INT_IN) => EPERM, TIOCSCTTY(Kind::Int) => EPERM, TIOCNOTTY => EPERM,
    TIOCSIG(Enum(names::SIGNALS)) => EPERM,
    FIOGETOWN(INT_OUT), SIOCGPGRP(INT_OUT), FIOSETOWN(INT_IN) => EPERM, SIOCSPGRP(INT_IN) => EPERM,
    SIOCATMARK(INT_OUT), SIOCGIFCONF(InOut(Ifconf)),
    SIOCGIFNAME(InOut(Ifreq)), SIOCGIFINDEX(InOut(Ifreq)), SIOCGIFFLAGS(InOut(Ifreq)),
    SIOCGIFADDR(InOut(Ifreq)), SIOCGIFNETMASK(InOut(Ifreq)), SIOCGIFMTU(InOut(Ifreq)),
    SIOCGIFHWADDR(InOut(Ifreq)), SIOCGIFBRDADDR(InOut(Ifreq)), SIOCGIFDSTADDR(InOut(Ifreq)),
    SIOCGIFMETRIC(InOut(Ifreq)), SIOCGIFTXQLEN(InOut(Ifreq)), SIOCSIFFLAGS(In(Ifreq)) => EPERM,
}

commands! {
    PRCTL, unknown EINVAL;
    PR_GET_NAME(Out(ThreadName)), PR_SET_NAME(In(ThreadName)),
    PR_GET_TIMERSLACK, PR_SET_TIMERSLACK(Long),
    PR_GET_NO_NEW_PRIVS(Long, Long, Long, Long), PR_SET_NO_NEW_PRIVS(Long, Long, Long, Long),
    PR_GET_SECCOMP, PR_GET_SPECULATION_CTRL(Long, Long, Long, Long),
    PR_GET_TIMING, PR_SET_TIMING(Long),
    PR_CAPBSET_READ(Long), PR_CAPBSET_DROP(Long) => EPERM,
    PR_CAP_AMBIENT(Long, Long, Long, Long) => EPERM,
    PR_GET_KEEPCAPS, PR_SET_KEEPCAPS(Long) => EPERM,
    PR_GET_SECUREBITS, PR_SET_SECUREBITS(Long) => EPERM,
    PR_GET_CHILD_SUBREAPER(INT_OUT), PR_SET_CHILD_SUBREAPER(Long) => EPERM,
    PR_GET_THP_DISABLE(Long, Long, Long, Long), PR_SET_THP_DISABLE(Long, Long, Long, Long) => EPERM,
    PR_GET_DUMPABLE, PR_SET_DUMPABLE(Long) => EPERM,
    PR_GET_PDEATHSIG(INT_OUT), PR_SET_PDEATHSIG(Enum(names::SIGNALS)) => EPERM,
}

commands! {
    FUTEX, unknown ENOSYS, modifiers FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME;
    FUTEX_WAIT(In(Timespec)), FUTEX_WAKE,
    FUTEX_WAIT_BITSET(In(Timespec), Unused, Kind::Int),
    FUTEX_WAKE_BITSET(Unused, Unused, Kind::Int),
    FUTEX_REQUEUE(Kind::Int, Futex), FUTEX_CMP_REQUEUE(Kind::Int, Futex, Kind::Int),
    FUTEX_WAKE_OP(Kind::Int, Futex, Kind::Int),
    FUTEX_LOCK_PI(In(Timespec)), FUTEX_LOCK_PI2(In(Timespec)), FUTEX_TRYLOCK_PI, FUTEX_UNLOCK_PI,
    FUTEX_WAIT_REQUEUE_PI(In(Timespec), Futex), FUTEX_CMP_REQUEUE_PI(Kind::Int, Futex, Kind::Int),
}

commands! {
    MADVISE, unknown EINVAL;
    MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED, MADV_DONTNEED, MADV_FREE,
    MADV_REMOVE, MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_DONTDUMP, MADV_DODUMP, MADV_COLD,
    MADV_PAGEOUT, MADV_POPULATE_READ, MADV_POPULATE_WRITE, MADV_DONTNEED_LOCKED,
    MADV_DONTFORK, MADV_DOFORK, MADV_WIPEONFORK, MADV_KEEPONFORK,
    MADV_MERGEABLE => EPERM, MADV_UNMERGEABLE,
}

commands! {
    MEMBARRIER, unknown EINVAL;
    MEMBARRIER_CMD_QUERY, MEMBARRIER_CMD_GLOBAL,
    MEMBARRIER_CMD_GLOBAL_EXPEDITED => EPERM,
    MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED => EPERM,
    MEMBARRIER_CMD_PRIVATE_EXPEDITED => EPERM,
    MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED => EPERM,
    MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE => EPERM,
    MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE => EPERM,
}

commands! {
    SEMCTL, unknown EINVAL;
    IPC_RMID, IPC_SET(In(SemidDs)), IPC_STAT(Out(SemidDs)),
    GETPID, GETNCNT, GETZCNT, GETVAL, SETVAL(Kind::Int),
    GETALL(Implied(Semaphore)), SETALL(Implied(Semaphore)),
    IPC_INFO(Out(Seminfo)), SEM_INFO(Out(Seminfo)),
    SEM_STAT(Out(SemidDs)), SEM_STAT_ANY(Out(SemidDs)),
}

commands! {
    MSGCTL, unknown EINVAL;
    IPC_RMID, IPC_SET(In(MsqidDs)), IPC_STAT(Out(MsqidDs)),
    IPC_INFO(Out(Msginfo)), MSG_INFO(Out(Msginfo)),
    MSG_STAT(Out(MsqidDs)), MSG_STAT_ANY(Out(MsqidDs)),
}

commands! {
    SHMCTL, unknown EINVAL;
    IPC_RMID, IPC_SET(In(ShmidDs)), IPC_STAT(Out(ShmidDs)), SHM_LOCK, SHM_UNLOCK,
    IPC_INFO(Out(ShmLimits)), SHM_INFO(Out(ShmUsage)),
    SHM_STAT(Out(ShmidDs)), SHM_STAT_ANY(Out(ShmidDs)),
}

commands! {
    SOCKET_DOMAINS, unknown EAFNOSUPPORT;
    AF_UNIX, AF_INET, AF_INET6, AF_NETLINK,
}

commands! {
    SOCKET_LEVELS, unknown ENOPROTOOPT;
    SOL_SOCKET(Kind::Command(SOCKET_OPTIONS)), SOL_IP(Kind::Command(IP_OPTIONS)),
    SOL_TCP(Kind::Command(TCP_OPTIONS)), SOL_IPV6(Kind::Command(IPV6_OPTIONS)),
    SOL_UDP(Kind::Command(UDP_OPTIONS)), SOL_ICMPV6(Kind::Command(ICMPV6_OPTIONS)),
    SOL_NETLINK(Kind::Command(NETLINK_OPTIONS)),
}

/// Linux reports an unknown level differently when an option is read.
pub(crate) const SOCKET_LEVELS_TO_READ: &Commands =
    &Commands { unknown: Errno::EOPNOTSUPP, ..*SOCKET_LEVELS };

// The value of each socket option below is plain data, with no pointer or
// descriptor inside.

commands! {
    SOCKET_OPTIONS, unknown ENOPROTOOPT;
    SO_REUSEADDR, SO_TYPE, SO_ERROR, SO_DONTROUTE, SO_BROADCAST, SO_SNDBUF, SO_RCVBUF,
    SO_KEEPALIVE, SO_OOBINLINE, SO_PRIORITY, SO_LINGER, SO_REUSEPORT, SO_PASSCRED, SO_PEERCRED,
    SO_RCVLOWAT, SO_SNDLOWAT, SO_RCVTIMEO, SO_SNDTIMEO, SO_BINDTODEVICE, SO_TIMESTAMP,
    SO_ACCEPTCONN, SO_TIMESTAMPNS, SO_MARK, SO_PROTOCOL, SO_DOMAIN, SO_INCOMING_CPU,
    SO_INCOMING_NAPI_ID, SO_DEBUG, SO_NO_CHECK, SO_TIMESTAMPING,
    SO_RXQ_OVFL, SO_PEEK_OFF, SO_BUSY_POLL, SO_MAX_PACING_RATE, SO_MEMINFO, SO_COOKIE,
    SO_BINDTOIFINDEX,
}

commands! {
    IP_OPTIONS, unknown ENOPROTOOPT;
    IP_TOS, IP_TTL, IP_HDRINCL, IP_OPTIONS, IP_PKTINFO, IP_MTU_DISCOVER, IP_RECVERR, IP_RECVTTL,
    IP_RECVTOS, IP_MTU, IP_FREEBIND, IP_MULTICAST_IF, IP_MULTICAST_TTL, IP_MULTICAST_LOOP,
    IP_ADD_MEMBERSHIP, IP_DROP_MEMBERSHIP,
    IP_RECVOPTS, IP_RETOPTS, IP_RECVORIGDSTADDR, IP_MINTTL, IP_BIND_ADDRESS_NO_PORT,
    IP_UNBLOCK_SOURCE, IP_BLOCK_SOURCE, IP_ADD_SOURCE_MEMBERSHIP, IP_DROP_SOURCE_MEMBERSHIP,
    IP_MULTICAST_ALL, IP_UNICAST_IF, IP_LOCAL_PORT_RANGE,
    MCAST_JOIN_GROUP, MCAST_BLOCK_SOURCE, MCAST_UNBLOCK_SOURCE, MCAST_LEAVE_GROUP,
    MCAST_JOIN_SOURCE_GROUP, MCAST_LEAVE_SOURCE_GROUP,
}

commands! {
    TCP_OPTIONS, unknown ENOPROTOOPT;
    TCP_NODELAY, TCP_MAXSEG, TCP_CORK, TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT, TCP_SYNCNT,
    TCP_LINGER2, TCP_DEFER_ACCEPT, TCP_INFO, TCP_QUICKACK, TCP_CONGESTION, TCP_USER_TIMEOUT,
    TCP_FASTOPEN, TCP_NOTSENT_LOWAT, TCP_FASTOPEN_CONNECT,
    TCP_WINDOW_CLAMP, TCP_THIN_LINEAR_TIMEOUTS, TCP_FASTOPEN_NO_COOKIE, TCP_INQ,
}

commands! {
    IPV6_OPTIONS, unknown ENOPROTOOPT;
    IPV6_UNICAST_HOPS, IPV6_MULTICAST_IF, IPV6_MULTICAST_HOPS, IPV6_MULTICAST_LOOP,
    IPV6_ADD_MEMBERSHIP, IPV6_DROP_MEMBERSHIP, IPV6_MTU_DISCOVER, IPV6_MTU, IPV6_RECVERR,
    IPV6_V6ONLY, IPV6_RECVPKTINFO, IPV6_RECVHOPLIMIT, IPV6_RECVTCLASS, IPV6_TCLASS,
    IPV6_CHECKSUM, IPV6_MULTICAST_ALL, IPV6_RECVPATHMTU, IPV6_DONTFRAG, IPV6_AUTOFLOWLABEL,
    IPV6_ADDR_PREFERENCES, IPV6_MINHOPCOUNT, IPV6_RECVORIGDSTADDR, IPV6_UNICAST_IF, IPV6_FREEBIND,
    MCAST_JOIN_GROUP, MCAST_BLOCK_SOURCE, MCAST_UNBLOCK_SOURCE, MCAST_LEAVE_GROUP,
    MCAST_JOIN_SOURCE_GROUP, MCAST_LEAVE_SOURCE_GROUP,
}

commands! {
    UDP_OPTIONS, unknown ENOPROTOOPT;
    UDP_CORK, UDP_SEGMENT, UDP_GRO,
}

commands! {
    ICMPV6_OPTIONS, unknown ENOPROTOOPT;
    ICMP6_FILTER,
}

commands! {
    NETLINK_OPTIONS, unknown ENOPROTOOPT;
    NETLINK_ADD_MEMBERSHIP, NETLINK_DROP_MEMBERSHIP, NETLINK_PKTINFO, NETLINK_NO_ENOBUFS,
    NETLINK_CAP_ACK, NETLINK_EXT_ACK, NETLINK_GET_STRICT_CHK,
}
