//! The server's calls on Linux.

use std::io;
pub(crate) use std::os::fd::OwnedFd as Fd;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::net::SocketFlags;

pub(crate) enum Interest {
    Read,
    Write,
}

#[derive(Default)]
pub(crate) struct Poller(());

impl Poller {
    /// Adds the positions of those that are ready.
    pub(crate) fn wait<'a>(
        &mut self,
        interests: impl Iterator<Item = (&'a Fd, Interest)>,
        ready: &mut Vec<usize>,
    ) -> io::Result<()> {
        let entry = |(fd, interest)| match interest {
            Interest::Read => PollFd::new(fd, PollFlags::IN),
            Interest::Write => PollFd::new(fd, PollFlags::OUT),
        };
        let mut entries: Vec<_> = interests.map(entry).collect();
        rustix::event::poll(&mut entries, None)?;
        ready.extend((0..entries.len()).filter(|index| !entries[*index].revents().is_empty()));
        Ok(())
    }
}

pub(crate) fn accept(listener: &Fd) -> io::Result<Fd> {
    Ok(rustix::net::accept_with(listener, SocketFlags::NONBLOCK)?)
}

pub(crate) fn open(directory: &Fd, path: &str) -> io::Result<Fd> {
    Ok(rustix::fs::openat(directory, path, OFlags::RDONLY, Mode::empty())?)
}

pub(crate) fn read(fd: &Fd, buffer: &mut [u8]) -> io::Result<usize> {
    Ok(rustix::io::read(fd, buffer)?)
}

pub(crate) fn write(fd: &Fd, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::io::write(fd, bytes)?)
}
