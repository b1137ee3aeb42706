//! A running guest.

use std::fmt;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::host::Data;
use crate::kernel::{Guest, LayerStates};
use crate::process::Spawned;
use crate::{Error, ExitStatus, KillHandle};

/// A guest that [`Command::spawn`](crate::Command::spawn) has started.
///
/// Dropping it kills the guest, which would otherwise live on inside your
/// process with no way to reach it.
#[derive(Debug)]
pub struct Child {
    /// The guest's standard input, if it is [piped](crate::Stdio::piped).
    pub stdin: Option<PipeWriter>,
    /// The guest's standard output, if it is piped.
    pub stdout: Option<PipeReader>,
    /// The guest's standard error, if it is piped.
    pub stderr: Option<PipeReader>,
    /// Exactly one of these two is set.
    guest: Option<Running>,
    status: Option<ExitStatus>,
    kill_handle: KillHandle,
    layers: LayerStates,
}

pub(crate) enum Running {
    Here(Guest<Data>),
    Apart(Spawned),
}

impl Running {
    fn is_finished(&mut self) -> bool {
        match self {
            Self::Here(guest) => guest.is_finished(),
            Self::Apart(process) => process.is_finished(),
        }
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Here(guest) => guest.fmt(f),
            Self::Apart(process) => f.debug_tuple("Process").field(&process.id()).finish(),
        }
    }
}

/// What a guest left behind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// What it wrote to standard output, if that was captured.
    pub stdout: Vec<u8>,
    /// What it wrote to standard error, if that was captured.
    pub stderr: Vec<u8>,
    /// What its layers recorded.
    pub layers: LayerStates,
}

impl Child {
    pub(crate) fn new(
        guest: Running,
        layers: LayerStates,
        [stdin, stdout, stderr]: [Option<OwnedFd>; 3],
    ) -> Self {
        let (stdin, stdout, stderr) =
            (stdin.map(Into::into), stdout.map(Into::into), stderr.map(Into::into));
        let kill_handle = match &guest {
            Running::Here(guest) => guest.kill_handle(),
            Running::Apart(process) => process.kill_handle(),
        };
        Self { stdin, stdout, stderr, guest: Some(guest), status: None, kill_handle, layers }
    }

    /// Ends the guest as `SIGKILL` would, without waiting for it.
    pub fn kill(&self) {
        self.kill_handle.kill();
    }

    /// Sends a Linux guest a signal, such as 15 for `SIGTERM`. It does nothing to a
    /// guest that has ended. Any other guest has no handlers, so the default action is taken.
    ///
    /// # Errors
    ///
    /// If the number is no signal's, or the signal would stop a guest that shares
    /// your process.
    pub fn signal(&self, signal: i32) -> io::Result<()> {
        match &self.guest {
            Some(Running::Here(guest)) => guest.signal(signal),
            Some(Running::Apart(process)) => process.signal(signal),
            None => Ok(()),
        }
    }

    /// The id of the guest's process, if it has [its own](crate::Isolation::Process) and
    /// has not been waited for.
    pub fn id(&self) -> Option<u32> {
        match &self.guest {
            Some(Running::Apart(process)) => Some(process.id()),
            _ => None,
        }
    }

    /// A handle with which another thread can kill the guest while this one waits.
    pub fn kill_handle(&self) -> KillHandle {
        self.kill_handle.clone()
    }

    /// What the guest's layers have recorded so far.
    pub fn layers(&self) -> &LayerStates {
        &self.layers
    }

    /// Closes [`stdin`](Self::stdin), and waits for the guest to end.
    ///
    /// # Panics
    ///
    /// Passes on the panic of a layer.
    pub fn wait(&mut self) -> ExitStatus {
        self.stdin = None;
        match self.guest.take() {
            Some(Running::Here(guest)) => self.status = Some(ExitStatus::new(guest.join().0)),
            Some(Running::Apart(process)) => self.status = Some(process.wait()),
            None => {}
        }
        self.status.clone().expect("a layer panicked in this guest")
    }

    /// The guest's status, if it has ended.
    pub fn try_wait(&mut self) -> Option<ExitStatus> {
        self.guest.as_mut().is_none_or(Running::is_finished).then(|| self.wait())
    }

    /// As [`wait`](Self::wait), and reads the piped output streams meanwhile.
    pub fn wait_with_output(mut self) -> Result<Output, Error> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let status = self.wait_copying([&mut stdout, &mut stderr])?;
        Ok(Output { status, stdout, stderr, layers: self.layers.clone() })
    }

    /// Reads both pipes as they fill, so that the guest never waits on one while
    /// we wait on the other.
    pub(crate) fn wait_copying(
        &mut self,
        mut to: [&mut dyn Write; 2],
    ) -> Result<ExitStatus, Error> {
        // A guest can pass a pipe to another process, which keeps it open.
        const CHECK_GUEST: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

        self.stdin = None;
        let mut pipes = [self.stdout.take(), self.stderr.take()];
        let mut ended = false;
        while !ended && pipes.iter().any(Option::is_some) {
            ended = self.guest.as_mut().is_none_or(Running::is_finished);
            let timeout = if ended { Timespec::default() } else { CHECK_GUEST };
            copy_available(&mut pipes, &mut to, &timeout).map_err(Error::Stdio)?;
        }
        Ok(self.wait())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Waits for either pipe, copies what both hold, and closes one that has ended.
fn copy_available(
    pipes: &mut [Option<PipeReader>; 2],
    to: &mut [&mut dyn Write; 2],
    timeout: &Timespec,
) -> io::Result<()> {
    let mut open: Vec<_> =
        pipes.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
    rustix::io::retry_on_intr(|| poll(&mut open, Some(timeout)))?;
    let events: Vec<_> = open.iter().map(PollFd::revents).collect();
    let open = pipes.iter_mut().zip(to).filter(|(pipe, _)| pipe.is_some());
    for ((slot, to), events) in open.zip(events) {
        let Some(pipe) = slot else { continue };
        let available = rustix::io::ioctl_fionread(&*pipe)?;
        io::copy(&mut pipe.take(available), to)?;
        if events.contains(PollFlags::HUP) {
            *slot = None;
        }
    }
    Ok(())
}
