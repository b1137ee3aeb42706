//! Reading, writing and seeking, with one syscall for each call.

use thinwall_abi::Errno;
use thinwall_abi::consts::{SEEK_CUR, SEEK_END, SEEK_SET};

use crate::descriptor::Descriptor;
use crate::sys::guest::{Data, Place, Region, halves};
use crate::sys::linux::{self, PIPE_BUF, READABLE, WRITABLE};
use crate::wasi::Filetype;
use crate::wasi::rights::*;
use crate::{Address, Fd, Result, State};

#[inline(always)]
pub(crate) fn fd_read(state: &mut State, fd: Fd, iov: Address, n: usize, read: Address) -> Result {
    let (file, read) = (state.table.get(fd, FD_READ)?, Place::new(read)?);
    let data = Data::new(iov, n)?;
    if file.must_not_block() {
        file.check_ready(READABLE)?;
    }
    linux::read(file.linux, data, None).map(|count| read.put(count))
}

#[inline(always)]
pub(crate) fn fd_write(state: &mut State, fd: Fd, iov: Address, n: usize, done: Address) -> Result {
    let (file, done) = (state.table.get(fd, FD_WRITE)?, Place::new(done)?);
    let data =
        if file.must_not_block() { without_blocking(file, iov, n) } else { Data::new(iov, n) };
    linux::write(file.linux, data?, None).map(|count| done.put(count))
}

/// As much of the data as a stream will take at once.
#[cold]
fn without_blocking(file: &mut Descriptor, iovecs: Address, count: usize) -> Result<Data> {
    const MAX_IOVECS: usize = 1024;

    file.check_ready(WRITABLE)?;
    let takes_all =
        matches!(file.nature()?.filetype, Filetype::RegularFile | Filetype::DatagramSocket);
    if takes_all || count > MAX_IOVECS {
        return Data::new(iovecs, count);
    }
    let (mut rest, mut room) = (Region::array(iovecs, count, 8)?, PIPE_BUF);
    for whole in 0..count {
        match halves(Place::new(rest.take(8).address())?.get()) {
            (_, len) if len <= room => room -= len,
            (address, _) if room == PIPE_BUF => return Ok(Data::Buffer(address, room)),
            _ => return Data::new(iovecs, whole),
        }
    }
    Data::new(iovecs, count)
}

#[inline(always)]
pub(crate) fn fd_pread(
    state: &mut State,
    fd: Fd,
    iovecs: Address,
    count: usize,
    offset: i64,
    read: Address,
) -> Result {
    let (file, read) = (state.table.get(fd, FD_READ | FD_SEEK)?, Place::new(read)?);
    linux::read(file.linux, Data::new(iovecs, count)?, Some(offset)).map(|count| read.put(count))
}

#[inline(always)]
pub(crate) fn fd_pwrite(
    state: &mut State,
    fd: Fd,
    iovecs: Address,
    count: usize,
    offset: i64,
    done: Address,
) -> Result {
    let (file, done) = (state.table.get(fd, FD_WRITE | FD_SEEK)?, Place::new(done)?);
    linux::write(file.linux, Data::new(iovecs, count)?, Some(offset)).map(|count| done.put(count))
}

#[inline(always)]
pub(crate) fn fd_seek(state: &mut State, fd: Fd, offset: i64, whence: i32, to: Address) -> Result {
    let file = state.table.get(fd, 0)?;
    // The right to seek includes that to tell.
    if (offset, whence) != (0, SEEK_CUR) || file.rights & FD_TELL == 0 {
        file.require(FD_SEEK)?;
    }
    let position = Place::new(to)?;
    match whence {
        // A guest moves in a listing by cookies.
        _ if file.is_known_directory() => Err(Errno::EISDIR),
        SEEK_SET | SEEK_CUR | SEEK_END => {
            linux::lseek(file.linux, offset, whence).map(|offset| position.set(offset))
        }
        _ => Err(Errno::EINVAL),
    }
}

pub(crate) fn fd_tell(state: &mut State, fd: Fd, position: Address) -> Result {
    fd_seek(state, fd, 0, SEEK_CUR, position)
}

pub(crate) fn fd_advise(state: &mut State, fd: Fd, offset: i64, len: i64, advice: usize) -> Result {
    let file = state.table.get(fd, FD_ADVISE)?;
    linux::fadvise(file.linux, offset, len, *linux::ADVICE.get(advice).ok_or(Errno::EINVAL)?)
}

pub(crate) fn fd_datasync(state: &mut State, fd: Fd) -> Result {
    linux::fdatasync(state.table.get(fd, FD_DATASYNC)?.linux)
}

pub(crate) fn fd_sync(state: &mut State, fd: Fd) -> Result {
    linux::fsync(state.table.get(fd, FD_SYNC)?.linux)
}
