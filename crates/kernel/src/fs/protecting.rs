//! Keeps a writable mount from being a second way to the files that other mounts rest on.
//!
//! A directory of the host's can lie inside a writable mount, under any name. If it is read-only,
//! or a scratch, or is protected as the cache is, it stays read-only there too. And no name on the
//! way to it can be removed, moved or replaced, or the next run would get other files in its place.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Component, Path, PathBuf};

use super::table::Table;
use super::walk::MAX_LINKS;
use super::{MountSource, Mounts};
use crate::limits::NativeRefusal;

/// The names that Linux meets when it follows a path of the host's.
struct Way {
    /// Each name's path without links, and its device and inode if it exists.
    names: Vec<(PathBuf, Option<(u64, u64)>)>,
    /// Where the path leads, or would once its directories were made.
    end: PathBuf,
}

impl Way {
    fn to(path: &Path) -> Self {
        let mut way = Self { names: Vec::new(), end: PathBuf::new() };
        way.follow(&path::absolute(path).unwrap_or_else(|_| path.into()), &mut 0);
        way
    }

    fn follow(&mut self, path: &Path, links: &mut u32) {
        for component in path.components() {
            match component {
                Component::ParentDir => _ = self.end.pop(),
                Component::CurDir => {}
                name => {
                    self.end.push(name);
                    let found = fs::symlink_metadata(&self.end).ok();
                    self.names
                        .push((self.end.clone(), found.as_ref().map(|it| (it.dev(), it.ino()))));
                    if found.is_some_and(|it| it.is_symlink())
                        && *links < MAX_LINKS
                        && let Ok(target) = fs::read_link(&self.end)
                    {
                        *links += 1;
                        self.end.pop();
                        self.follow(&target, links);
                    }
                }
            }
        }
    }

    /// The paths by which this way comes through the directory with this device and inode.
    fn through(&self, directory: (u64, u64)) -> impl Iterator<Item = &Path> {
        self.names.iter().filter(move |(_, it)| *it == Some(directory)).map(|(path, _)| &**path)
    }

    fn end_identity(&self) -> Option<(u64, u64)> {
        self.names.iter().find(|(path, _)| *path == self.end)?.1
    }
}

/// A path of the host's that a run rests on.
struct Guarded<'a> {
    path: &'a Path,
    /// The index of the mount that it belongs to.
    mount: Option<u16>,
    is_read_only: bool,
    /// Why a native program is refused if this lies inside a writable mount.
    refusal: Option<NativeRefusal>,
}

impl Table {
    /// Adds the points that protect the paths of `mounts`. Returns `None` if those are too many.
    pub(super) fn protect(&mut self, mounts: &Mounts) -> Option<()> {
        let protected = mounts.protected.iter().map(|path| Guarded {
            path,
            mount: None,
            is_read_only: true,
            refusal: Some(NativeRefusal::Protected),
        });
        let (mut guarded, mut writable): (Vec<_>, Vec<_>) = (protected.collect(), Vec::new());
        for (index, spec) in (1..).zip(&mounts.list) {
            let is_writable = !spec.read_only && spec.upper.is_none();
            let of_scratch =
                |path| Guarded { path, mount: Some(index), is_read_only: true, refusal: None };
            match &spec.source {
                MountSource::Directory(path) => guarded.push(Guarded {
                    path,
                    mount: Some(index),
                    is_read_only: !is_writable,
                    refusal: (!is_writable).then_some(NativeRefusal::ReadOnlyMount),
                }),
                MountSource::Scratch(space) => guarded.push(of_scratch(space.top_path())),
                _ => {}
            }
            guarded.extend(spec.upper.iter().map(|space| of_scratch(space.top_path())));
            writable
                .extend(spec.source.host_path().filter(|_| is_writable).map(|path| (index, path)));
        }
        for Guarded { path, mount, is_read_only, refusal } in guarded {
            let mut others = writable.iter().filter(|(index, _)| Some(*index) != mount).peekable();
            let Some(way) = others.peek().map(|_| Way::to(path)) else { continue };
            for &(index, root) in others {
                let stat = rustix::fs::fstat(self.mounts[usize::from(index)].host_root()?).ok()?;
                for top in way.through((stat.st_dev, stat.st_ino)) {
                    for (name, _) in &way.names {
                        let Ok(rest) = name.strip_prefix(top) else { continue };
                        let locks = is_read_only && *name == way.end && name != top;
                        self.pin(index, rest, locks)?;
                        self.native_refusal = self.native_refusal.or(refusal.filter(|_| locks));
                    }
                }
                // The mount itself can be, or lie within, a protected directory.
                let end = way.end_identity().filter(|_| mount.is_none());
                if end.is_some_and(|end| Way::to(root).through(end).next().is_some()) {
                    self.mounts[usize::from(index)].read_only = true;
                }
            }
        }
        Some(())
    }

    /// Makes points of the names in a path within a mount, up to any other mount that covers it.
    fn pin(&mut self, mount: u16, path: &Path, is_read_only: bool) -> Option<()> {
        let mut id = self.mounts[usize::from(mount)].point;
        for name in path {
            id = self.add_point(id, name.as_bytes())?;
            if self.points[usize::from(id)].mount.is_some() {
                return Some(());
            }
        }
        self.points[usize::from(id)].read_only |= is_read_only;
        Some(())
    }
}
