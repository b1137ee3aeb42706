//! Choosing syscalls by name and by group.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use thinwall_kernel::abi::{Group, Syscall, SyscallSet};

use crate::Error;

/// The name of each group in policies and options.
const GROUPS: &[(&str, Group)] = &[
    ("io", Group::Io),
    ("files", Group::Files),
    ("poll", Group::Poll),
    ("time", Group::Time),
    ("network", Group::Network),
    ("memory", Group::Memory),
    ("ipc", Group::Ipc),
    ("system", Group::System),
    ("credentials", Group::Credentials),
    ("threads", Group::Threads),
    ("processes", Group::Processes),
    ("signals", Group::Signals),
];

/// A choice of syscalls: a [`Syscall`], several, or text such as `"socket,@processes"`.
///
/// Naming a legacy call chooses its [modern form](Syscall::normalized), and so every call that has
/// that form: `open` is also `creat`, `openat` and `openat2`.
///
/// | Group | Calls |
/// |---|---|
/// | `@io` | Read, write, seek, sync, close and duplicate; pipes, `fstat`, `fcntl`, `ioctl` |
/// | `@files` | Opening and listing, whatever else takes a path, and a file's other attributes |
/// | `@poll` | `poll`, `select` and epoll |
/// | `@time` | Clocks, sleeping and timers |
/// | `@network` | Sockets of any family |
/// | `@memory` | `mmap` and its family |
/// | `@ipc` | System V objects and POSIX message queues |
/// | `@system` | Ids, limits, scheduling, `uname`, `getrandom`, `prctl` |
/// | `@credentials` | `setuid` and its family |
/// | `@threads` | `futex`, and ending a thread |
/// | `@processes` | `fork`, `execve`, waiting, process groups and sessions |
/// | `@signals` | Handling, masking and sending signals |
/// | `@all` | Every call |
///
/// Converting text with `into` never fails, but a mistake in the text then keeps the guest from
/// starting. To find the mistake sooner, `parse` the text.
#[derive(Clone, Debug)]
pub struct Calls(pub(crate) Chosen);

/// The contents of a [`Calls`]: for each row of the syscall table, whether it is chosen. Text that
/// did not parse leaves its error message instead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Chosen(Result<Vec<bool>, String>);

impl Chosen {
    #[inline]
    pub(crate) fn contains(&self, syscall: Syscall) -> bool {
        self.0.as_ref().is_ok_and(|rows| rows[syscall as usize])
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Syscall> {
        Syscall::ALL.iter().copied().filter(|syscall| self.contains(*syscall))
    }

    /// Fails if the choice came from text that did not parse.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.0.as_ref().map(drop).map_err(Error::new)
    }
}

/// The syscalls that one name stands for: a syscall, a `@group` or `@all`.
fn named(name: &str) -> Result<SyscallSet, Error> {
    let group = |name: &str| {
        let &(_, group) = GROUPS.iter().find(|(own, _)| *own == name)?;
        Some(Syscall::ALL.iter().copied().filter(|it| it.group() == Some(group)).collect())
    };
    let found = match name.strip_prefix('@') {
        Some("all") => Some(SyscallSet::all()),
        Some(name) => group(name),
        None => Syscall::from_name(name).map(|syscall| [syscall].into()),
    };
    found.ok_or_else(|| {
        Error::new(if name.starts_with('@') {
            let groups: Vec<_> = GROUPS.iter().map(|(name, _)| *name).collect();
            format!("there is no group {name:?}; there are @{} and @all", groups.join(", @"))
        } else if group(name).is_some() {
            format!("there is no syscall {name:?}; the group is spelled \"@{name}\"")
        } else if ["fd_", "path_", "sock_"].iter().any(|prefix| name.starts_with(prefix)) {
            format!("{name:?} is not a syscall; a trace shows those that WASI's functions make")
        } else {
            format!("there is no syscall {name:?}")
        })
    })
}

impl FromStr for Calls {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let sets = text.split(',').map(|name| named(name.trim())).collect::<Result<Vec<_>, _>>()?;
        Ok(sets.iter().flat_map(SyscallSet::iter).collect::<SyscallSet>().into())
    }
}

impl From<&str> for Calls {
    fn from(text: &str) -> Self {
        text.parse().unwrap_or_else(|error: Error| Self(Chosen(Err(error.to_string()))))
    }
}

