//! Makes, moves and removes names. Each method fails in the order in which Linux would.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::ffi::CStr;
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{self, AtFlags, CWD, RenameFlags};
use thinwall_abi::Errno;

use super::attributes::read_only_error;
use super::scratch::{Grant, OpenInodes};
use super::{Node, Place, Resolver, Resource, Space};
use crate::fd::{Site, Tag};
use crate::limits::Limit;
use crate::sys::errno;

/// A name in a directory, with any slashes after it.
pub(crate) type Entry<'e> = (&'e Place<'e>, &'e CStr);

/// What a new name is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NewFile {
    Directory,
    Other,
}

/// A name without the slashes after it, or `None` for one that cannot be changed: `.`, `..` or `/`.
fn bare(name: &CStr) -> Option<&[u8]> {
    let name = name.to_bytes().split(|byte| *byte == b'/').next()?;
    (!matches!(name, b"" | b"." | b"..")).then_some(name)
}

fn has_slash(name: &CStr) -> bool {
    name.to_bytes().ends_with(b"/")
}

fn check_changeable(file: &Place<'_>) -> Result<(), Errno> {
    match file.node {
        _ if file.site.read_only => Err(read_only_error(file.site)),
        Node::Proc(_) => Err(Errno::EPERM),
        _ => Ok(()),
    }
}

/// Fails unless a file can have a name at both sites.
fn check_same_mount(from: Site, to: Site) -> Result<(), Errno> {
    let is_same = (from.mount, from.read_only) == (to.mount, to.read_only);
    if is_same { Ok(()) } else { Err(Errno::EXDEV) }
}

