//! A guest that has its process to itself, as its host sees it.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::Signaller;
use crate::exit::Ending;
use crate::limits::Mirror;
use crate::stop::{Control, Deadline, Family, Lifeline};
use crate::sys::children;
use crate::{Exit, KillHandle, Usage};

/// What the new process has to be given, for [`take_over`](super::take_over).
pub struct Ties {
    /// When this pipe ends, so does the guest.
    pub lifeline: OwnedFd,
    /// The guest's usage is written here.
    pub mirror: OwnedFd,
}

/// A guest's first process. Dropping this kills the guest, and waits for that process.
pub struct Remote {
    control: Arc<Control>,
    id: Pid,
    mirror: Mirror,
    started: Instant,
    deadline: Option<Deadline>,
    is_reaped: bool,
}

impl Remote {
    /// With `own_group`, the process leads a new process group, which is killed with it.
    pub fn spawn(mut command: Command, own_group: bool) -> io::Result<(Self, Ties)> {
        let (lifeline, held) = Lifeline::pipe()?;
        let mirror = memfd_create("thinwall-usage", MemfdFlags::CLOEXEC)?;
        let ties = Ties { lifeline, mirror: mirror.try_clone()? };
        if own_group {
            command.process_group(0);
        }
        let mut child = command.spawn()?;
        let id = Pid::from_child(&child);
        let family = Family::new(id, own_group, held)
            .inspect_err(|_| _ = child.kill().and_then(|()| child.wait()))?;
        let (control, mirror) = (Arc::new(Control::of_family(family)), mirror.into());
        let started = Instant::now();
        Ok((Self { control, id, mirror, started, deadline: None, is_reaped: false }, ties))
    }

    /// To be called once the guest runs.
    pub fn start_clock(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.started = Instant::now();
        self.deadline = timeout.map_or(Ok(None), |it| Deadline::after(it, &self.control))?;
        Ok(())
    }

    /// That of the process.
    pub fn id(&self) -> u32 {
        self.id.as_raw_pid().cast_unsigned()
    }

    /// A handle with which any thread can kill the guest.
    pub fn kill_handle(&self) -> KillHandle {
        KillHandle(Arc::clone(&self.control))
    }

    /// It signals the first process alone.
    pub fn signaller(&self) -> Signaller {
        Signaller::apart(&self.control)
    }

    /// Leaves the process a zombie, whose id no other group can take.
    fn has_ended(&self, options: WaitIdOptions) -> bool {
        let options = options | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        !matches!(retry_on_intr(|| waitid(WaitId::Pid(self.id), options)), Ok(None))
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_finished(&self) -> bool {
        self.has_ended(WaitIdOptions::NOHANG)
    }

    /// Waits for the first process, and then kills what is left of the guest.
    pub fn wait(mut self) -> (io::Result<Exit>, Usage) {
        self.has_ended(WaitIdOptions::empty());
        self.deadline = None;
        let (ended, reaped) = self.end();
        let mut usage = self.mirror.usage();
        if usage.wall_time.is_zero() {
            usage.wall_time = ended.saturating_duration_since(self.started);
        }
        let exit = reaped.map(|(status, cpu_time)| {
            usage.cpu_time = cpu_time;
            let timed_out = self.control.check() == Err(Ending::Exit(Exit::TimedOut));
            match status.signal() {
                Some(libc::SIGKILL) if timed_out => Exit::TimedOut,
                Some(signal) => Exit::Signal(signal),
                None => Exit::Code(status.code().unwrap_or(0)),
            }
        });
        (exit, usage)
    }

    fn end(&mut self) -> (Instant, io::Result<(ExitStatus, Duration)>) {
        self.is_reaped = true;
        (self.control.family().map_or_else(Instant::now, Family::kill), children::reap(self.id))
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if !self.is_reaped {
            let _ = self.end();
        }
    }
}
