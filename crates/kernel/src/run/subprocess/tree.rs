//! The host's hold on the processes of a guest that it has spawned.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{Shutdown, shutdown};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, pidfd_open, pidfd_send_signal, waitid,
};
use thinwall_abi::Errno;

use super::monitor::{self, Report};
use crate::sys::{errno, process as real};

/// A guest's first process and its descendants, which the host reaches through the monitor.
pub(in crate::run) struct ProcessTree {
    /// A pidfd for the guest's first process.
    first: OwnedFd,
    /// A pidfd for the [`monitor`], which is that process's parent and the host's child.
    monitor: OwnedFd,
    /// The socket to the monitor. Shutting it down tells the monitor to kill the guest.
    socket: OwnedFd,
    killed: OnceLock<Instant>,
}

impl ProcessTree {
    /// Waits until the monitor has forked the guest's first process. Also returns that process's
    /// id.
    pub(in crate::run) fn new(monitor: Pid, socket: OwnedFd) -> io::Result<(Self, Pid)> {
        let id = Pid::from_raw(monitor::receive(&socket)?).ok_or(rustix::io::Errno::SRCH)?;
        let first = pidfd_open(id, PidfdFlags::empty())?;
        let monitor = pidfd_open(monitor, PidfdFlags::empty())?;
        Ok((Self { first, monitor, socket, killed: OnceLock::new() }, id))
    }

    /// Sends a signal to the first process. It is no error if that process has gone.
    pub(in crate::run) fn signal(&self, signal: i32) -> Result<(), Errno> {
        match pidfd_send_signal(&self.first, real::signal_from(signal).ok_or(Errno::EINVAL)?) {
            Err(error) if error != rustix::io::Errno::SRCH => Err(errno(error)),
            _ => Ok(()),
        }
    }

    /// A pidfd for the monitor, of which all the guest's processes are descendants.
    pub(in crate::run) fn monitor(&self) -> BorrowedFd<'_> {
        self.monitor.as_fd()
    }

    /// Waits for the first process to end, for at most `within`, and returns whether it has.
    pub(in crate::run) fn first_ends(&self, within: Option<&Timespec>) -> bool {
        let mut first = [PollFd::new(&self.first, PollFlags::IN)];
        retry_on_intr(|| poll(&mut first, within)) != Ok(0)
    }

    /// Kills all the processes without waiting. Only the first call acts, and every call returns
    /// the time of the first.
    pub(in crate::run) fn kill(&self) -> Instant {
        *self.killed.get_or_init(|| {
            let _ = pidfd_send_signal(&self.first, Signal::KILL);
            // Closing the socket would not do: a child that the host has forked has a copy.
            let _ = shutdown(&self.socket, Shutdown::Write);
            // The guest may have stopped the monitor, its parent, with `SIGSTOP`.
            let _ = pidfd_send_signal(&self.monitor, Signal::CONT);
            Instant::now()
        })
    }

    /// After [`kill`](Self::kill), waits until all the processes have gone.
    pub(super) fn wait(&self) -> io::Result<Report> {
        // This fails if the host reaps its children itself. The report arrives all the same.
        let monitor = self.monitor.as_fd();
        let _ = retry_on_intr(|| waitid(WaitId::PidFd(monitor), WaitIdOptions::EXITED));
        monitor::receive(&self.socket)
    }
}
