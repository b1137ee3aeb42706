//! The structs whose fields Thinwall reads. Those have the names that Linux gives them.

#[cfg(not(target_arch = "wasm32"))]
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Sigset;

/// The handler that asks for a signal's default action.
pub const SIG_DFL: i32 = 0;
/// The handler that ignores a signal. Linux's value, 1, is an index into the function table.
pub const SIG_IGN: i32 = -2;

/// A `packed` struct has no alignment, so that a slice of bytes can be viewed as an array of it.
macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident $($packed:ident)? { $($field:ident: $ty:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(not(target_arch = "wasm32"), derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
        #[repr(C $(, $packed)?)]
        #[expect(missing_docs, reason = "the manual pages describe the fields")]
        pub struct $name {
            $(pub $field: $ty),*
        }
    )*};
}

structs! {
    /// `struct timespec`.
    Timespec { tv_sec: i64, tv_nsec: i64 }
    /// `struct timeval`.
    Timeval { tv_sec: i64, tv_usec: i64 }
    /// `struct utimbuf`.
    Utimbuf { actime: i64, modtime: i64 }
    /// `struct tms`, in hundredths of a second.
    Tms { tms_utime: i64, tms_stime: i64, tms_cutime: i64, tms_cstime: i64 }
    /// `struct timex`.
    Timex { modes: u32, rest: [u8; 204] }
    /// `struct stat`.
    Stat {
        st_dev: u64, st_ino: u64, st_nlink: u64, st_mode: u32, st_uid: u32, st_gid: u32,
        padding: u32, st_rdev: u64, st_size: i64, st_blksize: i64, st_blocks: i64,
        st_atim: Timespec, st_mtim: Timespec, st_ctim: Timespec, reserved: [i64; 3],
    }
    /// `struct statx`. The nanoseconds of each time are followed by four zero bytes.
    Statx {
        stx_mask: u32, stx_blksize: u32, stx_attributes: u64, stx_nlink: u32, stx_uid: u32,
        stx_gid: u32, stx_mode: u16, padding: u16, stx_ino: u64, stx_size: u64, stx_blocks: u64,
        stx_attributes_mask: u64, stx_atime: Timespec, stx_btime: Timespec, stx_ctime: Timespec,
        stx_mtime: Timespec, stx_rdev_major: u32, stx_rdev_minor: u32, stx_dev_major: u32,
        stx_dev_minor: u32, rest: [u64; 14],
    }
    /// `struct statfs`.
    Statfs {
        f_type: i64, f_bsize: i64, f_blocks: u64, f_bfree: u64, f_bavail: u64, f_files: u64,
        f_ffree: u64, f_fsid: u64, f_namelen: i64, f_frsize: i64, f_flags: i64, reserved: [i64; 4],
    }
    /// `struct linux_dirent64`, up to its name.
    Dirent64 packed { d_ino: u64, d_off: i64, d_reclen: u16, d_type: u8 }
    /// `struct flock`.
    Flock {
        l_type: i16, l_whence: i16, padding: u32, l_start: i64, l_len: i64, l_pid: i32,
        end_padding: u32,
    }
    /// `struct open_how`.
    OpenHow { flags: u64, mode: u64, resolve: u64 }
    /// `struct iovec`.
    Iovec packed { iov_base: u32, iov_len: u32 }
    /// `struct pollfd`.
    PollFd packed { fd: i32, events: i16, revents: i16 }
    /// `struct epoll_event`.
    EpollEvent packed { events: u32, data: u64 }
    /// `struct msghdr`.
    Msghdr {
        msg_name: u32, msg_namelen: u32, msg_iov: u32, msg_iovlen: u32, iov_padding: u32,
        msg_control: u32, msg_controllen: u32, control_padding: u32, msg_flags: i32,
    }
    /// `struct mmsghdr`.
    Mmsghdr { msg_hdr: Msghdr, msg_len: u32 }
    /// `struct cmsghdr`. Its data follows, padded to eight bytes.
    Cmsghdr { cmsg_len: u64, cmsg_level: i32, cmsg_type: i32 }
    /// `struct ifconf`.
    Ifconf { ifc_len: i32, ifc_buf: u32 }
    /// `struct rlimit`.
    Rlimit { rlim_cur: u64, rlim_max: u64 }
    /// `struct utsname`.
    Utsname { sysname: [u8; 65], nodename: [u8; 65], rest: [u8; 260] }
    /// `struct winsize`.
    Winsize { ws_row: u16, ws_col: u16, ws_xpixel: u16, ws_ypixel: u16 }
    /// The first version of `struct sched_attr`. A later one has a larger `size`.
    SchedAttr { size: u32, sched_policy: i32, rest: [u8; 40] }
    /// The header of `capget` and `capset`.
    CapHeader { version: u32, pid: i32 }
    /// `struct futex_waitv`.
    FutexWaitv packed { val: u64, uaddr: u64, flags: u32, reserved: u32 }
    /// `struct sembuf`.
    Sembuf packed { sem_num: u16, sem_op: i16, sem_flg: i16 }
    /// `struct semid_ds`, without the padding that x86-64 has.
    SemidDs {
        sem_perm: [u8; 48], sem_otime: i64, sem_ctime: i64, sem_nsems: u64, reserved: [u64; 2],
    }
    /// `struct mq_attr`.
    MqAttr { mq_flags: i64, mq_maxmsg: i64, mq_msgsize: i64, mq_curmsgs: i64, reserved: [i64; 4] }
    /// The last argument of `pselect6`: a pointer to a [`Sigset`], and its size.
    SigsetRef { ss: u32, padding: u32, ss_len: u64 }
    /// The argument of `rt_sigaction`. The handler is [`SIG_DFL`], [`SIG_IGN`] or an index into the
    /// function table.
    Sigaction { sa_handler: i32, sa_flags: i32, high_flags: i32, sa_restorer: u32, sa_mask: Sigset }
    /// `stack_t`.
    Stack { ss_sp: u32, ss_flags: i32, ss_size: u32 }
    /// `struct sigevent`, as the syscall takes it.
    Sigevent { sigev_value: i32, sigev_signo: i32, sigev_notify: i32, sigev_tid: i32 }
    /// `siginfo_t`.
    Siginfo { head: SiginfoHead, unused: [u8; 80] }
    /// The part of `siginfo_t` that Linux uses. A timer has its id in `si_pid`, and its overruns
    /// in `si_uid`.
    SiginfoHead {
        si_signo: i32, si_errno: i32, si_code: i32, padding: u32, si_pid: i32, si_uid: i32,
        si_value: i32, rest: [u8; 20],
    }
    /// `struct signalfd_siginfo`.
    SignalfdSiginfo {
        ssi_signo: i32, ssi_errno: i32, ssi_code: i32, ssi_pid: i32, ssi_uid: i32, ssi_fd: i32,
        ssi_tid: i32, ssi_band: u32, ssi_overrun: i32, ssi_trapno: u32, ssi_status: i32,
        ssi_int: i32, ssi_ptr: u64, rest: [u8; 72],
    }
}
