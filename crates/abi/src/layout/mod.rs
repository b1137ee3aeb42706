//! The structs that syscalls exchange, as they lie in a guest's memory.
//!
//! A struct without pointers is laid out as on x86-64 Linux. A pointer is a `u32`. On the host,
//! each type implements the traits of [zerocopy](https://docs.rs/zerocopy), which convert it from
//! and to bytes. One whose fields Thinwall never reads is an array of bytes.

mod structs;

pub use structs::*;

macro_rules! layouts {
    ($($name:ident)*) => {
        /// Names a type of this module, so that the syscall table can refer to it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Layout {$(
            #[doc = concat!("[`", stringify!($name), "`].")]
            $name,
        )*}

        impl Layout {
            /// The size in bytes.
            #[inline]
            #[expect(clippy::cast_possible_truncation, reason = "the structs are small")]
            pub const fn size(self) -> u32 {
                match self {
                    $(Self::$name => size_of::<$name>() as u32,)*
                }
            }
        }
    };
}

layouts! {
    Byte Int FdPair ThreadName Stat Statx Statfs Flock OpenHow Timespec TimespecPair Timeval
    TimevalPair Timezone Rlimit Rusage Sysinfo Utsname Termios Winsize Ifreq Ifconf Sockaddr
    EpollEvent Sigset SigsetRef Sigaction Stack Int64 Utimbuf Tms Timex Mmsghdr SchedAttr
    CapHeader Semaphore Sembuf SemidDs MsqidDs ShmidDs MqAttr Siginfo Sigevent Termio Termios2 Seminfo
    Msginfo ShmLimits ShmUsage FutexWaitv
}

/// Bytes with no structure that Thinwall knows.
pub type Byte = u8;
/// `int`, `socklen_t` or `gid_t`.
pub type Int = i32;
/// `off_t` or `time_t`.
pub type Int64 = i64;
/// The value of a semaphore.
pub type Semaphore = u16;
/// A set of signals. Signal 1 is the lowest bit.
pub type Sigset = u64;
/// Two descriptors.
pub type FdPair = [i32; 2];
/// A thread's name: up to 15 bytes, padded with NULs.
pub type ThreadName = [u8; 16];
/// A file's times of access and of change, or a timer's interval and its value.
pub type TimespecPair = [Timespec; 2];
/// As [`TimespecPair`], in microseconds.
pub type TimevalPair = [Timeval; 2];
/// `struct ifreq`.
pub type Ifreq = [u8; 40];
/// `struct msginfo`.
pub type Msginfo = [u8; 32];
/// `struct msqid_ds`.
pub type MsqidDs = [u8; 120];
/// `struct rusage`.
pub type Rusage = [u8; 144];
/// `struct seminfo`.
pub type Seminfo = [u8; 40];
/// `struct shminfo`.
pub type ShmLimits = [u8; 72];
/// `struct shm_info`.
pub type ShmUsage = [u8; 48];
/// `struct shmid_ds`.
pub type ShmidDs = [u8; 112];
/// `struct sockaddr_storage`, the largest socket address.
pub type Sockaddr = [u8; 128];
/// `struct sysinfo`.
pub type Sysinfo = [u8; 112];
/// `struct termio`.
pub type Termio = [u8; 18];
/// The kernel's `struct termios`.
pub type Termios = [u8; 36];
/// `struct termios2`.
pub type Termios2 = [u8; 44];
/// `struct timezone`.
pub type Timezone = [u8; 8];

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use core::mem::offset_of;

    use super::*;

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
            (Layout::Termios, offset_of!(libc::termios2, c_ispeed)),
            (Layout::Termios2, size_of::<libc::termios2>()),
            (Layout::Seminfo, size_of::<libc::seminfo>()),
            (Layout::Msginfo, size_of::<libc::msginfo>()),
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
            (Layout::Siginfo, size_of::<libc::siginfo_t>()),
        ];
        for (layout, size) in sizes {
            assert_eq!(layout.size() as usize, size, "{layout:?}");
        }
    }

    #[test]
    fn fields_lie_where_linux_has_them() {
        macro_rules! compare {
            ($($ours:ident = $theirs:ident: $($field:ident)*;)*) => {$($(
                assert_eq!(offset_of!($ours, $field), offset_of!(libc::$theirs, $field));
            )*)*};
        }
        compare! {
            Stat = stat: st_ino st_nlink st_mode st_uid st_gid st_rdev st_size st_blksize st_blocks;
            Statx = statx: stx_blksize stx_nlink stx_uid stx_gid stx_mode stx_ino stx_size
                stx_blocks stx_atime stx_btime stx_ctime stx_mtime stx_dev_major stx_dev_minor;
            Statfs = statfs64: f_bsize f_blocks f_namelen f_frsize f_flags;
            Flock = flock: l_whence l_start l_len l_pid;
            PollFd = pollfd: events revents;
            SchedAttr = sched_attr: sched_policy;
            MqAttr = mq_attr: mq_maxmsg mq_msgsize mq_curmsgs;
            SignalfdSiginfo = signalfd_siginfo: ssi_code ssi_pid ssi_uid ssi_tid ssi_overrun ssi_int
                ssi_ptr;
        }
    }

    #[test]
    fn structs_with_pointers_have_the_sizes_of_wali() {
        let layouts = [Layout::Mmsghdr, Layout::Sigaction, Layout::Stack, Layout::SemidDs];
        assert_eq!(layouts.map(Layout::size), [40, 24, 12, 88]);
        assert_eq!([offset_of!(Msghdr, msg_control), offset_of!(Msghdr, msg_flags)], [20, 32]);
    }
}
