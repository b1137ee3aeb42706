//! The CPU time of a process and its descendants, as procfs gives it.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{fs, io};

/// Holds the first process's id in procfs, which may be that of another PID namespace than ours.
#[derive(Clone, Copy)]
pub(crate) struct ProcessTree(u32);

impl ProcessTree {
    pub(crate) fn new(pidfd: BorrowedFd<'_>) -> io::Result<Self> {
        let find = || {
            fs::metadata("/proc/thread-self/children").ok()?;
            let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()));
            about.ok()?.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok())
        };
        find().map(Self).ok_or_else(|| {
            io::Error::other(
                "a budget of CPU time for processes needs /proc, with CONFIG_PROC_CHILDREN",
            )
        })
    }

    /// Counts those that have been waited for, too. Each process is read before its children, so
    /// a child that is waited for meanwhile is missed until the next time, and never counted twice.
    pub(super) fn cpu_time(self) -> Duration {
        let (mut ticks, mut unread) = (0, vec![self.0]);
        while let Some(process) = unread.pop() {
            ticks += cpu_ticks(process).unwrap_or(0);
            let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten();
            for children in threads.flat_map(|it| fs::read_to_string(it?.path().join("children"))) {
                unread.extend(children.split_whitespace().flat_map(str::parse::<u32>));
            }
        }
        Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
    }
}

/// The sum of `utime`, `stime`, `cutime` and `cstime`.
fn cpu_ticks(process: u32) -> Option<u64> {
    /// The position of the first, among the fields after the command's name.
    const UTIME: usize = 11;

    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The name can hold anything.
    let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    fields.split_whitespace().skip(UTIME).take(4).map(|ticks| ticks.parse::<u64>().ok()).sum()
}