impl From<SyscallSet> for Calls {
    fn from(set: SyscallSet) -> Self {
        let mut rows = vec![false; Syscall::ALL.len()];
        set.iter().for_each(|syscall| rows[syscall.normalized() as usize] = true);
        Self(Chosen(Ok(rows)))
    }
}

impl From<Syscall> for Calls {
    fn from(syscall: Syscall) -> Self {
        [syscall].into()
    }
}

impl<const N: usize> From<[Syscall; N]> for Calls {
    fn from(syscalls: [Syscall; N]) -> Self {
        SyscallSet::from(syscalls).into()
    }
}

#[cfg(test)]
mod tests {
    use thinwall_kernel::abi::Kind;

    use super::*;

    /// What each group means in a policy of format 1. A call that becomes supported may join a
    /// list. To move or remove one would change what stored policies do with it.
    #[rustfmt::skip]
    const FORMAT_1: [(&str, &str); GROUPS.len()] = [
        ("@io", "close close_range copy_file_range dup3 eventfd2 fadvise fallocate fcntl \
            fdatasync flock fstat fsync ftruncate ioctl lseek memfd_create pipe2 \
            pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readv \
            sendfile splice sync sync_file_range syncfs tee vmsplice write writev"),
        ("@files", "chdir chroot faccessat2 fchdir fchmod fchmodat fchown fchownat fgetxattr \
            flistxattr fremovexattr fsetxattr fstatfs getcwd getdents64 getxattr \
            inotify_add_watch inotify_init1 inotify_rm_watch lgetxattr linkat \
            listxattr llistxattr lremovexattr lsetxattr mkdirat mknodat newfstatat \
            openat readlinkat removexattr renameat2 setxattr statfs statx symlinkat \
            truncate umask unlinkat utimensat"),
        ("@poll", "epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 ppoll pselect6"),
        ("@time", "alarm clock_adjtime clock_getres clock_gettime clock_nanosleep clock_settime \
            getitimer gettimeofday setitimer settimeofday time timer_create timer_delete \
            timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime \
            timerfd_settime times"),
        ("@network", "accept4 bind connect getpeername getsockname getsockopt listen recvfrom \
            recvmsg sendmsg sendto setsockopt shutdown socket socketpair"),
        ("@memory", "brk madvise membarrier mincore mlock2 mlockall mmap mprotect mremap msync \
            munlock munlockall munmap process_vm_readv process_vm_writev ptrace"),
        ("@ipc", "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl \
            msgget msgrcv msgsnd semctl semget semtimedop shmat shmctl shmdt shmget"),
        ("@system", "capget getcpu getegid geteuid getgid getgroups getpgid getpid getppid \
            getpriority getrandom getresgid getresuid getrusage getsid gettid getuid \
            ioprio_get ioprio_set personality prctl prlimit64 sched_get_priority_max \
            sched_get_priority_min sched_getaffinity sched_getattr sched_getparam \
            sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr \
            sched_setparam sched_setscheduler sched_yield setdomainname sethostname \
            setpriority sysinfo syslog uname"),
        ("@credentials", "capset setfsgid setfsuid setgid setgroups setregid setresgid setresuid \
            setreuid setuid"),
        ("@threads", "exit exit_group futex futex_waitv get_robust_list set_robust_list \
            set_tid_address"),
        ("@processes", "execve fork pidfd_open setpgid setsid wait4 waitid"),
        ("@signals", "kill rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo \
            rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack \
            signalfd4 tgkill tkill"),
    ];

    #[test]
    fn each_group_means_what_it_does_in_stored_policies() {
        for (group, members) in FORMAT_1 {
            let mut found: Vec<_> = Calls::from(group).0.iter().map(Syscall::name).collect();
            found.sort_unstable();
            assert_eq!(found.join(" "), members, "{group}");
        }
    }

    #[test]
    fn every_supported_call_is_in_a_group() {
        for &syscall in Syscall::ALL.iter().filter(|syscall| syscall.is_supported()) {
            assert!(syscall.group().is_some(), "{syscall}");
            let has_path = syscall.kinds().iter().any(|kind| matches!(kind, Kind::Path));
            if has_path && syscall.normalized() != Syscall::execve {
                assert_eq!(syscall.group(), Some(Group::Files), "{syscall}");
            }
        }
    }
}
