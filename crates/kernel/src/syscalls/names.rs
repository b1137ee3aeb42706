//! Calls that make, move and remove names.

use std::ffi::{CStr, CString};
use std::os::fd::BorrowedFd;

use rustix::fs::{self, FileType, Mode, RenameFlags};
use thinwall_abi::args::{Copied, low};
use thinwall_abi::consts::*;
use thinwall_abi::{Errno, args};

use super::Step;
use super::paths::after_checks;
use crate::call::{Call, Intent};
use crate::fs::{NewFile, Place};
use crate::sys::errno;

/// Forwards a call if its paths are direct, and otherwise calls `change`.
fn unless_direct(
    call: &mut Call<'_>,
    change: impl FnOnce(&Call<'_>) -> Result<(), Errno>,
) -> Result<Step, Errno> {
    if call.is_direct(Intent::Change) {
        return Ok(Step::Forward);
    }
    match change(call) {
        Ok(()) => Ok(Step::Done(0)),
        Err(errno) => after_checks(call, |_| Err(errno)).map(Step::Done),
    }
}

/// Fails if `flags` has any but the `known` ones.
fn check_flags(flags: i32, known: i32) -> Result<(), Errno> {
    if flags & !known == 0 { Ok(()) } else { Err(Errno::EINVAL) }
}

fn entry<'a>(call: &Call<'a>, path: Copied<CStr>) -> Result<(Place<'a>, CString), Errno> {
    call.name_at(path.index())
}

/// Has `make` add the last name of `path` to its directory.
fn add(
    call: &Call<'_>,
    path: Copied<CStr>,
    new: NewFile,
    make: impl FnOnce(BorrowedFd<'_>, &CStr) -> rustix::io::Result<()>,
) -> Result<(), Errno> {
    let (directory, name) = entry(call, path)?;
    call.resolver()
        .add_name(&directory, &name, new, |directory, name| make(directory, name).map_err(errno))
}

pub(super) fn mkdirat(call: &mut Call<'_>, args: args::mkdirat) -> Result<Step, Errno> {
    let mode = Mode::from_raw_mode(args.mode);
    unless_direct(call, |call| {
        add(call, args.path, NewFile::Directory, |at, name| fs::mkdirat(at, name, mode))
    })
}

pub(super) fn mknodat(call: &mut Call<'_>, args: args::mknodat) -> Result<Step, Errno> {
    let kind = match args.mode.cast_signed() & S_IFMT {
        // A disk holds the host's files and its swapped memory.
        S_IFCHR | S_IFBLK if !call.process.is_unrestricted() => return Err(Errno::EPERM),
        0 => FileType::RegularFile,
        _ => FileType::from_raw_mode(args.mode),
    };
    let mode = Mode::from_raw_mode(args.mode);
    let device = low(args.dev).cast_unsigned().into();
    unless_direct(call, |call| {
        add(call, args.path, NewFile::Other, |at, name| fs::mknodat(at, name, kind, mode, device))
    })
}

pub(super) fn symlinkat(call: &mut Call<'_>, args: args::symlinkat) -> Result<Step, Errno> {
    unless_direct(call, |call| {
        let target =
            Some(call.c_str(args.target)?).filter(|it| !it.is_empty()).ok_or(Errno::ENOENT)?;
        add(call, args.linkpath, NewFile::Other, |at, name| fs::symlinkat(target, at, name))
    })
}

pub(super) fn linkat(call: &mut Call<'_>, args: args::linkat) -> Result<Step, Errno> {
    unless_direct(call, |call| {
        check_flags(args.flags, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
        let file = call.file_at(args.oldpath.index(), Intent::Change)?;
        let (directory, name) = entry(call, args.newpath)?;
        call.resolver().link(&file, (&directory, &name))
    })
}

pub(super) fn unlinkat(call: &mut Call<'_>, args: args::unlinkat) -> Result<Step, Errno> {
    unless_direct(call, |call| {
        check_flags(args.flags, AT_REMOVEDIR)?;
        let (directory, name) = entry(call, args.path)?;
        call.resolver().remove((&directory, &name), args.flags != 0)
    })
}

pub(super) fn renameat2(call: &mut Call<'_>, args: args::renameat2) -> Result<Step, Errno> {
    unless_direct(call, |call| {
        let exchanges = args.flags == RENAME_EXCHANGE;
        check_flags(
            args.flags,
            if exchanges { RENAME_EXCHANGE } else { RENAME_NOREPLACE | RENAME_WHITEOUT },
        )?;
        let (from, to) = (entry(call, args.oldpath)?, entry(call, args.newpath)?);
        let flags = RenameFlags::from_bits_retain(args.flags.cast_unsigned());
        call.resolver().rename((&from.0, &from.1), (&to.0, &to.1), flags)
    })
}
