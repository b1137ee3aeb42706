//! The structs that syscalls exchange, as they lie in a guest's memory.
//!
//! All numbers are little-endian. A struct without pointers is laid out as on
//! x86-64 Linux. The modules here give the field offsets of the others.

/// A type that a syscall reads or writes through a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// Bytes with no structure that Thinwall knows.
    Byte,
    /// `int`, `socklen_t` or `gid_t`.
    Int,
    /// Two descriptors.
    FdPair,
    /// A thread's name: up to 15 bytes, padded with NULs.
    ThreadName,
    /// `struct stat`.
    Stat,
    /// `struct statx`.
    Statx,
    /// `struct statfs`.
    Statfs,
    /// `struct flock`.
    Flock,
    /// `struct open_how`.
    OpenHow,
    /// `struct timespec`.
    Timespec,
    /// Two `struct timespec`: file times, or a `struct itimerspec`.
    TimespecPair,
    /// `struct timeval`.
    Timeval,
    /// Two `struct timeval`: file times, or a `struct itimerval`.
    TimevalPair,
    /// `struct timezone`.
    Timezone,
    /// `struct rlimit`.
    Rlimit,
    /// `struct rusage`.
    Rusage,
    /// `struct sysinfo`.
    Sysinfo,
    /// `struct utsname`.
    Utsname,
    /// The kernel's `struct termios`.
    Termios,
    /// `struct winsize`.
    Winsize,
    /// `struct ifreq`.
    Ifreq,
    /// `struct ifconf`: a 32-bit length, then a pointer.
    Ifconf,
    /// `struct sockaddr_storage`, the largest socket address.
    Sockaddr,
    /// `struct epoll_event`, packed.
    EpollEvent,
    /// A set of 64 signals.
    Sigset,
    /// The last argument of `pselect6`: a pointer to a set of signals and the
    /// set's size, each in 64 bits.
    SigsetRef,
    /// The argument of `rt_sigaction`; see [`sigaction`].
    Sigaction,
    /// `stack_t`; see [`stack`].
    Stack,
    /// `off_t` or `time_t`.
    Int64,
    /// `struct utimbuf`.
    Utimbuf,
    /// `struct tms`.
    Tms,
    /// `struct timex`.
    Timex,
    /// `struct mmsghdr`; see [`mmsghdr`].
    Mmsghdr,
    /// The first version of `struct sched_attr`, which starts with its real size.
    SchedAttr,
    /// The header of `capget`: a version and a process id.
    CapHeader,
    /// The 16-bit value of a semaphore.
    Semaphore,
    /// `struct sembuf`.
    Sembuf,
    /// `struct semid_ds`, without the padding that x86-64 has; see [`semid_ds`].
    SemidDs,
    /// `struct msqid_ds`.
    MsqidDs,
    /// `struct shmid_ds`.
    ShmidDs,
    /// `struct mq_attr`.
    MqAttr,
    /// `siginfo_t`.
    Siginfo,
    /// `struct sigevent` as the syscall takes it: the value, the signal, how to
    /// notify and the thread, each in 32 bits.
    Sigevent,
}

impl Layout {
    /// The size in bytes.
    #[inline]
    pub const fn size(self) -> u32 {
        match self {
            Self::Byte => 1,
            Self::Int => 4,
            Self::FdPair | Self::Timezone | Self::Winsize | Self::Ifconf | Self::Sigset => 8,
            Self::EpollEvent | Self::Stack => 12,
            Self::ThreadName | Self::Timespec | Self::Timeval | Self::Rlimit | Self::SigsetRef => {
                16
            }
            Self::OpenHow | Self::Sigaction => 24,
            Self::Flock | Self::TimespecPair | Self::TimevalPair => 32,
            Self::Termios => 36,
            Self::Ifreq => 40,
            Self::Sysinfo => 112,
            Self::Statfs => 120,
            Self::Sockaddr | Self::Siginfo => 128,
            Self::Stat | Self::Rusage => 144,
            Self::Statx => 256,
            Self::Utsname => 390,
            Self::Semaphore => 2,
            Self::Sembuf => 6,
            Self::Int64 | Self::CapHeader => 8,
            Self::Utimbuf | Self::Sigevent => 16,
            Self::Tms => 32,
            Self::Mmsghdr => 40,
            Self::SchedAttr => 48,
            Self::MqAttr => 64,
            Self::SemidDs => 88,
            Self::ShmidDs => 112,
            Self::MsqidDs => 120,
            Self::Timex => 208,
        }
    }
}

