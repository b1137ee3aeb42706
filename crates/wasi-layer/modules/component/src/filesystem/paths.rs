//! The methods of `descriptor` that take a path.
//!
//! What may be changed depends on the mount alone. C libraries open directories without
//! `mutate-directory`, and then expect to change them.

use alloc::rc::Rc;
use core::ffi::CStr;
use core::mem::MaybeUninit;

use thinwall_abi::Errno;
use thinwall_abi::consts::*;
use thinwall_wasi_common::resolve::{Path, Room};
use thinwall_wasi_common::sys::linux;
use thinwall_wasi_common::sys::text::PATH_MAX;

use super::types::flags::*;
use super::types::{self, DescriptorStat, DescriptorType, NewTimestamp};
use super::{File, Result};
use crate::canon::lift::{List, Text};
use crate::canon::lower;
use crate::fd::Fd;

/// `open-flags`.
const CREATE: u8 = 1 << 0;
const DIRECTORY: u8 = 1 << 1;
const EXCLUSIVE: u8 = 1 << 2;
const TRUNCATE: u8 = 1 << 3;

/// Whether `path-flags` ask for a last symlink to be followed.
fn follows(path_flags: u8) -> bool {
    path_flags & 1 != 0
}

#[inline(never)]
fn to_path<'a>(text: &Text, room: &'a mut Room) -> core::result::Result<Path<'a>, Errno> {
    Path::of_bytes(text.get()?.as_bytes(), room)
}

#[inline(always)]
pub(crate) fn open(
    directory: Rc<File>,
    path_flags: u8,
    path: Text,
    open_flags: u8,
    flags: u8,
) -> Result<Rc<File>> {
    let changes = open_flags & (CREATE | TRUNCATE) != 0;
    // Before 6.4, Linux creates a regular file and then fails.
    if changes && open_flags & DIRECTORY != 0 {
        return Err(Errno::EINVAL.into());
    }
    // Guests count on these defaults, which are wasmtime-wasi's.
    let flags =
        flags & ALL | if flags & WRITE == 0 { READ } else { 0 } | if changes { WRITE } else { 0 };
    let access = match flags & (READ | WRITE) {
        READ => O_RDONLY,
        WRITE => O_WRONLY,
        _ => O_RDWR,
    };
    let when = |bits: u8, flag: i32| if bits == 0 { 0 } else { flag };
    let on_linux = access
        | when(open_flags & CREATE, O_CREAT)
        | when(open_flags & DIRECTORY, O_DIRECTORY)
        | when(open_flags & EXCLUSIVE, O_EXCL)
        | when(open_flags & TRUNCATE, O_TRUNC)
        | when(flags & (FILE_INTEGRITY_SYNC | REQUESTED_WRITE_SYNC), O_SYNC)
        | when(flags & DATA_INTEGRITY_SYNC, O_DSYNC)
        | if follows(path_flags) { 0 } else { O_NOFOLLOW };

    let mut room = Room::new();
    let path = to_path(&path, &mut room)?;
    let fd = Fd::open(|| path.open(directory.fd(), on_linux))?;
    let kind = (open_flags & DIRECTORY != 0).then_some(DescriptorType::Directory);
    Ok(Rc::new(File::new(fd, flags, kind)))
}

#[inline(always)]
pub(crate) fn stat(directory: Rc<File>, flags: u8, path: Text) -> Result<DescriptorStat> {
    Ok(to_path(&path, &mut Room::new())?.stat(
        directory.fd(),
        follows(flags),
        types::descriptor_stat,
    )?)
}

pub(crate) fn metadata_hash(directory: Rc<File>, flags: u8, path: Text) -> Result<[u64; 2]> {
    Ok(to_path(&path, &mut Room::new())?.stat(
        directory.fd(),
        follows(flags),
        types::metadata_hash,
    )?)
}

pub(crate) fn set_times(
    directory: Rc<File>,
    flags: u8,
    path: Text,
    accessed: NewTimestamp,
    modified: NewTimestamp,
) -> Result {
    let times = types::times(accessed, modified)?;
    Ok(to_path(&path, &mut Room::new())?.set_times(directory.fd(), follows(flags), &times)?)
}

/// Calls `change` with the directory that holds a path's last name, and that name.
fn with_name(
    directory: &File,
    path: &Text,
    change: &dyn Fn(i32, &CStr) -> core::result::Result<(), Errno>,
) -> core::result::Result<(), Errno> {
    let mut room = Room::new();
    let (parent, name) = to_path(path, &mut room)?.split(directory.fd())?;
    change(parent.fd(), name)
}

pub(crate) fn create_directory(directory: Rc<File>, path: Text) -> Result {
    Ok(with_name(&directory, &path, &linux::mkdirat)?)
}

pub(crate) fn remove_directory(directory: Rc<File>, path: Text) -> Result {
    Ok(with_name(&directory, &path, &|parent, name| linux::unlinkat(parent, name, AT_REMOVEDIR))?)
}

pub(crate) fn unlink_file(directory: Rc<File>, path: Text) -> Result {
    Ok(with_name(&directory, &path, &|parent, name| linux::unlinkat(parent, name, 0))?)
}

pub(crate) fn rename(from: Rc<File>, old: Text, to: Rc<File>, new: Text) -> Result {
    Ok(with_name(&from, &old, &|from, old| {
        with_name(&to, &new, &|to, new| linux::renameat2(from, old, to, new))
    })?)
}

pub(crate) fn link(from: Rc<File>, flags: u8, old: Text, to: Rc<File>, new: Text) -> Result {
    Ok(to_path(&old, &mut Room::new())?.link_source(
        from.fd(),
        follows(flags),
        |from, old, flags| {
            with_name(&to, &new, &|to, new| linux::linkat(from, old, to, new, flags))
        },
    )?)
}

/// An absolute target is refused: no guest could follow it, but the host might.
pub(crate) fn symlink(directory: Rc<File>, target: Text, path: Text) -> Result {
    let mut room = Room::new();
    let target = to_path(&target, &mut room)?;
    Ok(with_name(&directory, &path, &|at, name| linux::symlinkat(target.unresolved(), at, name))?)
}

/// An absolute target is refused, since it would tell the guest where things are on the host.
pub(crate) fn read_link(directory: Rc<File>, path: Text) -> Result<List> {
    let mut room = [const { MaybeUninit::uninit() }; PATH_MAX];
    let mut target = linux::ReadBuffer::new(&mut room);
    to_path(&path, &mut Room::new())?
        .read_link(directory.fd(), |at, name| target.read_link(at, name))?;
    match target.into_filled() {
        [b'/', ..] => Err(Errno::EPERM.into()),
        target => Ok(lower::string(str::from_utf8(target).map_err(|_| Errno::EILSEQ)?)),
    }
}
