//! The attributes of descriptors and files.

use thinwall_abi::Errno;

use crate::descriptor::{Descriptor, Origin};
use crate::errno::ENOTCAPABLE;
use crate::resolve::{Path, Room};
use crate::sys::guest::Region;
use crate::sys::linux::{self, Stat, Timespec};
use crate::wasi::rights::*;
use crate::wasi::{Filetype, fd_flags, follows, linux_flags};
use crate::{Address, Fd, Result, State};

type Fdstat = [u64; 3];
type Filestat = [u64; 8];

pub(crate) fn fd_fdstat_get(state: &mut State, fd: Fd, to: Address) -> Result {
    let (file, mut to) = (state.table.get(fd, 0)?, Region::new(to, size_of::<Fdstat>())?);
    let nature = file.nature()?;
    let fdstat: Fdstat = [
        nature.filetype as u64 | u64::from(file.flags) << 16,
        file.rights & nature.applicable,
        if nature.filetype == Filetype::Directory { file.inheriting } else { 0 },
    ];
    to.fill(&fdstat);
    Ok(())
}

pub(crate) fn fd_fdstat_set_flags(state: &mut State, fd: Fd, flags: u32) -> Result {
    state.table.change(fd, FD_FDSTAT_SET_FLAGS, |file| set_flags(file, flags))
}

fn set_flags(file: &mut Descriptor, flags: u32) -> Result {
    let on_linux = linux_flags(flags, fd_flags::ON_LINUX)?;
    let is_shared = file.is_shared();
    if is_shared {
        file.nature()?;
    }
    // Linux cannot change whether writes are synchronous, and the host shares a stream's flags.
    let changeable = fd_flags::NONBLOCK | if is_shared { 0 } else { fd_flags::APPEND };
    let fixed = file.flags & !changeable;
    if flags & !changeable & !fixed != 0 || fixed & !flags & fd_flags::APPEND != 0 {
        return Err(Errno::EOPNOTSUPP);
    } else if matches!(file.origin, Origin::Stream) && file.flags & !flags & fd_flags::NONBLOCK != 0
    {
        if linux::status_flags(file.linux)? & thinwall_abi::consts::O_NONBLOCK != 0 {
            return Err(Errno::EOPNOTSUPP);
        }
    } else if !is_shared {
        linux::set_status_flags(file.linux, on_linux)?;
    }
    file.flags = fixed | flags;
    Ok(())
}

pub(crate) fn fd_fdstat_set_rights(state: &mut State, fd: Fd, base: u64, passed: u64) -> Result {
    state.table.change(fd, 0, |file| {
        // This can still add to a stream's rights.
        file.nature()?;
        if base & !file.rights != 0 || passed & !file.inheriting != 0 {
            return Err(ENOTCAPABLE);
        }
        (file.rights, file.inheriting) = (base, passed);
        Ok(())
    })
}

#[inline(always)]
fn report(stat: &Stat, mut to: Region) {
    let filestat: Filestat = [
        stat.device,
        stat.inode,
        Filetype::of_mode(stat.mode) as u64,
        stat.links,
        stat.size,
        stat.accessed.to_nanos(),
        stat.modified.to_nanos(),
        stat.changed.to_nanos(),
    ];
    to.fill(&filestat);
}

#[inline(always)]
pub(crate) fn fd_filestat_get(state: &mut State, fd: Fd, to: Address) -> Result {
    let file = state.table.get(fd, FD_FILESTAT_GET)?;
    let to = Region::new(to, size_of::<Filestat>())?;
    linux::fstat(file.linux).map(|stat| report(&stat, to))
}

#[inline(always)]
pub(crate) fn path_filestat_get(
    state: &mut State,
    fd: Fd,
    lookup: u32,
    path: Address,
    len: usize,
    to: Address,
) -> Result {
    let (directory, follow) = (state.table.get(fd, PATH_FILESTAT_GET)?.linux, follows(lookup)?);
    let (to, mut room) = (Region::new(to, size_of::<Filestat>())?, Room::new());
    let path = Path::new(path, len, &mut room)?;
    path.stat(directory, follow, |stat| report(stat, to))
}

pub(crate) fn fd_filestat_set_size(state: &mut State, fd: Fd, size: i64) -> Result {
    linux::ftruncate(state.table.get(fd, FD_FILESTAT_SET_SIZE)?.linux, size)
}

pub(crate) fn fd_allocate(state: &mut State, fd: Fd, offset: i64, len: i64) -> Result {
    linux::fallocate(state.table.get(fd, FD_ALLOCATE)?.linux, offset, len)
}

/// `flags` has two bits for each time: to set it as given, and to set it to now.
fn times(accessed: u64, modified: u64, flags: u32) -> Result<[Timespec; 2]> {
    let time = |nanos, bits| match bits {
        0 => Ok(Timespec::OMIT),
        1 => Ok(Timespec::from_nanos(nanos)),
        2 => Ok(Timespec::NOW),
        _ => Err(Errno::EINVAL),
    };
    Ok([time(accessed, flags & 3)?, time(modified, flags >> 2)?])
}

pub(crate) fn fd_filestat_set_times(
    state: &mut State,
    fd: Fd,
    accessed: u64,
    modified: u64,
    flags: u32,
) -> Result {
    let file = state.table.get(fd, FD_FILESTAT_SET_TIMES)?;
    linux::utimensat(file.linux, None, &times(accessed, modified, flags)?, 0)
}

#[expect(clippy::too_many_arguments, reason = "the signature is WASI's")]
pub(crate) fn path_filestat_set_times(
    state: &mut State,
    fd: Fd,
    lookup: u32,
    path: Address,
    len: usize,
    accessed: u64,
    modified: u64,
    flags: u32,
) -> Result {
    let directory = state.table.get(fd, PATH_FILESTAT_SET_TIMES)?.linux;
    let (times, mut room) = (times(accessed, modified, flags)?, Room::new());
    Path::new(path, len, &mut room)?.set_times(directory, follows(lookup)?, &times)
}
