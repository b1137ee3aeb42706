//! A guest that has its process to itself, as its host sees it.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use rustix::event::Timespec;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::Pid;

use super::Signaller;
use crate::exit::Ending;
use crate::limits::{Meter, Mirror};
use crate::stop::{Control, CpuClock, Family, TimeLimits, Watchdog};
use crate::{Exit, KillHandle, Usage};

/// What the new process has to be given, for [`take_over`](super::take_over).
pub struct Ties {
    /// The guest's usage is written here.
    pub mirror: OwnedFd,
}

/// A guest's processes. Dropping this kills them, and waits until they have gone.
pub struct Remote {
    control: Arc<Control>,
    id: Pid,
    mirror: Mirror,
    started: Instant,
    watchdog: Option<Watchdog>,
    /// Has the limits that the host enforces from outside.
    meter: Arc<Meter>,
    is_reaped: bool,
}

impl Remote {
    /// The command must call [`fork_guest`](crate::stop::fork_guest) with the socket that `send`
    /// is given. With `own_group`, the guest leads a new process group.
    pub fn spawn(
        mut command: Command,
        own_group: bool,
        send: impl FnOnce(OwnedFd) -> io::Result<()>,
    ) -> io::Result<(Self, Ties)> {
        let (socket, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let mirror = OwnedFd::from(thinwall_os::memfd("thinwall-usage")?);
        let ties = Ties { mirror: mirror.try_clone()? };
        if own_group {
            command.process_group(0);
        }
        let mut subreaper = command.spawn()?;
        // Its copies of the new process's descriptors would hide that process's death.
        drop(command);
        let (family, id) = send(theirs)
            .and_then(|()| Family::new(Pid::from_child(&subreaper), socket))
            .inspect_err(|_| _ = subreaper.kill().and_then(|()| subreaper.wait()))?;
        let (control, mirror) = (Arc::new(Control::of_family(family)), mirror.into());
        let (started, meter) = (Instant::now(), Arc::default());
        Ok((Self { control, id, mirror, started, watchdog: None, meter, is_reaped: false }, ties))
    }

    /// To be called once the guest runs.
    pub fn start_clock(&mut self, limits: TimeLimits) -> io::Result<()> {
        self.started = Instant::now();
        let clock = CpuClock::Processes(Some(self.family().subreaper()));
        self.watchdog = Some(Watchdog::start(limits, clock, &self.control, &self.meter)?);
        Ok(())
    }

    /// That of the first process.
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

    fn family(&self) -> &Family {
        self.control.family().expect("`spawn` has given it one")
    }

    /// Whether the first process has ended.
    pub fn is_finished(&self) -> bool {
        self.family().first_ends(Some(&Timespec::default()))
    }

    /// Waits for the first process, and then kills what is left of the guest.
    pub fn wait(mut self) -> (io::Result<Exit>, Usage) {
        self.family().first_ends(None);
        self.watchdog = None;
        self.is_reaped = true;
        let killed = self.family().kill();
        let report = self.family().wait();
        let mut usage = self.mirror.usage();
        self.meter.usage().limits_hit().for_each(|limit| usage.add_hit(limit));
        let exit = report.map(|report| {
            if usage.wall_time.is_zero() {
                let until_killed = killed.saturating_duration_since(self.started);
                usage.wall_time = until_killed.saturating_sub(report.dead_for);
            }
            usage.cpu_time = report.cpu_time;
            let timed_out = self.control.check() == Err(Ending::Exit(Exit::TimedOut));
            match report.status.signal() {
                Some(libc::SIGKILL) if timed_out => Exit::TimedOut,
                Some(signal) => Exit::Signal(signal),
                None => Exit::Code(report.status.code().unwrap_or(0)),
            }
        });
        (exit, usage)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if !self.is_reaped {
            self.family().kill();
            let _ = self.family().wait();
        }
    }
}
