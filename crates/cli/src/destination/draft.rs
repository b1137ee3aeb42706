//! Replaces several files together: either all of them, or none.

use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use thinwall_os::check_file_size;

use super::route::is_directory;
use super::{cannot_write, unique_name};
use crate::interrupt;

/// A file to write. It takes the place of whatever has its name, so no link is followed.
pub(crate) struct Replacement<'a> {
    /// The file's path, which is used only in messages.
    pub(crate) path: PathBuf,
    pub(crate) directory: &'a OwnedFd,
    pub(crate) name: &'a OsStr,
    pub(crate) contents: &'a [u8],
    /// An earlier file, whose permissions and owner the new one gets.
    pub(crate) like: Option<&'a Metadata>,
}

/// Writes each file under another name, and only then renames them all. Call it while no guest
/// runs, so that none can find the drafts.
pub(crate) fn replace_all(files: &[Replacement<'_>]) -> Result<()> {
    interrupt::defer(|| {
        let drafts =
            files.iter().map(|it| Draft::write(it).with_context(|| cannot_write(&it.path)));
        let drafts = drafts.collect::<Result<Vec<_>>>()?;
        let mut installed = Vec::new();
        for draft in &drafts {
            match draft.install() {
                Ok(undo) => installed.push((draft, undo)),
                Err(error) => {
                    installed.into_iter().for_each(|(draft, undo)| _ = draft.undo(undo));
                    return Err(error).with_context(|| cannot_write(&draft.file.path));
                }
            }
        }
        Ok(())
    })?
}

/// A file's new contents, under a temporary name beside it. Dropping this removes whatever has that
/// name by then, which after an exchange is the old file.
struct Draft<'a> {
    file: &'a Replacement<'a>,
    name: String,
}

/// How to take back a draft that is in place.
enum Undo {
    Remove,
    Exchange,
    Impossible,
}

impl<'a> Draft<'a> {
    fn write(file: &'a Replacement<'a>) -> io::Result<Self> {
        if is_directory(file.directory, file.name) {
            return Err(Errno::ISDIR.into());
        }
        check_file_size(file.contents.len() as u64)?;
        let name = unique_name("draft");
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = file.like.map_or(0o666, |old| old.mode() & 0o777);
        let mut open = File::from(fs::openat(file.directory, &name, flags, Mode::from(mode))?);
        let draft = Self { file, name };
        if let Some(old) = file.like {
            // Only root may give a file away, and some file systems have no permissions.
            let _ = fchown(&open, Some(old.uid()), Some(old.gid()))
                .or_else(|_| fchown(&open, None, Some(old.gid())));
            let _ = open.set_permissions(Permissions::from_mode(mode));
        }
        open.write_all(file.contents)?;
        // Some file systems report a full disk only at a sync. That is worth the wait if an earlier
        // file is at stake.
        if fs::statat(file.directory, file.name, AtFlags::SYMLINK_NOFOLLOW).is_ok() {
            open.sync_data()?;
        }
        Ok(draft)
    }

    /// Gives the draft the file's name, and returns how to take that back.
    fn install(&self) -> Result<Undo, Errno> {
        let Replacement { directory, name, .. } = *self.file;
        let undo = match self.exchange() {
            Ok(()) => return Ok(Undo::Exchange),
            Err(Errno::NOENT) => Undo::Remove,
            // The file system cannot exchange names, as NFS cannot.
            Err(Errno::INVAL | Errno::NOSYS) => Undo::Impossible,
            Err(error) => return Err(error),
        };
        fs::renameat(directory, &self.name, directory, name).map(|()| undo)
    }

    fn undo(&self, undo: Undo) -> Result<(), Errno> {
        match undo {
            Undo::Remove => fs::unlinkat(self.file.directory, self.file.name, AtFlags::empty()),
            Undo::Exchange => self.exchange(),
            Undo::Impossible => Ok(()),
        }
    }

    fn exchange(&self) -> Result<(), Errno> {
        let Replacement { directory, name, .. } = *self.file;
        fs::renameat_with(directory, &self.name, directory, name, RenameFlags::EXCHANGE)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = fs::unlinkat(self.file.directory, &self.name, AtFlags::empty());
    }
}