impl<'a, 'h> Resolver<'a, 'h> {
    /// The real file on which to make a change to `file`, such as of its mode.
    pub(crate) fn changeable<'p>(self, file: &Place<'p>) -> Result<Place<'p>, Errno> {
        check_changeable(file)?;
        if file.is_lower { self.copy_up(file, true) } else { Ok(file.clone()) }
    }

    /// What has this name, if anything.
    fn existing(self, directory: &Place<'_>, name: &[u8]) -> Result<Option<Place<'static>>, Errno> {
        match self.child(directory, name) {
            Err(Errno::ENOENT) => Ok(None),
            file => file.map(Some),
        }
    }

    /// Whether Linux alone knows what is in a directory.
    fn is_for_linux(self, directory: &Place<'_>) -> bool {
        directory.real().is_some()
            && !directory.site.read_only
            && self.files.table.children(directory.site.point).next().is_none()
    }

    /// Has `make` add a name to a real directory, which it must do only if that name is free.
    pub(crate) fn add_name<R>(
        self,
        directory: &Place<'_>,
        name: &CStr,
        new: NewFile,
        make: impl FnOnce(BorrowedFd<'_>, &CStr) -> Result<R, Errno>,
    ) -> Result<R, Errno> {
        let bare = self.check_new(directory, name, new)?;
        let real = self.changeable(directory)?;
        let fd = real.fd().ok_or(Errno::EROFS)?;
        match self.files.scratch(real.site) {
            Some(space) => self.counting(space, fd, Some(bare), || make(fd, name)),
            None => make(fd, name),
        }
    }

    fn check_new<'n>(
        self,
        directory: &Place<'_>,
        name: &'n CStr,
        new: NewFile,
    ) -> Result<&'n [u8], Errno> {
        let bare = bare(name).ok_or(Errno::EEXIST)?;
        if self.is_for_linux(directory) {
            return Ok(bare);
        } else if self.existing(directory, bare)?.is_some() {
            return Err(Errno::EEXIST);
        } else if has_slash(name) && new != NewFile::Directory {
            return Err(Errno::ENOENT);
        }
        check_changeable(directory)?;
        match self.point_named(directory, bare) {
            Some((_, point)) if point.read_only || new != NewFile::Directory => Err(Errno::EROFS),
            _ => Ok(bare),
        }
    }

    /// Carries out `linkat`.
    pub(crate) fn link(self, file: &Place<'_>, (directory, name): Entry<'_>) -> Result<(), Errno> {
        if self.existing(directory, self.check_new(directory, name, NewFile::Other)?)?.is_some() {
            return Err(Errno::EEXIST);
        } else if has_slash(name) {
            return Err(Errno::ENOENT);
        }
        check_same_mount(file.site, directory.site)?;
        if file.kind()?.is_dir() {
            return Err(Errno::EPERM);
        }
        let file = self.changeable(file)?;
        let path = file.host_path().ok_or(Errno::EXDEV)?;
        self.add_name(directory, name, NewFile::Other, |directory, name| {
            fs::linkat(CWD, path, directory, name, AtFlags::SYMLINK_FOLLOW).map_err(errno)
        })
    }

    /// Carries out `unlinkat`.
    pub(crate) fn remove(
        self,
        (directory, name): Entry<'_>,
        is_directory: bool,
    ) -> Result<(), Errno> {
        let bare = bare(name).ok_or(match name.to_bytes() {
            _ if !is_directory => Errno::EISDIR,
            [b'.', b'.', ..] => Errno::ENOTEMPTY,
            [b'.', ..] => Errno::EINVAL,
            _ => Errno::EBUSY,
        })?;
        check_changeable(directory)?;
        let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        let unlink = |fd: BorrowedFd<'_>| {
            let unlink = || fs::unlinkat(fd, name, flags).map_err(errno);
            match self.files.scratch(directory.site) {
                Some(space) => {
                    self.locked(space, || space.removing(fd, bare, &self.open_inodes(), unlink))
                }
                None => unlink(),
            }
        };
        if let Some(fd) = directory.real().filter(|_| self.is_for_linux(directory)) {
            return unlink(fd);
        }
        let file = self.child(directory, bare)?;
        let point = self.files.table.point(file.site.point);
        match (file.kind()?.is_dir(), is_directory) {
            (true, false) => return Err(Errno::EISDIR),
            (false, true) => return Err(Errno::ENOTDIR),
            (false, _) if has_slash(name) => return Err(Errno::ENOTDIR),
            _ if point.is_some_and(|it| it.is_listed && it.mount.is_none()) => {
                return Err(Errno::ENOTEMPTY);
            }
            _ if point.is_some() => return Err(Errno::EBUSY),
            _ => {}
        }
        if let Some(fd) = directory.real() {
            return unlink(fd);
        } else if is_directory && !self.entries(&file)?.is_empty() {
            return Err(Errno::ENOTEMPTY);
        } else if self.lower_child(directory, bare)?.is_some() {
            self.white_out(directory, bare)?;
        }
        match self.upper_half(directory)?.map(|upper| unlink(upper.as_fd())) {
            None | Some(Err(Errno::ENOENT)) if file.is_lower => Ok(()),
            removed => removed.unwrap_or(Err(Errno::ENOENT)),
        }
    }

    /// Carries out `renameat2` with valid flags.
    pub(crate) fn rename(
        self,
        from: Entry<'_>,
        to: Entry<'_>,
        flags: RenameFlags,
    ) -> Result<(), Errno> {
        check_same_mount(from.0.site, to.0.site)?;
        let old = bare(from.1).ok_or(Errno::EBUSY)?;
        let is_taken =
            if flags.contains(RenameFlags::NOREPLACE) { Errno::EEXIST } else { Errno::EBUSY };
        let new = bare(to.1).ok_or(is_taken)?;
        check_changeable(from.0)?;
        let space = self.files.scratch(from.0.site);
        // A whiteout is a device, and one more name.
        if flags.contains(RenameFlags::WHITEOUT) && space.is_some() {
            return Err(Errno::EINVAL);
        }
        let is_plain = self.is_for_linux(from.0) && self.is_for_linux(to.0);
        if !is_plain && !self.prepare_rename((from, old), (to, new), flags)? {
            return Ok(());
        }
        let (source, target) = (self.changeable(from.0)?, self.changeable(to.0)?);
        let (source, target) = source.fd().zip(target.fd()).ok_or(Errno::EROFS)?;
        let rename = || fs::renameat_with(source, from.1, target, to.1, flags).map_err(errno);
        let Some(space) = space else { return rename() };
        self.counting(space, target, None, || {
            space.removing(target, new, &self.open_inodes(), rename)
        })?;
        // A directory must not merge with an empty one that it has replaced.
        match self.lower_child(to.0, new)? {
            Some(lower) if lower.kind()?.is_dir() => self.white_out(to.0, new),
            _ => Ok(()),
        }
    }

    /// Makes the checks for which Linux does not see enough, and brings the files of an overlay into
    /// its upper half. Returns false if there is nothing to do.
    fn prepare_rename(
        self,
        (from, old): (Entry<'_>, &[u8]),
        (to, new): (Entry<'_>, &[u8]),
        flags: RenameFlags,
    ) -> Result<bool, Errno> {
        let exchanges = flags.contains(RenameFlags::EXCHANGE);
        let (source, target) = (self.child(from.0, old)?, self.existing(to.0, new)?);
        let is_directory = source.kind()?.is_dir();
        let onto_directory = target.as_ref().map(Place::kind).transpose()?.map(|it| it.is_dir());
        let is_within = |inner: &Place<'_>, outer: &Place<'_>| {
            let paths = self.path(inner).ok().zip(self.path(outer).ok());
            paths.is_some_and(|(inner, outer)| super::table::beneath(&inner, &outer).is_some())
        };
        let is_same = |target: &Place<'_>| {
            let identity = |file| self.stat(file).map(|stat| (stat.st_dev, stat.st_ino)).ok();
            identity(&source) == identity(target) && source.site == target.site
        };
        let is_point = source.site.point != Site::NO_POINT || self.point_named(to.0, new).is_some();
        let refusal = match (&target, onto_directory) {
            (Some(_), _) if flags.contains(RenameFlags::NOREPLACE) => Some(Errno::EEXIST),
            (None, _) if exchanges => Some(Errno::ENOENT),
            (_, Some(false)) if exchanges && has_slash(to.1) => Some(Errno::ENOTDIR),
            _ if !is_directory && (has_slash(from.1) || !exchanges && has_slash(to.1)) => {
                Some(Errno::ENOTDIR)
            }
            _ if is_directory && is_within(to.0, &source) => Some(Errno::EINVAL),
            (Some(target), Some(true)) if is_within(from.0, target) => {
                Some(if exchanges { Errno::EINVAL } else { Errno::ENOTEMPTY })
            }
            (Some(target), _) if is_same(target) => return Ok(false),
            (_, Some(false)) if is_directory && !exchanges => Some(Errno::ENOTDIR),
            (_, Some(true)) if !is_directory && !exchanges => Some(Errno::EISDIR),
            _ if is_point => Some(Errno::EBUSY),
            _ if is_directory && source.is_lower => Some(Errno::EXDEV),
            (Some(target), Some(true)) if target.is_lower && exchanges => Some(Errno::EXDEV),
            (Some(target), Some(true)) if target.is_lower && !self.entries(target)?.is_empty() => {
                Some(Errno::ENOTEMPTY)
            }
            _ => None,
        };
        refusal.map_or(Ok(()), Err)?;
        let moved = [Some((&source, from.0, old)), target.as_ref().map(|it| (it, to.0, new))];
        for (file, directory, name) in moved.into_iter().take(1 + usize::from(exchanges)).flatten()
        {
            self.changeable(file)?;
            if self.lower_child(directory, name)?.is_some() {
                self.white_out(directory, name)?;
            }
        }
        Ok(true)
    }

    /// The inodes that the guest has open in any scratch, which are looked up once if at all.
    pub(super) fn open_inodes(self) -> impl OpenInodes + use<'a, 'h> {
        let fds = self.fds.map();
        let inodes = LazyCell::new(move || {
            let in_scratch =
                |tag| !matches!(tag, Tag::File(site) if self.files.scratch(site).is_none());
            let stats = fds.pin_all().filter(|pin| in_scratch(pin.tag())).flat_map(fs::fstat);
            stats.map(|stat| (stat.st_dev, stat.st_ino)).collect::<HashSet<_>>()
        });
        move |identity| inodes.contains(&identity)
    }

    /// As much of `wanted` as a scratch has room for, or `ENOSPC`.
    pub(crate) fn grant<'s>(
        self,
        space: &'s Space,
        resource: Resource,
        wanted: RangeInclusive<u64>,
    ) -> Result<Grant<'s>, Errno> {
        let most = *wanted.end();
        let grant = space.grant(resource, wanted, &self.open_inodes());
        if grant.as_ref().is_none_or(|grant| grant.amount < most) {
            self.meter.hit(Limit::Scratch);
        }
        grant.ok_or(Errno::ENOSPC)
    }

    /// Whether a scratch surely holds more than it may, or `None` if that cannot be ruled out.
    pub(crate) fn is_overfull(self, space: &Space) -> Option<bool> {
        let is_overfull = space.is_overfull(&self.open_inodes());
        if is_overfull != Some(false) {
            self.meter.hit(Limit::Scratch);
        }
        is_overfull
    }

    fn locked<R>(self, space: &Space, f: impl FnOnce() -> Result<R, Errno>) -> Result<R, Errno> {
        let _lock = space.lock(|| self.stop.check().is_err()).map_err(errno)?;
        f()
    }

    /// Calls `change`, which can make `directory` grow, and may add the name `new` to it.
    pub(super) fn counting<R>(
        self,
        space: &Space,
        directory: BorrowedFd<'_>,
        new: Option<&[u8]>,
        change: impl FnOnce() -> Result<R, Errno>,
    ) -> Result<R, Errno> {
        let entries = u64::from(new.is_some());
        let has_room = self.is_overfull(space) == Some(false);
        let grant = has_room.then(|| self.grant(space, Resource::Entries, entries..=entries));
        let Some(Ok(grant)) = grant else {
            let exists = |name| fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).is_ok();
            return Err(if new.is_some_and(exists) { Errno::EEXIST } else { Errno::ENOSPC });
        };
        self.locked(space, || space.growing(directory, new, change)).inspect_err(|_| grant.spent(0))
    }
}
