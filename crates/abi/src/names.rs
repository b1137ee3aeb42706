//! The names of flags and values, for printing.

use core::fmt;

use crate::consts::{self, O_ACCMODE};

/// The names of an argument's values, or of its bits.
#[derive(Debug)]
pub struct Names(&'static [(&'static str, i32)]);

impl Names {
    /// The flags of `open`.
    pub const OPEN_FLAGS: &'static Self = OPEN_FLAGS;
    /// The flags for resolving of `openat2`.
    pub const RESOLVE_FLAGS: &'static Self = RESOLVE_FLAGS;
    /// The events of a `struct pollfd`.
    pub const POLL_EVENTS: &'static Self = POLL_EVENTS;
    /// The signals below the real-time range.
    pub const SIGNALS: &'static Self = SIGNALS;

    /// The name of exactly this value.
    pub fn get(&self, value: i32) -> Option<&'static str> {
        self.0.iter().find(|(_, known)| *known == value).map(|(name, _)| *name)
    }

    /// Prints a set of bits as C would spell it, such as `O_RDONLY|O_CLOEXEC`.
    pub fn flags(&self, value: i32) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let mut rest = value;
            let mut separator = "";
            // A name that covers several bits precedes the names of its parts.
            for &(name, bits) in self.0 {
                let present = match (name, bits) {
                    ("O_RDONLY", _) => value & O_ACCMODE == 0,
                    (_, 0) => value == 0,
                    _ => rest & bits == bits,
                };
                if present {
                    write!(f, "{separator}{name}")?;
                    rest &= !bits;
                    separator = "|";
                }
            }
            match (rest, separator) {
                (0, "") => f.write_str("0"),
                (0, _) => Ok(()),
                _ => write!(f, "{separator}{rest:#x}"),
            }
        })
    }
}

macro_rules! names {
    ($($set:ident = [$($name:ident),* $(,)?];)*) => {
        $(pub(crate) const $set: &Names = &Names(&[$((stringify!($name), consts::$name)),*]);)*
    };
}