/// `struct iovec`.
pub mod iovec {
    /// The size of the struct.
    pub const SIZE: usize = 8;
    /// The pointer `iov_base`.
    pub const BASE: usize = 0;
    /// The 32-bit `iov_len`.
    pub const LEN: usize = 4;
}

/// `struct msghdr`. Every field has 32 bits.
pub mod msghdr {
    /// The size of the struct.
    pub const SIZE: usize = 36;
    /// `msg_name`.
    pub const NAME: usize = 0;
    /// `msg_namelen`.
    pub const NAME_LEN: usize = 4;
    /// `msg_iov`.
    pub const IOV: usize = 8;
    /// `msg_iovlen`.
    pub const IOV_LEN: usize = 12;
    /// `msg_control`.
    pub const CONTROL: usize = 20;
    /// `msg_controllen`.
    pub const CONTROL_LEN: usize = 24;
    /// `msg_flags`.
    pub const FLAGS: usize = 32;
}

/// `struct mmsghdr`, which starts with a [`msghdr`].
pub mod mmsghdr {
    /// The 32-bit `msg_len`.
    pub const LEN: u32 = 36;
}

/// `struct semid_ds`, which starts with a `struct ipc_perm`. The other fields have 64 bits.
pub mod semid_ds {
    /// `sem_otime`.
    pub const OPERATED: usize = 48;
    /// `sem_ctime`.
    pub const CHANGED: usize = 56;
    /// `sem_nsems`.
    pub const COUNT: usize = 64;
}

/// The packed argument of `rt_sigaction`.
pub mod sigaction {
    /// The 32-bit handler: [`SIG_DFL`], [`SIG_IGN`] or an index into the function table.
    pub const HANDLER: usize = 0;
    /// The 64-bit flags.
    pub const FLAGS: usize = 4;
    /// The 64-bit mask.
    pub const MASK: usize = 16;

    /// The handler that asks for the default action.
    pub const SIG_DFL: i32 = 0;
    /// The handler that ignores the signal. Linux's value, 1, is a table index.
    pub const SIG_IGN: i32 = -2;
}

/// `stack_t`. Every field has 32 bits.
pub mod stack {
    /// `ss_sp`.
    pub const SP: usize = 0;
    /// `ss_flags`.
    pub const FLAGS: usize = 4;
    /// `ss_size`.
    pub const LEN: usize = 8;
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::Layout;

    #[test]
    fn structs_without_pointers_have_the_sizes_of_linux() {
        let sizes = [
            (Layout::Stat, size_of::<libc::stat>()),
            (Layout::Statx, size_of::<libc::statx>()),
            (Layout::Statfs, size_of::<libc::statfs>()),
            (Layout::Flock, size_of::<libc::flock>()),
            (Layout::OpenHow, size_of::<libc::open_how>()),
            (Layout::Timespec, size_of::<libc::timespec>()),
            (Layout::TimespecPair, size_of::<libc::itimerspec>()),
            (Layout::Timeval, size_of::<libc::timeval>()),
            (Layout::TimevalPair, size_of::<libc::itimerval>()),
            (Layout::Rlimit, size_of::<libc::rlimit>()),
            (Layout::Rusage, size_of::<libc::rusage>()),
            (Layout::Sysinfo, size_of::<libc::sysinfo>()),
            (Layout::Utsname, size_of::<libc::utsname>()),
            (Layout::Termios, core::mem::offset_of!(libc::termios2, c_ispeed)),
            (Layout::Winsize, size_of::<libc::winsize>()),
            (Layout::Ifreq, size_of::<libc::ifreq>()),
            (Layout::Sockaddr, size_of::<libc::sockaddr_storage>()),
            (Layout::EpollEvent, size_of::<libc::epoll_event>()),
            (Layout::Utimbuf, size_of::<libc::utimbuf>()),
            (Layout::Tms, size_of::<libc::tms>()),
            (Layout::Timex, size_of::<libc::timex>()),
            (Layout::SchedAttr, size_of::<libc::sched_attr>()),
            (Layout::Sembuf, size_of::<libc::sembuf>()),
            (Layout::MsqidDs, size_of::<libc::msqid_ds>()),
            (Layout::ShmidDs, size_of::<libc::shmid_ds>()),
            (Layout::MqAttr, size_of::<libc::mq_attr>()),
        ];
        for (layout, size) in sizes {
            assert_eq!(layout.size() as usize, size, "{layout:?}");
        }
    }
}
