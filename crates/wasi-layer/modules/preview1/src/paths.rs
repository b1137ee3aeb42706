//! Opening files, and making, moving and removing their names.

use core::ffi::CStr;

use thinwall_abi::Errno;
use thinwall_abi::consts::*;

use crate::descriptor::{Descriptor, Origin};
use crate::errno::ENOTCAPABLE;
use crate::resolve::{Path, Room};
use crate::sys::guest::{Place, Region};
use crate::sys::linux;
use crate::wasi::rights::*;
use crate::wasi::{fd_flags, follows, linux_flags};
use crate::{Address, Fd, Result, State};

/// Of the rights that are asked for, only those to read and to write count.
/// Toolchains disagree about the others, so the file gets all that it can inherit.
#[inline(always)]
#[expect(clippy::too_many_arguments, reason = "the signature is WASI's")]
pub(crate) fn path_open(
    state: &mut State,
    fd: Fd,
    lookup: u32,
    path: Address,
    len: usize,
    open_flags: u32,
    base: u64,
    _inheriting: u64,
    fd_flags: u32,
    opened: Address,
) -> Result {
    let directory = state.table.get(fd, PATH_OPEN)?;
    let (opened, mut room) = (Place::new(opened)?, Room::new());
    let (access, used) = match (base & (FD_READ | FD_READDIR) != 0, base & FD_WRITE != 0) {
        (true, true) => (O_RDWR, FD_READ | FD_WRITE),
        (false, true) => (O_WRONLY, FD_WRITE),
        (_, false) => (O_RDONLY, FD_READ),
    };
    let flags = access
        | linux_flags(open_flags, [O_CREAT, O_DIRECTORY, O_EXCL, O_TRUNC])?
        | linux_flags(fd_flags, fd_flags::ON_LINUX)?
        | if follows(lookup)? { 0 } else { O_NOFOLLOW };
    let path = Path::new(path, len, &mut room)?;
    check_open(directory, flags, base)?;

    let (parent, inheriting) = (directory.linux, directory.inheriting);
    let vacancy = state.table.vacancy()?;
    let origin = if flags & O_DIRECTORY == 0 { Origin::Other } else { Origin::OpenedAsDirectory };
    let rights = inheriting & (used | !(FD_READ | FD_WRITE));
    let mut file = Descriptor::new(path.open(parent, flags)?, origin, rights);
    (file.inheriting, file.flags) = (inheriting, fd_flags);
    opened.put(state.table.insert(vacancy, file));
    Ok(())
}

#[inline(always)]
fn check_open(directory: &mut Descriptor, flags: i32, asked: u64) -> Result {
    // Before 6.4, Linux creates a regular file and then fails.
    if flags & (O_CREAT | O_DIRECTORY) == O_CREAT | O_DIRECTORY {
        return Err(Errno::EINVAL);
    }
    if flags & O_CREAT != 0 {
        directory.require(PATH_CREATE_FILE)?;
    }
    if flags & O_TRUNC != 0 {
        directory.require(PATH_FILESTAT_SET_SIZE)?;
    }
    if asked & (FD_READ | FD_WRITE) & !directory.inheriting != 0 {
        Err(ENOTCAPABLE)
    } else {
        Ok(())
    }
}

/// Calls `change` with the directory that holds a path's last name, and that name.
fn with_name(
    directory: i32,
    (path, len): (Address, usize),
    change: impl FnOnce(i32, &CStr) -> Result,
) -> Result {
    let mut room = Room::new();
    let (parent, name) = Path::new(path, len, &mut room)?.split(directory)?;
    change(parent.fd(), name)
}

pub(crate) fn path_create_directory(state: &mut State, fd: Fd, path: Address, n: usize) -> Result {
    with_name(state.table.get(fd, PATH_CREATE_DIRECTORY)?.linux, (path, n), linux::mkdirat)
}

pub(crate) fn path_remove_directory(state: &mut State, fd: Fd, path: Address, n: usize) -> Result {
    let directory = state.table.get(fd, PATH_REMOVE_DIRECTORY)?.linux;
    with_name(directory, (path, n), |parent, name| linux::unlinkat(parent, name, AT_REMOVEDIR))
}

pub(crate) fn path_unlink_file(state: &mut State, fd: Fd, path: Address, len: usize) -> Result {
    let directory = state.table.get(fd, PATH_UNLINK_FILE)?.linux;
    with_name(directory, (path, len), |parent, name| linux::unlinkat(parent, name, 0))
}

pub(crate) fn path_rename(
    state: &mut State,
    old_fd: Fd,
    old: Address,
    old_len: usize,
    new_fd: Fd,
    new: Address,
    new_len: usize,
) -> Result {
    let from = state.table.get(old_fd, PATH_RENAME_SOURCE)?.linux;
    let to = state.table.get(new_fd, PATH_RENAME_TARGET)?.linux;
    with_name(from, (old, old_len), |from, old| {
        with_name(to, (new, new_len), |to, new| linux::renameat2(from, old, to, new))
    })
}

#[expect(clippy::too_many_arguments, reason = "the signature is WASI's")]
pub(crate) fn path_link(
    state: &mut State,
    old_fd: Fd,
    lookup: u32,
    old: Address,
    old_len: usize,
    new_fd: Fd,
    new: Address,
    new_len: usize,
) -> Result {
    let from = state.table.get(old_fd, PATH_LINK_SOURCE)?.linux;
    let to = state.table.get(new_fd, PATH_LINK_TARGET)?.linux;
    let (follow, mut room) = (follows(lookup)?, Room::new());
    Path::new(old, old_len, &mut room)?.link_source(from, follow, |from, old, flags| {
        with_name(to, (new, new_len), |to, new| linux::linkat(from, old, to, new, flags))
    })
}

/// An absolute target is refused: no guest could follow it, but the host might.
pub(crate) fn path_symlink(
    state: &mut State,
    target: Address,
    target_len: usize,
    fd: Fd,
    path: Address,
    len: usize,
) -> Result {
    let (directory, mut room) = (state.table.get(fd, PATH_SYMLINK)?.linux, Room::new());
    let target = Path::new(target, target_len, &mut room)?;
    with_name(directory, (path, len), |at, name| linux::symlinkat(target.unresolved(), at, name))
}

pub(crate) fn path_readlink(
    state: &mut State,
    fd: Fd,
    path: Address,
    len: usize,
    buffer: Address,
    buffer_len: usize,
    used: Address,
) -> Result {
    let directory = state.table.get(fd, PATH_READLINK)?.linux;
    let (buffer, used, mut room) =
        (Region::new(buffer, buffer_len)?, Place::new(used)?, Room::new());
    let path = Path::new(path, len, &mut room)?;
    path.read_link(directory, |at, name| linux::readlinkat(at, name, buffer))
        .map(|len| used.put(len))
}
