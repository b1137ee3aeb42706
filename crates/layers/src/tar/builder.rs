//! Fills a [`Tar`].

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Kind, Node, Tar, Tree, archive, new_memfd, seal};
use crate::Error;

/// What a name counts for besides its bytes, which is about the memory that it takes.
const ENTRY_COST: u64 = 256;

/// Puts archives and single files together into a [`Tar`].
///
/// Directories are made as they are needed, and a later file replaces an earlier one with
/// its name. The first error is kept for [`build`](Self::build).
#[must_use]
pub struct TarBuilder(Result<Draft, Error>);

pub(super) struct Draft {
    pub(super) tree: Tree,
    data: File,
    data_len: u64,
    /// The data, and all names.
    size: u64,
    pub(super) max_size: u64,
}

impl Draft {
    pub(super) fn too_large(&self) -> Error {
        Error::new(format_args!("the files take more than the limit of {} bytes", self.max_size))
    }

    fn count(&mut self, bytes: u64) -> Result<(), Error> {
        self.size = self.size.saturating_add(bytes);
        if self.size > self.max_size { Err(self.too_large()) } else { Ok(()) }
    }

    /// Runs `change`, which gives the tree this path, if there is room for all of its names.
    pub(super) fn name(
        &mut self,
        path: &[u8],
        change: impl FnOnce(&mut Tree) -> Result<(), &'static str>,
    ) -> Result<(), Error> {
        let (before, names) = (self.tree.len(), path.split(|byte| *byte == b'/').count());
        self.count(names as u64 * ENTRY_COST + path.len() as u64)?;
        change(&mut self.tree).map_err(|why| {
            Error::new(why).within(format_args!("{:?}", String::from_utf8_lossy(path)))
        })?;
        // Most of the directories were there already.
        self.size -= names.saturating_sub((self.tree.len() - before).max(1)) as u64 * ENTRY_COST;
        Ok(())
    }

    pub(super) fn add(&mut self, path: &[u8], node: Node) -> Result<(), Error> {
        let mut problem = None;
        if let Kind::Symlink(target) = &node.kind {
            self.count(target.len() as u64)?;
            let is_bad = !(1..4096).contains(&target.len()) || target.contains(&0);
            problem = is_bad.then_some("its target is empty, too long or has a NUL byte");
        }
        self.name(path, |tree| problem.map_or_else(|| tree.add(path, node), Err))
    }

    /// Stores a file of `len` bytes, of which `from` has these runs. The rest is zeroes.
    pub(super) fn store(
        &mut self,
        len: u64,
        runs: &[(u64, u64)],
        mut from: impl Read,
    ) -> Result<Kind, Error> {
        self.count(len)?;
        let (offset, failed) =
            (self.data_len, |error| Error::io("cannot load a file's contents", error));
        self.data_len += len;
        self.data.set_len(self.data_len).map_err(failed)?;
        for &(start, count) in runs {
            if start.checked_add(count).is_none_or(|end| end > len) {
                return Err(Error::new("it is damaged: a sparse file has data beyond its end"));
            }
            self.data.seek(SeekFrom::Start(offset + start)).map_err(failed)?;
            if io::copy(&mut from.by_ref().take(count), &mut self.data).map_err(failed)? < count {
                return Err(Error::new("it is damaged: it ends inside a file"));
            }
        }
        Ok(Kind::File { offset, len })
    }
}

impl TarBuilder {
    pub(super) fn new() -> Self {
        let data = new_memfd().map_err(|error| Error::io("cannot make a file in memory", error));
        Self(data.map(|data| Draft {
            tree: Tree::new(),
            data: data.into(),
            data_len: 0,
            size: 0,
            max_size: 1 << 30,
        }))
    }

    fn step(self, step: impl FnOnce(&mut Draft) -> Result<(), Error>) -> Self {
        Self(self.0.and_then(|mut draft| step(&mut draft).map(|()| draft)))
    }

    /// The most bytes that the files may have together, by default 1 GiB. Holes count, and
    /// so does each name, for 256 bytes more than its length. Set it before you add anything.
    pub fn max_size(self, bytes: u64) -> Self {
        self.step(|draft| {
            draft.max_size = bytes;
            draft.count(0)
        })
    }

    /// Adds a file.
    pub fn file(self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Self {
        self.with_contents(path.as_ref(), contents.as_ref(), 0o644)
    }

    /// Adds a file that a Linux guest can execute, if it is a module or a module's script.
    pub fn executable(self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Self {
        self.with_contents(path.as_ref(), contents.as_ref(), 0o755)
    }

    fn with_contents(self, path: &Path, contents: &[u8], permissions: u32) -> Self {
        self.step(|draft| {
            let len = contents.len() as u64;
            let kind = draft.store(len, &[(0, len)], contents)?;
            draft.add(path.as_os_str().as_bytes(), Node::new(kind, permissions, 0))
        })
    }

    /// Adds an empty directory.
    pub fn dir(self, path: impl AsRef<Path>) -> Self {
        let node = Node::new(Kind::directory(), 0o755, 0);
        self.step(|draft| draft.add(path.as_ref().as_os_str().as_bytes(), node))
    }

    /// Adds a symlink at `path`.
    pub fn symlink(self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> Self {
        let node =
            Node::new(Kind::Symlink(target.as_ref().as_os_str().as_bytes().into()), 0o777, 0);
        self.step(|draft| draft.add(path.as_ref().as_os_str().as_bytes(), node))
    }

    /// Adds all that is in an uncompressed archive, in the format of GNU, pax or BSD tar.
    ///
    /// Names keep their bytes. Hard links and sparse files are understood. Devices and FIFOs
    /// are listed, and cannot be opened. Owners and extended attributes are ignored.
    pub fn archive(self, archive: impl Read) -> Self {
        self.step(|draft| {
            archive::load(draft, archive).map_err(|it| it.within("cannot load the archive"))
        })
    }

    /// The same from a file, which errors then name.
    pub fn archive_file(self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        self.step(|draft| {
            let file = File::open(path).map_err(|error| Error::unreadable(path, error))?;
            let loaded = archive::load(draft, BufReader::with_capacity(64 << 10, file));
            loaded.map_err(|error| error.within(format_args!("cannot load {}", path.display())))
        })
    }

    /// Makes the file system.
    pub fn build(self) -> Result<Tar, Error> {
        let Draft { tree, data, .. } = self.0?;
        let data = OwnedFd::from(data);
        seal(&data).map_err(|error| Error::io("cannot seal a file in memory", error))?;
        Ok(Tar::new(tree, data))
    }
}

impl fmt::Debug for TarBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TarBuilder")
            .field("size", &self.0.as_ref().map(|draft| draft.size))
            .finish()
    }
}
