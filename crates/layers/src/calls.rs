//! Choosing syscalls by name and by group.

use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use thinwall_abi::Syscall::{self, *};
use thinwall_abi::SyscallSet;

use crate::Error;

/// The groups, as runs of the table's rows. Stored policies name these, so a syscall
/// stays in its group.
const GROUPS: &[(&str, &[RangeInclusive<Syscall>])] = &[
    ("io", &[read..=ftruncate, readahead..=copy_file_range, memfd_create..=fstat]),
    (
        "files",
        &[
            truncate..=truncate,
            openat..=creat,
            newfstatat..=chroot,
            inotify_init1..=inotify_rm_watch,
        ],
    ),
    ("poll", &[ppoll..=epoll_pwait2]),
    ("time", &[clock_gettime..=timer_delete]),
    ("network", &[socket..=recvmmsg]),
    ("memory", &[mmap..=process_vm_writev]),
    ("ipc", &[semget..=mq_getsetattr]),
    ("system", &[getpid..=getgroups, uname..=ioprio_set]),
    ("credentials", &[setuid..=setfsgid]),
    ("threads", &[futex..=exit_group]),
    ("processes", &[setpgid..=setsid, wait4..=execve]),
    ("signals", &[rt_sigaction..=rt_sigreturn]),
];

/// A choice of syscalls: a [`Syscall`], several, or text such as `"socket,@processes"`.
///
/// Naming a legacy call means its [modern form](Syscall::normalized), and so every call
/// that has that form: `open` is also `creat`, `openat` and `openat2`.
///
/// | Group | Calls |
/// |---|---|
/// | `@io` | Reading, writing, seeking, syncing, closing and duplicating; pipes, `fstat`, `fcntl`, `ioctl` |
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
/// Text that converts with `into` and has a mistake keeps the guest from starting. To
/// find that sooner, `parse` it.
#[derive(Clone, Debug)]
pub struct Calls(pub(crate) Chosen);

/// The rows of the table, or what was wrong with the text.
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

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.0.as_ref().map(drop).map_err(Error::new)
    }
}

fn named(name: &str) -> Result<SyscallSet, Error> {
    let group = |name: &str| {
        let (_, runs) = GROUPS.iter().find(|(own, _)| *own == name)?;
        let is_in =
            |it: &Syscall| it.normalized() == *it && runs.iter().any(|run| run.contains(it));
        Some(Syscall::ALL.iter().copied().filter(is_in).collect())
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
    use thinwall_abi::Kind;

    use super::*;

    fn groups_of(syscall: Syscall) -> Vec<&'static str> {
        let has = |name: &&str| Calls::from(&*format!("@{name}")).0.contains(syscall.normalized());
        GROUPS.iter().map(|(name, _)| *name).filter(has).collect()
    }

    #[test]
    fn every_supported_call_is_in_one_group() {
        for &syscall in Syscall::ALL.iter().filter(|syscall| syscall.is_supported()) {
            let groups = groups_of(syscall);
            assert_eq!(groups.len(), 1, "{syscall} is in {groups:?}");
            if syscall.kinds().iter().any(|kind| matches!(kind, Kind::Path)) && syscall != execve {
                assert_eq!(groups, ["files"], "{syscall}");
            }
        }
    }
}
