//! Opens, counts, lists and removes the files in a tree that a guest has made.
//!
//! It may be far deeper than a path can be long, so nothing here recurses or keeps
//! a descriptor for each level.

use std::collections::HashSet;
use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use crate::sys::{PATH_MAX, procfs};

pub(super) const DIRECTORY: OFlags =
    OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// How many bytes of directories and symlinks do not count, so that a tiny scratch can have some.
const FREE_OVERHEAD: u64 = 64 << 10;

/// Opens the file that these names lead to, without following a link or `..`.
pub(crate) fn open_beneath<'a>(
    directory: BorrowedFd<'_>,
    names: impl IntoIterator<Item = &'a [u8]>,
    flags: OFlags,
) -> Result<OwnedFd> {
    let names: Vec<&[u8]> = [&b"."[..]].into_iter().chain(names).collect();
    let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    let mode = if flags.contains(OFlags::CREATE) { Mode::from(0o666) } else { Mode::empty() };
    let path = names.join(&b'/');
    if names.contains(&&b".."[..]) {
        return Err(Errno::XDEV);
    } else if crate::sys::has_openat2() && path.len() < PATH_MAX {
        match fs::openat2(directory, path, flags, mode, ResolveFlags::NO_SYMLINKS) {
            // The way below gives the right error.
            Err(Errno::LOOP | Errno::NOSYS | Errno::PERM) => {}
            opened => return opened,
        }
    }
    let (mut parent, last) = (None::<OwnedFd>, names.len() - 1);
    for (depth, name) in names.into_iter().enumerate().skip(last.min(1)) {
        let (flags, mode) =
            if depth == last { (flags, mode) } else { (DIRECTORY | OFlags::PATH, Mode::empty()) };
        parent =
            Some(fs::openat(parent.as_ref().map_or(directory, AsFd::as_fd), name, flags, mode)?);
    }
    parent.ok_or(Errno::NOENT)
}

/// The bytes that a file takes which is not a regular one.
pub(super) fn overhead(stat: &Stat) -> u64 {
    let blocks = u64::try_from(stat.st_blocks).unwrap_or(0);
    if FileType::from_raw_mode(stat.st_mode).is_file() { 0 } else { blocks.saturating_mul(512) }
}

pub(super) fn names(directory: impl AsFd) -> Result<Vec<CString>> {
    let names = Dir::read_from(directory)?.map(|entry| Ok(entry?.file_name().to_owned()));
    names.filter(|name| !matches!(name.as_deref().map(CStr::to_bytes), Ok(b"." | b".."))).collect()
}

/// Calls `visit` with the directories that lead to each entry, its name and its attributes.
fn walk(
    root: impl AsFd,
    mut visit: impl FnMut(&[CString], &CStr, &Stat) -> Result<()>,
) -> Result<()> {
    let mut here = fs::openat(root, c".", DIRECTORY, Mode::empty())?;
    // For each level, its inode and the names that are left.
    let (mut levels, mut path) = (vec![(fs::fstat(&here)?.st_ino, names(&here)?)], Vec::new());
    while let Some((_, left)) = levels.last_mut() {
        let Some(name) = left.pop() else {
            levels.pop();
            if let (Some(_), Some((inode, _))) = (path.pop(), levels.last()) {
                here = fs::openat(&here, c"..", DIRECTORY, Mode::empty())?;
                // It has been moved meanwhile.
                if fs::fstat(&here)?.st_ino != *inode {
                    return Err(Errno::AGAIN);
                }
            }
            continue;
        };
        let stat = match fs::statat(&here, &name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => continue,
            stat => stat?,
        };
        visit(&path, &name, &stat)?;
        if FileType::from_raw_mode(stat.st_mode).is_dir() {
            here = fs::openat(&here, &name, DIRECTORY, Mode::empty())?;
            levels.push((stat.st_ino, names(&here)?));
            path.push(name);
        }
    }
    Ok(())
}

#[derive(Default)]
pub(super) struct Totals {
    /// The lengths of the regular files.
    lengths: u64,
    overhead: u64,
    pub(super) entries: u64,
    inodes: HashSet<u64>,
}

impl Totals {
    pub(super) fn of(root: &OwnedFd) -> Result<Self> {
        let mut totals = Self::default();
        let count = |_: &[CString], _: &CStr, stat: &Stat| {
            totals.add(stat);
            Ok(())
        };
        walk(root, count).map(|()| totals)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.lengths.saturating_add(self.overhead.saturating_sub(FREE_OVERHEAD))
    }

    /// Counts one name of a file. Its bytes count once.
    fn add(&mut self, stat: &Stat) {
        self.entries += 1;
        if self.inodes.insert(stat.st_ino) {
            let is_regular = FileType::from_raw_mode(stat.st_mode).is_file();
            let len = if is_regular { stat.st_size.unsigned_abs() } else { 0 };
            self.lengths = self.lengths.saturating_add(len);
            self.overhead += overhead(stat);
        }
    }
}

pub(super) fn files(root: BorrowedFd<'_>) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    walk(root, |directories, name, stat| {
        if FileType::from_raw_mode(stat.st_mode).is_file() {
            let names = directories.iter().map(AsRef::as_ref).chain([name]);
            let path: PathBuf = names.map(|name| OsStr::from_bytes(name.to_bytes())).collect();
            if path.as_os_str().len() >= PATH_MAX {
                return Err(Errno::NAMETOOLONG);
            }
            files.push(path);
        }
        Ok(())
    })?;
    files.sort_unstable();
    Ok(files)
}

/// Removes all that it can. Each directory's own are first moved up into the root, so no
/// step leads upwards, or deeper than one level.
pub(super) fn empty(root: BorrowedFd<'_>) {
    let _ = fs::fchmod(root, Mode::RWXU);
    // Removes anything but a directory that is not empty, and returns false for that.
    let remove = |parent: BorrowedFd<'_>, name: &CStr| {
        [AtFlags::empty(), AtFlags::REMOVEDIR]
            .into_iter()
            .any(|it| fs::unlinkat(parent, name, it).is_ok())
    };
    // The guest may have taken the owner's permissions away.
    let unlock = |parent: BorrowedFd<'_>, name: &CStr| {
        let pinned = fs::openat(parent, name, DIRECTORY | OFlags::PATH, Mode::empty())?;
        let _ = fs::chmod(procfs::host_path(pinned.as_raw_fd(), b""), Mode::RWXU);
        fs::openat(pinned, c".", DIRECTORY, Mode::empty())
    };
    let (mut moved, mut has_progress) = (0_u64, true);
    while std::mem::take(&mut has_progress) {
        // Listing the root again for each level would take quadratic time.
        let mut left = names(root).unwrap_or_default();
        while let Some(name) = left.pop() {
            for directory in unlock(root, &name).iter() {
                for inner in names(directory).unwrap_or_default() {
                    if !remove(directory.as_fd(), &inner)
                        && unlock(directory.as_fd(), &inner).is_ok()
                    {
                        left.extend(move_up(directory, &inner, root, &mut moved));
                    }
                }
            }
            has_progress |= remove(root, &name);
        }
    }
}

/// Returns the new name.
fn move_up(
    directory: &OwnedFd,
    name: &CStr,
    root: BorrowedFd<'_>,
    moved: &mut u64,
) -> Option<CString> {
    loop {
        *moved += 1;
        let new = CString::new(moved.to_string()).ok()?;
        match fs::renameat(directory, name, root, &new) {
            // The guest has used that name.
            Err(Errno::EXIST | Errno::NOTEMPTY | Errno::NOTDIR) => {}
            renamed => return renamed.ok().map(|()| new),
        }
    }
}
