//! A guest in a subprocess, as its host sees it.

mod monitor;
mod tree;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::Instant;

use rustix::event::Timespec;
use rustix::process::Pid;

pub use self::monitor::fork_guest;
pub(super) use self::tree::ProcessTree;
use crate::exit::{Exit, StopReason};
use crate::limits::{Meter, SharedUsage, Startup, TimeLimits, Usage};
use crate::run::Signaller;
use crate::stop::{CpuClock, KillHandle, StopState, Watchdog};

/// A subprocess's link to its host. The host must send it to the new process, which passes it to
/// [`take_over`](super::take_over).
pub struct ParentLink {
    /// The file to which the guest's processes write their usage.
    pub shared_usage: OwnedFd,
}

/// A guest's processes. Dropping this kills them, and waits until they have gone.
pub struct Subprocess {
    stop: Arc<StopState>,
    tree: Arc<ProcessTree>,
    id: Pid,
    shared_usage: SharedUsage,
    started: Instant,
    watchdog: Option<Watchdog>,
    /// Records the hits of the limits that the host enforces from outside.
    meter: Arc<Meter>,
    is_reaped: bool,
}

impl Subprocess {
    /// Runs `command`, which becomes the monitor, and waits until it has forked the guest's first
    /// process.
    ///
    /// `send` must pass its socket to the new process, which must call [`fork_guest`] with it. With
    /// `own_group`, the guest leads a new process group.
    pub fn spawn(
        mut command: Command,
        own_group: bool,
        send: impl FnOnce(OwnedFd) -> io::Result<()>,
    ) -> io::Result<(Self, ParentLink)> {
        let (socket, theirs) = thinwall_os::seqpacket_pair()?;
        let shared_usage = OwnedFd::from(thinwall_os::memfd("thinwall-usage")?);
        let link = ParentLink { shared_usage: shared_usage.try_clone()? };
        if own_group {
            command.process_group(0);
        }
        let mut monitor = command.spawn()?;
        // The command's copies of the new process's descriptors would hide that process's death.
        drop(command);
        let (tree, id) = send(theirs)
            .and_then(|()| ProcessTree::new(Pid::from_child(&monitor), socket))
            .inspect_err(|_| _ = monitor.kill().and_then(|()| monitor.wait()))?;
        let tree = Arc::new(tree);
        let shared_usage = shared_usage.into();
        let killed = Arc::clone(&tree);
        let stop = Arc::new(StopState::of_processes(move || _ = killed.kill()));
        let started = Instant::now();
        let meter = Arc::default();
        Ok((
            Self { stop, tree, id, shared_usage, started, watchdog: None, meter, is_reaped: false },
            link,
        ))
    }

    /// Starts to measure the guest's time, and to enforce `limits`. Call this once the guest runs.
    pub fn start_watchdog(&mut self, limits: TimeLimits) -> io::Result<()> {
        self.started = Instant::now();
        let clock = CpuClock::Processes(Some(self.tree.monitor()));
        self.watchdog = Some(Watchdog::start(limits, clock, &self.stop, &self.meter)?);
        Ok(())
    }

    /// The process id of the guest's first process.
    pub fn id(&self) -> u32 {
        self.id.as_raw_pid().cast_unsigned()
    }

    /// A handle with which any thread can kill the guest.
    pub fn kill_handle(&self) -> KillHandle {
        self.stop.kill_handle()
    }

    /// A handle that sends signals to the guest's first process, and to none of its descendants.
    pub fn signaller(&self) -> Signaller {
        Signaller::subprocess(&self.tree)
    }

    /// Whether the first process has ended.
    pub fn is_finished(&self) -> bool {
        self.tree.first_ends(Some(&Timespec::default()))
    }

    /// Waits for the first process, and then kills what is left of the guest.
    pub fn wait(mut self, startup: Startup) -> (io::Result<Exit>, Usage) {
        self.tree.first_ends(None);
        self.watchdog = None;
        self.is_reaped = true;
        let killed = self.tree.kill();
        let report = self.tree.wait();
        let mut usage = self.shared_usage.usage();
        usage.startup = startup;
        self.meter.usage().limits_hit().for_each(|limit| usage.add_hit(limit));
        let exit = report.map(|report| {
            if usage.wall_time.is_zero() {
                let until_killed = killed.saturating_duration_since(self.started);
                usage.wall_time = until_killed.saturating_sub(report.dead_for);
            }
            usage.cpu_time = report.cpu_time;
            let timed_out = self.stop.check() == Err(StopReason::Exit(Exit::TimedOut));
            let status = ExitStatus::from_raw(report.status);
            match status.signal() {
                Some(libc::SIGKILL) if timed_out => Exit::TimedOut,
                Some(signal) => Exit::Signal(signal),
                None => Exit::Code(status.code().unwrap_or(0)),
            }
        });
        (exit, usage)
    }
}

impl Drop for Subprocess {
    fn drop(&mut self) {
        if !self.is_reaped {
            self.tree.kill();
            let _ = self.tree.wait();
        }
    }
}
