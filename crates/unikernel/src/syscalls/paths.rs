//! Calls that take a path.

use alloc::rc::Rc;
use core::ffi::CStr;

use thinwall_abi::Errno;
use thinwall_abi::args::{self, Copied};
use thinwall_abi::consts::*;
use thinwall_abi::layout::{OpenHow, Timespec};

use super::{Call, File, Result};
use crate::fs::changes::Name;
use crate::fs::{self, Kind, Node};
use crate::time;

const UTIME_NOW: i64 = (1 << 30) - 1;
const UTIME_OMIT: i64 = (1 << 30) - 2;

impl Call<'_> {
    /// The node that a call with these `AT_` flags is about.
    fn find(&mut self, fd: i32, path: Copied<CStr>, flags: i32) -> Result<Rc<Node>> {
        let path = self.memory.path(path)?;
        // This is how a module names a file that it has open, to link it.
        let own = path.strip_prefix(b"/proc/self/fd/").filter(|_| fd == AT_FDCWD);
        match own.and_then(|number| str::from_utf8(number).ok()?.parse().ok()) {
            Some(fd) => self.fds.node(fd),
            None if path.is_empty() && flags & AT_EMPTY_PATH != 0 => self.fds.node(fd),
            None => fs::find(&self.fds.node(fd)?, &path, flags & AT_SYMLINK_NOFOLLOW == 0),
        }
    }

    fn name(&mut self, fd: i32, path: Copied<CStr>) -> Result<Name> {
        Name::new(&self.fds.node(fd)?, &self.memory.path(path)?)
    }
}

pub(super) fn openat2(Call { memory, fds }: Call<'_>, args: args::openat2) -> Result {
    let (how, path): (OpenHow, _) = (memory.load(args.how.address())?, memory.path(args.path)?);
    let [Ok(flags), Ok(resolve)] = [how.flags, how.resolve].map(i32::try_from) else {
        return Err(Errno::EINVAL);
    };
    fds.add(flags, |fds| fs::open(&fds.node(args.dirfd)?, &path, flags, resolve).map(File::Node))
}

pub(super) fn newfstatat(mut call: Call<'_>, args: args::newfstatat) -> Result {
    let stat = call.find(args.dirfd, args.path, args.flags)?.stat();
    call.memory.put(args.statbuf, &stat)
}

pub(super) fn readlinkat(mut call: Call<'_>, args: args::readlinkat) -> Result {
    if args.bufsiz == 0 {
        return Err(Errno::EINVAL);
    }
    let node = call.find(args.dirfd, args.path, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?;
    let Kind::Symlink(target) = &node.kind else { return Err(Errno::EINVAL) };
    let room = call.memory.data(args.buf, args.bufsiz)?;
    let len = room.len().min(target.len());
    room[..len].copy_from_slice(&target[..len]);
    Ok(len)
}

pub(super) fn faccessat2(mut call: Call<'_>, args: args::faccessat2) -> Result {
    let node = call.find(args.dirfd, args.path, args.flags)?;
    if args.mode & W_OK == 0 { Ok(0) } else { node.check_writable().map(|_| 0) }
}

pub(super) fn utimensat(mut call: Call<'_>, args: args::utimensat) -> Result {
    let times = call.memory.optional(args.times)?;
    let node = match args.path.address() {
        0 => call.fds.node(args.dirfd).or(Err(Errno::EPERM))?,
        _ => call.find(args.dirfd, args.path, args.flags)?,
    };
    let times = times.unwrap_or([Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }; 2]);
    let [accessed, modified] = times.map(|given| match given.tv_nsec {
        UTIME_OMIT => None,
        UTIME_NOW => Some(time::stamp()),
        _ => Some(given),
    });
    if accessed.or(modified).is_some() {
        node.check_writable()?;
        node.set_times(accessed, modified);
    }
    Ok(0)
}

pub(super) fn mkdirat(mut call: Call<'_>, args: args::mkdirat) -> Result {
    call.name(args.dirfd, args.path)?.create(Kind::Directory(Default::default())).map(|_| 0)
}

pub(super) fn symlinkat(mut call: Call<'_>, args: args::symlinkat) -> Result {
    let target = call.memory.path(args.target)?;
    call.name(args.newdirfd, args.linkpath)?.create(Kind::Symlink(target)).map(|_| 0)
}

pub(super) fn linkat(mut call: Call<'_>, args: args::linkat) -> Result {
    let flags = if args.flags & AT_SYMLINK_FOLLOW == 0 { AT_SYMLINK_NOFOLLOW } else { 0 };
    let node = call.find(args.olddirfd, args.oldpath, flags)?;
    call.name(args.newdirfd, args.newpath)?.link(&node).map(|()| 0)
}

pub(super) fn unlinkat(mut call: Call<'_>, args: args::unlinkat) -> Result {
    call.name(args.dirfd, args.path)?.unlink(args.flags & AT_REMOVEDIR != 0).map(|()| 0)
}

pub(super) fn renameat2(mut call: Call<'_>, args: args::renameat2) -> Result {
    if args.flags != 0 {
        return Err(Errno::EINVAL);
    }
    let old = call.name(args.olddirfd, args.oldpath)?;
    old.rename(&call.name(args.newdirfd, args.newpath)?).map(|()| 0)
}
