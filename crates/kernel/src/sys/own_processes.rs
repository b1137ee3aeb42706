//! Tells a confined guest's own processes from all others.
//!
//! They are the descendants of one subreaper, which no process can leave.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Access, AtFlags, Mode, OFlags};
use rustix::process::{self, Pid, WaitId, WaitIdOptions};

use crate::sys::getpid;

pub(crate) struct OwnProcesses {
    subreaper: i32,
    /// Whether the subreaper is the guest's first process, and not its monitor.
    is_guests: bool,
    /// The subreaper's directory in procfs, which no later process with its id has. It is `None` if
    /// procfs is missing, or has the ids of another PID namespace.
    directory: Option<OwnedFd>,
}

/// The id of a thread's process, and of that process's parent.
fn ids(thread: i32) -> Option<(i32, i32)> {
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok();
    field("Tgid:").zip(field("PPid:"))
}

/// The id of a process's group, or -1 if it has gone. It is 0 for a group outside this PID namespace,
/// which rustix cannot return.
pub(crate) fn getpgid(id: i32) -> i32 {
    // SAFETY: no pointers.
    unsafe { libc::getpgid(id) }
}

impl OwnProcesses {
    /// Call this in the guest's first process. Without a monitor, that becomes the subreaper.
    pub(crate) fn new(has_monitor: bool) -> io::Result<Self> {
        if !has_monitor {
            process::set_child_subreaper(Some(process::getpid()))?;
        }
        let subreaper = if has_monitor { Pid::as_raw(process::getppid()) } else { getpid() };
        let has_our_ids = fs::read_link("/proc/self").is_ok_and(|it| it == *getpid().to_string());
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let directory = rustix::fs::open(format!("/proc/{subreaper}"), flags, Mode::empty());
        Ok(Self {
            subreaper,
            is_guests: !has_monitor,
            directory: directory.ok().filter(|_| has_our_ids),
        })
    }

    /// Whether this process is their subreaper.
    pub(crate) fn starts_here(&self) -> bool {
        self.subreaper == getpid()
    }

    /// Whether the process or the thread with this id is the guest's.
    pub(crate) fn contains(&self, id: i32) -> bool {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let is_child =
            || Pid::from_raw(id).is_some_and(|it| process::waitid(WaitId::Pid(it), peek).is_ok());
        if id == getpid() || is_child() {
            return true;
        }
        let Some(directory) = &self.directory else { return false };
        let is_alive =
            || rustix::fs::accessat(directory, c"stat", Access::EXISTS, AtFlags::empty()).is_ok();
        let line = std::iter::successors(ids(id), |(_, parent)| ids(*parent));
        (0..).zip(line).any(|(depth, (process, _))| {
            process == getpid()
                || process == self.subreaper && (self.is_guests || depth > 0) && is_alive()
        })
    }

    /// The ids of all processes, or of those in a process group, each with whether it is the guest's.
    pub(crate) fn survey(&self, group: Option<i32>) -> Vec<(i32, bool)> {
        let listed = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let is_in_group = |id: &i32| group.is_none_or(|group| getpgid(*id) == group);
        let others = all.filter(|id| self.directory.is_some() && *id != getpid());
        others.chain([getpid()]).filter(is_in_group).map(|id| (id, self.contains(id))).collect()
    }

    /// Whether [`survey`](Self::survey) misses no process.
    pub(crate) fn sees_all(&self) -> bool {
        self.directory.is_some()
    }
}
