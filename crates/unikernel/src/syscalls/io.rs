//! Calls on a descriptor of any kind.

use thinwall_abi::consts::*;
use thinwall_abi::layout::{Stat, Termios};
use thinwall_abi::{Errno, args};
use zerocopy::FromZeros;

use super::descriptors::Descriptor;
use super::{Call, File, Result};
use crate::fs::{Kind, Node};
use crate::streams;

fn unsigned(offset: i64) -> Result {
    offset.try_into().or(Err(Errno::EINVAL))
}

impl Descriptor {
    fn read(&mut self, into: &mut [u8], offset: Option<usize>) -> Result {
        match (self.waiting(), &mut self.file) {
            (_, File::Stream(stream)) => streams::read(*stream, into, offset.map(|it| it as u64)),
            (_, File::Node(file)) => file.read(into, offset),
            _ if offset.is_some() => Err(Errno::ESPIPE),
            (waiting, File::Socket(socket)) => socket.receive(into, waiting).map(|it| it.len),
        }
    }

    fn write(&mut self, bytes: &[u8], offset: Option<usize>) -> Result {
        match (self.waiting(), &mut self.file) {
            (_, File::Node(file)) => file.write(bytes, offset, self.flags & O_APPEND != 0),
            _ if offset.is_some() => Err(Errno::ESPIPE),
            (_, File::Stream(stream)) => streams::write(*stream, bytes),
            (waiting, File::Socket(socket)) => socket.send(bytes, None, waiting),
        }
    }

    /// Its node, if that is a file whose length it may change.
    fn resizable(&self) -> Option<&Node> {
        let File::Node(file) = &self.file else { return None };
        let is_writable = self.flags & O_ACCMODE != O_RDONLY;
        (is_writable && matches!(file.node.kind, Kind::File(_))).then_some(&file.node)
    }
}

pub(super) fn read(Call { memory, fds }: Call<'_>, args: args::read) -> Result {
    fds.opened_for(args.fd, O_RDONLY)?.read(memory.data(args.buf, args.count)?, None)
}

pub(super) fn pread64(Call { memory, fds }: Call<'_>, args: args::pread64) -> Result {
    let offset = Some(unsigned(args.offset)?);
    fds.opened_for(args.fd, O_RDONLY)?.read(memory.data(args.buf, args.count)?, offset)
}

pub(super) fn write(Call { memory, fds }: Call<'_>, args: args::write) -> Result {
    fds.opened_for(args.fd, O_WRONLY)?.write(memory.data(args.buf, args.count)?, None)
}

pub(super) fn pwrite64(Call { memory, fds }: Call<'_>, args: args::pwrite64) -> Result {
    let offset = Some(unsigned(args.offset)?);
    fds.opened_for(args.fd, O_WRONLY)?.write(memory.data(args.buf, args.count)?, offset)
}

fn read_vector(Call { memory, fds }: Call<'_>, args: args::readv, offset: Option<usize>) -> Result {
    let descriptor = fds.opened_for(args.fd, O_RDONLY)?;
    // A second read of anything else could block.
    let repeats = matches!(descriptor.file, File::Node(_));
    let iovecs = memory.iovecs(args.iov.address(), unsigned(args.iovcnt.into())?)?;
    if iovecs.is_empty() {
        return Ok(0);
    }
    iovecs.scatter(memory, repeats, |into, done| descriptor.read(into, offset.map(|it| it + done)))
}

pub(super) fn readv(call: Call<'_>, args: args::readv) -> Result {
    read_vector(call, args, None)
}

pub(super) fn preadv(
    call: Call<'_>,
    args::preadv { fd, iov, iovcnt, offset, .. }: args::preadv,
) -> Result {
    read_vector(call, args::readv { fd, iov, iovcnt }, Some(unsigned(offset)?))
}

fn write_vector(
    Call { memory, fds }: Call<'_>,
    args: args::writev,
    offset: Option<usize>,
) -> Result {
    let descriptor = fds.opened_for(args.fd, O_WRONLY)?;
    let iovecs = memory.iovecs(args.iov.address(), unsigned(args.iovcnt.into())?)?;
    iovecs.gather(memory, |bytes, done| descriptor.write(bytes, offset.map(|it| it + done)))
}

pub(super) fn writev(call: Call<'_>, args: args::writev) -> Result {
    write_vector(call, args, None)
}

pub(super) fn pwritev(
    call: Call<'_>,
    args::pwritev { fd, iov, iovcnt, offset, .. }: args::pwritev,
) -> Result {
    write_vector(call, args::writev { fd, iov, iovcnt }, Some(unsigned(offset)?))
}