names! {
    OPEN_FLAGS = [
        O_RDONLY, O_WRONLY, O_RDWR, O_CREAT, O_EXCL, O_NOCTTY, O_TRUNC, O_APPEND, O_NONBLOCK,
        O_SYNC, O_DSYNC, O_ASYNC, O_DIRECT, O_LARGEFILE, O_TMPFILE, O_DIRECTORY, O_NOFOLLOW,
        O_NOATIME, O_CLOEXEC, O_PATH,
    ];
    RESOLVE_FLAGS = [
        RESOLVE_NO_XDEV, RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS, RESOLVE_BENEATH,
        RESOLVE_IN_ROOT, RESOLVE_CACHED,
    ];
    AT_FLAGS = [AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW, AT_NO_AUTOMOUNT, AT_EMPTY_PATH];
    UNLINK_FLAGS = [AT_REMOVEDIR];
    ACCESS_FLAGS = [AT_EACCESS, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH];
    ACCESS_MODES = [R_OK, W_OK, X_OK, F_OK];
    RENAME_FLAGS = [RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_WHITEOUT];
    WHENCE = [SEEK_SET, SEEK_CUR, SEEK_END, SEEK_DATA, SEEK_HOLE];
    FLOCK_OPERATIONS = [LOCK_SH, LOCK_EX, LOCK_NB, LOCK_UN];
    FD_FLAGS = [FD_CLOEXEC];
    PROTECTIONS = [PROT_NONE, PROT_READ, PROT_WRITE, PROT_EXEC];
    MAP_FLAGS = [
        MAP_SHARED_VALIDATE, MAP_SHARED, MAP_PRIVATE, MAP_FIXED, MAP_ANONYMOUS, MAP_32BIT,
        MAP_GROWSDOWN, MAP_DENYWRITE, MAP_EXECUTABLE, MAP_LOCKED, MAP_NORESERVE, MAP_POPULATE,
        MAP_NONBLOCK, MAP_STACK, MAP_HUGETLB, MAP_FIXED_NOREPLACE,
    ];
    MREMAP_FLAGS = [MREMAP_MAYMOVE, MREMAP_FIXED, MREMAP_DONTUNMAP];
    MSYNC_FLAGS = [MS_ASYNC, MS_INVALIDATE, MS_SYNC];
    CLOCKS = [
        CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID,
        CLOCK_MONOTONIC_RAW, CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE, CLOCK_BOOTTIME,
        CLOCK_TAI,
    ];
    TIMER_FLAGS = [TIMER_ABSTIME];
    EPOLL_OPERATIONS = [EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD];
    POLL_EVENTS = [
        POLLIN, POLLPRI, POLLOUT, POLLERR, POLLHUP, POLLNVAL, POLLRDNORM, POLLRDBAND, POLLWRNORM,
        POLLWRBAND, POLLRDHUP,
    ];
    SOCKET_TYPES = [
        SOCK_SEQPACKET, SOCK_RAW, SOCK_STREAM, SOCK_DGRAM, SOCK_NONBLOCK, SOCK_CLOEXEC,
    ];
    MESSAGE_FLAGS = [
        MSG_OOB, MSG_PEEK, MSG_DONTROUTE, MSG_CTRUNC, MSG_TRUNC, MSG_DONTWAIT, MSG_EOR,
        MSG_WAITALL, MSG_ERRQUEUE, MSG_NOSIGNAL, MSG_MORE, MSG_CMSG_CLOEXEC,
    ];
    SHUTDOWN_MODES = [SHUT_RD, SHUT_WR, SHUT_RDWR];
    RESOURCES = [
        RLIMIT_CPU, RLIMIT_FSIZE, RLIMIT_DATA, RLIMIT_STACK, RLIMIT_CORE, RLIMIT_RSS,
        RLIMIT_NPROC, RLIMIT_NOFILE, RLIMIT_MEMLOCK, RLIMIT_AS,
    ];
    RUSAGE_TARGETS = [RUSAGE_CHILDREN, RUSAGE_SELF, RUSAGE_THREAD];
    SCHEDULERS = [SCHED_OTHER, SCHED_FIFO, SCHED_RR, SCHED_BATCH, SCHED_IDLE, SCHED_DEADLINE];
    RANDOM_FLAGS = [GRND_NONBLOCK, GRND_RANDOM, GRND_INSECURE];
    MASK_OPERATIONS = [SIG_BLOCK, SIG_UNBLOCK, SIG_SETMASK];
    SIGNALS = [
        SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGKILL, SIGUSR1,
        SIGSEGV, SIGUSR2, SIGPIPE, SIGALRM, SIGTERM, SIGSTKFLT, SIGCHLD, SIGCONT, SIGSTOP,
        SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGXCPU, SIGXFSZ, SIGVTALRM, SIGPROF, SIGWINCH, SIGIO,
        SIGPWR, SIGSYS,
    ];
    CREATION_FLAGS = [O_NONBLOCK, O_DIRECT, O_CLOEXEC];
    IO_FLAGS = [RWF_HIPRI, RWF_DSYNC, RWF_SYNC, RWF_NOWAIT, RWF_APPEND];
    SYNC_RANGE_FLAGS = [
        SYNC_FILE_RANGE_WAIT_BEFORE, SYNC_FILE_RANGE_WRITE, SYNC_FILE_RANGE_WAIT_AFTER,
    ];
    SPLICE_FLAGS = [SPLICE_F_MOVE, SPLICE_F_NONBLOCK, SPLICE_F_MORE];
    MEMFD_FLAGS = [MFD_CLOEXEC, MFD_ALLOW_SEALING, MFD_HUGETLB];
    CLOSE_RANGE_FLAGS = [CLOSE_RANGE_UNSHARE, CLOSE_RANGE_CLOEXEC];
    XATTR_FLAGS = [XATTR_CREATE, XATTR_REPLACE];
    INOTIFY_EVENTS = [
        IN_ACCESS, IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_CLOSE_NOWRITE, IN_OPEN, IN_MOVED_FROM,
        IN_MOVED_TO, IN_CREATE, IN_DELETE, IN_DELETE_SELF, IN_MOVE_SELF, IN_ONLYDIR,
        IN_DONT_FOLLOW, IN_MASK_ADD,
    ];
    MLOCK_FLAGS = [MLOCK_ONFAULT];
    PRIORITY_TARGETS = [PRIO_PROCESS, PRIO_PGRP, PRIO_USER];
    IO_PRIORITY_TARGETS = [IOPRIO_WHO_PROCESS, IOPRIO_WHO_PGRP, IOPRIO_WHO_USER];
    IPC_FLAGS = [IPC_CREAT, IPC_EXCL];
    QUEUE_FLAGS = [IPC_NOWAIT, MSG_NOERROR, MSG_EXCEPT];
    ATTACH_FLAGS = [SHM_RDONLY, SHM_RND, SHM_REMAP, SHM_EXEC];
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::string::ToString;

    use super::*;
    use crate::consts::*;

    #[test]
    fn flags_print_as_in_c() {
        let cases = [
            (OPEN_FLAGS, O_CLOEXEC, "O_RDONLY|O_CLOEXEC"),
            (OPEN_FLAGS, O_RDWR | O_TMPFILE | 1 << 30, "O_RDWR|O_TMPFILE|0x40000000"),
            (PROTECTIONS, 0, "PROT_NONE"),
            (SOCKET_TYPES, SOCK_SEQPACKET | SOCK_CLOEXEC, "SOCK_SEQPACKET|SOCK_CLOEXEC"),
            (AT_FLAGS, 0, "0"),
        ];
        for (names, value, text) in cases {
            assert_eq!(names.flags(value).to_string(), text);
        }
    }
}
