//! An overlay: a scratch, its *upper* half, over a read-only *lower* half.
//!
//! A file is copied up when it is first changed, and from then on is an ordinary file of the
//! scratch. A lower name that is removed gets a [whiteout](super::Space::add_whiteout), which stays
//! for good, so a directory that is made in its place starts empty. As on Linux's overlayfs, a
//! directory of the lower half cannot be renamed, so the path of each lower file is fixed.
//!
//! All of that is on disk, where the guest's processes and other runs share it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps};
use thinwall_abi::Errno;
use thinwall_abi::layout::Stat;

use super::place::PIN;
use super::scratch::open_beneath;
use super::table::names;
use super::{Place, Resolver, Resource, Space};
use crate::fd::Site;
use crate::sys::errno;

/// How many bytes are copied between two tests for a stop.
const PIECE: u64 = 1 << 20;

impl<'a> Resolver<'a, '_> {
    /// The scratch of a lower file's overlay, and the file's path within the mount.
    fn overlay_of<'p>(self, file: &'p Place<'_>) -> Result<(&'a Space, &'p [u8]), Errno> {
        let table = &self.files.table;
        let mount = table.mount(file.site).ok_or(Errno::EIO)?;
        let start = table.point(mount.point).map_or(0, |point| point.path.len());
        let path = file.path.as_deref().and_then(|path| path.get(start..));
        mount.scratch.as_deref().zip(path).ok_or(Errno::EIO)
    }

    /// The upper half of a lower file, if it has one yet. Only a directory is still found in the lower
    /// half then, but a descriptor from before can be of any file.
    pub(super) fn upper_half(self, file: &Place<'_>) -> Result<Option<OwnedFd>, Errno> {
        let (space, path) = self.overlay_of(file)?;
        let flags = if file.kind()?.is_dir() { PIN | OFlags::DIRECTORY } else { PIN };
        match open_beneath(space.root(), names(path), flags).map_err(errno) {
            Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(None),
            // Another file has taken its name.
            Ok(_) if space.has_whiteout(&[path]) => Ok(None),
            upper => upper.map(Some),
        }
    }

    pub(super) fn is_whited_out(self, directory: &Place<'_>, name: &[u8]) -> bool {
        self.overlay_of(directory)
            .is_ok_and(|(space, path)| space.has_whiteout(&[path, b"/", name]))
    }

    /// The file with this name in the lower half, unless it has been removed.
    pub(super) fn lower_child(
        self,
        directory: &Place<'_>,
        name: &[u8],
    ) -> Result<Option<Place<'static>>, Errno> {
        match directory.is_lower.then(|| self.step(directory, name)) {
            Some(Ok(file)) => Ok((!self.is_whited_out(directory, name)).then_some(file)),
            None | Some(Err(Errno::ENOENT)) => Ok(None),
            Some(Err(errno)) => Err(errno),
        }
    }

    /// Looks a name up in both halves of a directory.
    pub(super) fn lookup_merged(
        self,
        directory: &Place<'_>,
        name: &[u8],
    ) -> Result<Place<'static>, Errno> {
        // A file that is being removed gets its whiteout before its copy goes, so the upper half has
        // to be asked first.
        let upper = self.upper_half(directory)?.map(|half| super::lookup::pin(half.as_fd(), name));
        let upper = match upper {
            None | Some(Err(Errno::ENOENT)) => None,
            Some(found) => Some(found?),
        };
        let site = Site { point: Site::NO_POINT, ..directory.site };
        let upper = upper.map(|(node, kind)| Place { kind: Some(kind), ..Place::new(site, node) });
        match upper {
            Some(upper) if upper.kind != Some(FileType::Directory) => Ok(upper),
            Some(upper) => {
                let lower = self.lower_child(directory, name)?;
                Ok(lower.filter(|lower| lower.kind == upper.kind).unwrap_or(upper))
            }
            None => self.lower_child(directory, name)?.ok_or(Errno::ENOENT),
        }
    }

    /// Hides a name of the lower half for good.
    pub(super) fn white_out(self, directory: &Place<'_>, name: &[u8]) -> Result<(), Errno> {
        let (space, path) = self.overlay_of(directory)?;
        let grant = self.grant(space, Resource::Entries, 1..=1)?;
        space.add_whiteout(&[path, b"/", name]).map_err(errno).inspect_err(|_| grant.spent(0))
    }

    /// Returns the upper half's file for a lower one, and makes it if need be. Without `keeps_data`,
    /// a new copy is empty.
    pub(super) fn copy_up(
        self,
        file: &Place<'_>,
        keeps_data: bool,
    ) -> Result<Place<'static>, Errno> {
        let (space, path) = self.overlay_of(file)?;
        let mut lower = self.files.table.root_of(file.site.mount);
        let mut upper = open_beneath(space.root(), [], PIN).map_err(errno)?;
        for name in names(path) {
            lower = self.lower_child(&lower, name)?.ok_or(Errno::ENOENT)?;
            let pin = |parent| fs::openat(parent, name, PIN | OFlags::NOFOLLOW, Mode::empty());
            upper = match pin(&upper).map_err(errno) {
                Err(Errno::ENOENT) => {
                    self.copy(space, &lower, (&upper, name), keeps_data)?;
                    pin(&upper).map_err(errno)?
                }
                pinned => pinned?,
            };
        }
        Ok(Place::new(file.site, upper))
    }

    /// Gives a lower file a copy with this name, unless another thread has been quicker.
    fn copy(
        self,
        space: &Space,
        lower: &Place<'_>,
        (parent, name): (&OwnedFd, &[u8]),
        keeps_data: bool,
    ) -> Result<(), Errno> {
        let (kind, stat) = (lower.kind()?, self.own_stat(lower)?);
        let mode = Mode::from_raw_mode(stat.st_mode & 0o1777);
        let draft =
            kind.is_file().then(|| self.draft(space, lower, &stat, keeps_data)).transpose()?;
        let target = kind.is_symlink().then(|| self.read_link(lower)).transpose()?;
        let path = self.overlay_of(lower)?.1;
        let added = self.counting(space, parent.as_fd(), Some(name), || {
            if space.has_whiteout(&[path]) {
                return Err(Errno::ENOENT);
            }
            let made = match (&draft, &target) {
                (Some(draft), _) => draft.install(parent.as_fd(), name),
                (_, Some(target)) => fs::symlinkat(&target[..], parent, name),
                // The files beneath it have to be copied up too, whatever its permissions.
                _ if kind.is_dir() => fs::mkdirat(parent, name, Mode::RWXU)
                    .and_then(|()| fs::chmodat(parent, name, mode | Mode::RWXU, AtFlags::empty())),
                _ if kind.is_fifo() => fs::mknodat(parent, name, kind, mode, 0),
                _ => return Err(Errno::EPERM),
            };
            let time = |it: thinwall_abi::layout::Timespec| Timespec {
                tv_sec: it.tv_sec,
                tv_nsec: it.tv_nsec,
            };
            let times = Timestamps {
                last_access: time(stat.st_atim),
                last_modification: time(stat.st_mtim),
            };
            made.and_then(|()| fs::utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW))
                .map_err(errno)
        });
        if added == Err(Errno::EEXIST) { Ok(()) } else { added }
    }

    /// Copies a regular file to where the guest cannot see it yet.
    fn draft<'s>(
        self,
        space: &'s Space,
        lower: &Place<'_>,
        stat: &Stat,
        keeps_data: bool,
    ) -> Result<super::scratch::Draft<'s>, Errno> {
        let len = if keeps_data { stat.st_size.unsigned_abs() } else { 0 };
        let _grant = self.grant(space, Resource::Bytes, len..=len)?;
        let draft = space.draft().map_err(errno)?;
        if len > 0 {
            let mut rest = File::from(self.open_to_read(lower)?).take(len);
            while io::copy(&mut rest.by_ref().take(PIECE), &mut &draft.file).map_err(errno)? > 0 {
                self.stop.check().map_err(|_| Errno::EINTR)?;
            }
        }
        // Every file of a `FileSystem` is readable.
        let readable = if lower.fd().is_none() { Mode::RUSR } else { Mode::empty() };
        let mode = Mode::from_raw_mode(stat.st_mode & 0o777) | readable;
        fs::fchmod(&draft.file, mode).map_err(errno).map(|()| draft)
    }
}