pub(super) fn lseek(call: Call<'_>, args::lseek { fd, offset, whence }: args::lseek) -> Result {
    match &mut call.fds.get(fd)?.file {
        File::Stream(stream) => streams::seek(*stream, offset, whence).map(|it| it as usize),
        File::Node(file) => file.seek(offset, whence),
        File::Socket(_) => Err(Errno::ESPIPE),
    }
}

pub(super) fn close(call: Call<'_>, args: args::close) -> Result {
    call.fds.remove(args.fd).map(|_| 0)
}

pub(super) fn fstat(Call { memory, fds }: Call<'_>, args: args::fstat) -> Result {
    let (kind, st_size) = match &fds.any(args.fd)?.file {
        File::Node(file) => return memory.put(args.statbuf, &file.node.stat()),
        File::Stream(stream) => streams::describe(*stream).map(|it| (it.kind, it.size))?,
        File::Socket(_) => (S_IFSOCK, 0),
    };
    let (st_mode, st_ino) = (kind.cast_unsigned(), u64::from(args.fd.cast_unsigned()) + 1);
    memory.put(args.statbuf, &Stat { st_mode, st_ino, st_size, st_nlink: 1, ..Stat::new_zeroed() })
}

pub(super) fn fcntl(call: Call<'_>, args: args::fcntl) -> Result {
    const CHANGEABLE: i32 = O_APPEND | O_NONBLOCK;

    let Descriptor { file, flags } = call.fds.get(args.fd)?;
    match (args.cmd, file) {
        (F_GETFL, File::Stream(stream)) => unsigned(streams::describe(*stream)?.flags.into()),
        (F_GETFL, _) => unsigned((*flags).into()),
        (F_SETFL, File::Node(_) | File::Socket(_)) => {
            *flags = *flags & !CHANGEABLE | args.arg.int() & CHANGEABLE;
            Ok(0)
        }
        (F_GETPIPE_SZ, File::Stream(stream)) => {
            streams::describe(*stream)?.pipe_size.ok_or(Errno::EBADF)
        }
        (F_GETPIPE_SZ, _) => Err(Errno::EBADF),
        _ => Err(Errno::EINVAL),
    }
}

pub(super) fn ioctl(Call { memory, fds }: Call<'_>, args: args::ioctl) -> Result {
    let available = match (args.request, &fds.get(args.fd)?.file) {
        // WASI asks only whether it is a terminal.
        (TCGETS, File::Stream(stream)) if streams::describe(*stream)?.is_terminal => {
            return memory.put(args.arg.in_place(), &Termios::new_zeroed());
        }
        (FIONREAD, File::Stream(stream)) => streams::describe(*stream)?.available,
        (FIONREAD, File::Node(file)) => file.remaining(),
        (FIONREAD, File::Socket(socket)) => Some(socket.available()?),
        _ => None,
    };
    let available = available.ok_or(Errno::ENOTTY)?;
    memory.put(args.arg.in_place(), &i32::try_from(available).unwrap_or(i32::MAX))
}

pub(super) fn fsync(call: Call<'_>, args: args::fsync) -> Result {
    match &call.fds.get(args.fd)?.file {
        File::Stream(stream) => streams::sync(*stream).map(|()| 0),
        // As on tmpfs, memory is all that there is.
        File::Node(file) if !matches!(file.node.kind, Kind::Device(_)) => Ok(0),
        _ => Err(Errno::EINVAL),
    }
}

pub(super) fn fdatasync(call: Call<'_>, args: args::fdatasync) -> Result {
    fsync(call, args::fsync { fd: args.fd })
}

pub(super) fn fadvise(call: Call<'_>, args: args::fadvise) -> Result {
    call.fds.get(args.fd)?;
    unsigned(args.len).map(|_| 0)
}

pub(super) fn fallocate(call: Call<'_>, args: args::fallocate) -> Result {
    let (start, len) = (unsigned(args.offset)?, unsigned(args.len)?);
    if len == 0 || args.mode != 0 {
        return Err(Errno::EINVAL);
    }
    let node = call.fds.opened_for(args.fd, O_WRONLY)?.resizable().ok_or(Errno::ENODEV)?;
    args.offset.checked_add(args.len).ok_or(Errno::EFBIG)?;
    node.allocate(start..start + len).map(|()| 0)
}

pub(super) fn ftruncate(call: Call<'_>, args: args::ftruncate) -> Result {
    let len = unsigned(args.length)?;
    call.fds.get(args.fd)?.resizable().ok_or(Errno::EINVAL)?.resize(len).map(|()| 0)
}

pub(super) fn getdents64(Call { memory, fds }: Call<'_>, args: args::getdents64) -> Result {
    match &mut fds.get(args.fd)?.file {
        File::Node(file) => file.list(memory.data(args.dirp, args.count)?),
        _ => Err(Errno::ENOTDIR),
    }
}
