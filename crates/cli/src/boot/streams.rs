//! Makes the guest's calls on the command's own standard streams.

use std::io::IsTerminal;
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{self, SeekFrom};
use rustix::io::{self, Errno, Result, retry_on_intr};
use rustix::stdio::{stderr, stdin, stdout};
use thinwall::abi::boot::channel::{MAX_PART, Stream};
use thinwall::abi::consts::{S_IFMT, SEEK_CUR, SEEK_END, SEEK_SET};

fn get(stream: usize) -> Result<BorrowedFd<'static>> {
    [stdin(), stdout(), stderr()].get(stream).copied().ok_or(Errno::BADF)
}

pub(super) fn read(len: usize, offset: Option<u64>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len.min(MAX_PART)];
    let len = retry_on_intr(|| match offset {
        Some(offset) => io::pread(stdin(), &mut bytes, offset),
        None => io::read(stdin(), &mut bytes),
    })?;
    bytes.truncate(len);
    Ok(bytes)
}

pub(super) fn write(stream: usize, bytes: &[u8]) -> Result<u64> {
    let fd = if stream == 0 { Err(Errno::BADF) } else { get(stream) }?;
    retry_on_intr(|| io::write(fd, bytes)).map(|len| len as u64)
}

/// Output can only tell its offset, so that nothing can overwrite what the host has written.
pub(super) fn seek(stream: usize, offset: i64, whence: i32) -> Result<u64> {
    let position = match whence {
        _ if stream != 0 && (offset, whence) != (0, SEEK_CUR) => return Err(Errno::SPIPE),
        SEEK_SET => SeekFrom::Start(offset.cast_unsigned()),
        SEEK_CUR => SeekFrom::Current(offset),
        SEEK_END => SeekFrom::End(offset),
        _ => return Err(Errno::INVAL),
    };
    fs::seek(get(stream)?, position)
}

pub(super) fn sync(stream: usize) -> Result<()> {
    fs::fsync(get(stream)?)
}

pub(super) fn describe(stream: usize) -> Result<Stream> {
    let fd = get(stream)?;
    let status = fs::fstat(fd)?;
    Ok(Stream {
        kind: status.st_mode.cast_signed() & S_IFMT,
        size: status.st_size,
        flags: fs::fcntl_getfl(fd)?.bits().cast_signed(),
        is_terminal: fd.is_terminal(),
        available: io::ioctl_fionread(fd).ok().and_then(|len| len.try_into().ok()),
        pipe_size: rustix::pipe::fcntl_getpipe_size(fd).ok(),
    })
}

/// Which of these events each stream has. Given `other`, it waits until one has any, or that is readable.
pub(super) fn poll(events: [i16; 3], other: Option<BorrowedFd<'_>>) -> Result<[i16; 3]> {
    let watched = Vec::from_iter((0..3).filter(|stream| events[*stream] != 0));
    let mut fds = Vec::new();
    for &stream in &watched {
        let flags = PollFlags::from_bits_truncate(events[stream].cast_unsigned());
        fds.push(PollFd::from_borrowed_fd(get(stream)?, flags));
    }
    fds.extend(other.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
    let timeout = other.is_none().then(Timespec::default);
    retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))?;
    let mut happened = [0; 3];
    for (stream, fd) in watched.into_iter().zip(&fds) {
        happened[stream] = fd.revents().bits().cast_signed();
    }
    Ok(happened)
}
