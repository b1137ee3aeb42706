//! The CPU time of a process and its descendants, as procfs gives it.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{fs, io};

/// A CPU clock for a process tree. Each reading, or *look*, walks the tree in procfs.
pub(crate) struct TreeClock {
    /// The first process's id in procfs, which may be that of another PID namespace than ours.
    root: u32,
    /// Each process that was there at the last look.
    seen: HashMap<u32, Stat>,
    /// The ticks that processes which have gone had used themselves, when they were last seen.
    gone: u64,
}

/// A process's times from `/proc/PID/stat`, in clock ticks.
#[derive(Clone, Copy)]
struct Stat {
    /// When it started, which tells it from a later process with the same id.
    started: u64,
    own: u64,
    /// The CPU time of the children that it has waited for.
    children: u64,
}

impl TreeClock {
    pub(crate) fn new(pidfd: BorrowedFd<'_>) -> io::Result<Self> {
        let find = || {
            fs::metadata("/proc/thread-self/children").ok()?;
            let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()));
            about.ok()?.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok())
        };
        find().map(|root| Self { root, seen: HashMap::new(), gone: 0 }).ok_or_else(|| {
            io::Error::other(
                "a budget of CPU time for processes needs /proc, with CONFIG_PROC_CHILDREN",
            )
        })
    }

    /// The tree's CPU time so far.
    ///
    /// It is the larger of two sums, neither of which is ever too high. Linux's own leaves out a
    /// child that nobody waits for, as when `SIGCHLD` is ignored. Ours has only what the looks have
    /// seen.
    pub(super) fn cpu_time(&mut self) -> Duration {
        // Each process is read before its children, so a child that is waited for meanwhile is
        // missed until the next time, and never counted twice.
        let mut found = HashMap::new();
        let mut unread = vec![self.root];
        while let Some(process) = unread.pop() {
            found.extend(stat(process).map(|stat| (process, stat)));
            let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten();
            for children in threads.flat_map(|it| fs::read_to_string(it?.path().join("children"))) {
                unread.extend(children.split_whitespace().flat_map(str::parse::<u32>));
            }
        }
        let by_linux: u64 = found.values().map(|stat| stat.own + stat.children).sum();

        for (process, before) in self.seen.drain() {
            // The walk can miss an orphan that is being adopted.
            let now = found.get(&process).copied().or_else(|| stat(process));
            match now.filter(|now| now.started == before.started) {
                Some(now) => _ = found.insert(process, now),
                None => self.gone += before.own,
            }
        }
        self.seen = found;
        let by_looks = self.gone + self.seen.values().map(|stat| stat.own).sum::<u64>();
        let ticks = by_linux.max(by_looks);
        Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
    }
}

fn stat(process: u32) -> Option<Stat> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The command's name can hold anything. It is the second field in proc_pid_stat(5).
    let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let field = |number: usize| fields.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
    Some(Stat {
        started: field(22)?,
        own: field(14)? + field(15)?,
        children: field(16)? + field(17)?,
    })
}
