//! Stops all the processes of a guest that a host has spawned.
//!
//! Native programs are reached through the guest's process group. A Wasm process can
//! leave that, as a shell's jobs do, so each also holds a [`Lifeline`].

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use rustix::fs::{self, Mode, OFlags};
use rustix::process::{self, Pid, PidfdFlags, Signal, pidfd_send_signal};
use thinwall_abi::Errno;

use crate::sys::{children, errno, process as real};
use crate::{lock, procfs};

pub(crate) struct Family {
    /// A pidfd.
    first: OwnedFd,
    group: Option<Pid>,
    lifeline: Mutex<Option<PipeWriter>>,
    killed: OnceLock<Instant>,
}

impl Family {
    pub(crate) fn new(first: Pid, leads_group: bool, lifeline: PipeWriter) -> io::Result<Self> {
        Ok(Self {
            first: process::pidfd_open(first, PidfdFlags::empty())?,
            group: leads_group.then_some(first),
            lifeline: Mutex::new(Some(lifeline)),
            killed: OnceLock::new(),
        })
    }

    pub(crate) fn signal(&self, signal: i32) -> Result<(), Errno> {
        match pidfd_send_signal(&self.first, real::signal_from(signal).ok_or(Errno::EINVAL)?) {
            Err(error) if error != rustix::io::Errno::SRCH => Err(errno(error)),
            _ => Ok(()),
        }
    }

    /// Acts only once, and returns when that was. Call it before reaping the first
    /// process, whose id can then become that of a stranger's group.
    pub(crate) fn kill(&self) -> Instant {
        *self.killed.get_or_init(|| {
            // This fails if the embedder has reaped it.
            if pidfd_send_signal(&self.first, Signal::KILL).is_ok()
                && let Some(group) = self.group
            {
                let _ = process::kill_process_group(group, Signal::KILL);
            }
            *lock(&self.lifeline) = None;
            Instant::now()
        })
    }
}

/// The reading end of a pipe that only the host can write to. When the host lets go
/// of it, or dies, Linux kills this process.
pub(crate) struct Lifeline(OwnedFd);

impl Lifeline {
    pub(crate) fn pipe() -> io::Result<(OwnedFd, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        // A guest that has changed its user must still be able to open it.
        fs::fchmod(&reader, Mode::RUSR | Mode::RGRP | Mode::ROTH)?;
        Ok((reader.into(), writer))
    }

    pub(crate) fn hold(reader: OwnedFd) -> io::Result<Self> {
        children::die_with(reader.as_fd())?;
        if rustix::io::read(&reader, &mut [0]) == Ok(0) {
            real::die_of(libc::SIGKILL);
        }
        Ok(Self(reader))
    }

    /// An open file signals one process, so a child has to open the pipe again.
    /// Without procfs it cannot, and only its process group holds it.
    pub(crate) fn after_fork(&self) {
        let path = procfs::host_path(self.0.as_raw_fd(), b"");
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        if procfs::is_mounted()
            && let Ok(reader) = fs::open(&path, flags, Mode::empty())
            && let Ok(own) = Self::hold(reader)
        {
            let _ = real::put(self.0.as_raw_fd(), own.0.as_fd(), false);
        }
    }
}
