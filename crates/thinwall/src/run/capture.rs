//! Reads a guest's piped output into memory.

use std::io::{self, PipeReader};
use std::os::fd::AsFd;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionread, read, retry_on_intr};

use crate::kernel::LayerStates;
use crate::{ExitStatus, Limit, Output};

/// What has come through one pipe.
pub(crate) struct Capture {
    bytes: Vec<u8>,
    /// The most bytes to keep. With `None`, all output is read and dropped.
    limit: Option<usize>,
    /// Whether the guest has written more than the limit.
    is_cut: bool,
}

impl Capture {
    /// Makes the captures for standard output and standard error.
    pub(crate) fn pair(limit: Option<usize>) -> [Self; 2] {
        [(); 2].map(|()| Self { bytes: Vec::new(), limit, is_cut: false })
    }

    /// Reads once. After a result of 0 the pipe is to be closed, so that a guest
    /// which writes beyond the limit gets `EPIPE`.
    pub(crate) fn read(&mut self, pipe: impl AsFd) -> io::Result<usize> {
        self.bytes.try_reserve(if self.limit.is_some() { 4 << 10 } else { 64 << 10 })?;
        let len = retry_on_intr(|| read(&pipe, spare_capacity(&mut self.bytes)))?;
        self.is_cut |= self.limit.is_some_and(|limit| self.bytes.len() > limit);
        self.bytes.truncate(self.limit.unwrap_or(0));
        Ok(if self.is_cut { 0 } else { len })
    }

    /// Reads what the pipe holds now. End of file may never come, since a guest can pass
    /// the pipe to another process.
    pub(crate) fn read_rest(&mut self, pipe: impl AsFd) -> io::Result<()> {
        let mut left = ioctl_fionread(&pipe)?;
        while left > 0
            && let len @ 1.. = self.read(&pipe)?
        {
            left = left.saturating_sub(len as u64);
        }
        Ok(())
    }
}

impl Output {
    pub(crate) fn new(mut status: ExitStatus, captures: [Capture; 2], layers: LayerStates) -> Self {
        if captures.iter().any(|capture| capture.is_cut) {
            status.usage.add_hit(Limit::Output);
        }
        let [stdout, stderr] = captures.map(|capture| capture.bytes);
        Self { status, stdout, stderr, layers }
    }
}

/// Reads both pipes as they fill, so that the guest never waits on one while we wait
/// on the other.
pub(crate) fn read_both(
    mut pipes: [Option<PipeReader>; 2],
    captures: &mut [Capture; 2],
    has_ended: impl Fn() -> bool,
) -> io::Result<()> {
    const CHECK_GUEST: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

    while pipes.iter().any(Option::is_some) && !has_ended() {
        let mut open: Vec<_> =
            pipes.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        retry_on_intr(|| poll(&mut open, Some(&CHECK_GUEST)))?;
        let events: Vec<_> = open.iter().map(PollFd::revents).collect();
        let open = pipes.iter_mut().zip(&mut *captures).filter(|(pipe, _)| pipe.is_some());
        for ((slot, capture), events) in open.zip(events) {
            if let Some(pipe) = slot
                && !events.is_empty()
                && capture.read(pipe)? == 0
            {
                *slot = None;
            }
        }
    }
    let mut rest = pipes.iter().zip(captures);
    rest.try_for_each(|(pipe, capture)| pipe.as_ref().map_or(Ok(()), |it| capture.read_rest(it)))
}
