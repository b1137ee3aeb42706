//! Fills a [`Tar`].

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use thinwall_kernel::os::{check_file_size, memfd};

use super::archive::{Finite, damaged};
use super::{Kind, MEMFD_NAME, Node, Tar, Tree, formats, quoted, seal};
use crate::Error;

/// What a name counts for besides its bytes, which is about the memory that it takes.
const ENTRY_COST: u64 = 256;

/// How many directories can be made only because a path leads through them: this many, and
/// [`IMPLIED_PER_NAME`] more for each name that is added. Two bytes of a path make one, so without
/// a limit a small archive could take hundreds of times its size.
const IMPLIED: usize = 1 << 16;
const IMPLIED_PER_NAME: usize = 16;

/// Puts archives and single files together into a [`Tar`].
///
/// Directories are made as they are needed, and a later file replaces an earlier one with
/// its name. A path can lead through the symlinks that are there already, as if this were the root.
/// The first error is kept for [`build`](Self::build).
#[must_use]
pub struct TarBuilder(Result<Draft, Error>);

pub(super) struct Draft {
    tree: Tree,
    /// How many nodes the tree may have by now.
    max_nodes: usize,
    data: BufWriter<File>,
    /// Where the next write goes. It is less than `data_len` if the last file ends in a hole.
    position: u64,
    data_len: u64,
    /// The data, and all names.
    size: u64,
    pub(super) max_size: u64,
}

fn failed(error: io::Error) -> Error {
    Error::io("cannot load a file's contents", error)
}

impl Draft {
    pub(super) fn too_large(&self) -> Error {
        Error::new(format_args!(
            "unpacked, the files take more than the limit of {} bytes; raise that with \
             `TarBuilder::max_size`, or with `--max-archive-size`",
            self.max_size
        ))
    }

    fn count(&mut self, bytes: u64) -> Result<(), Error> {
        self.size = self.size.saturating_add(bytes);
        if self.size > self.max_size { Err(self.too_large()) } else { Ok(()) }
    }

    /// Runs `change`, which gives the tree this path, and counts the nodes that it has made.
    fn name(
        &mut self,
        path: &[u8],
        change: impl FnOnce(&mut Tree) -> Result<(), &'static str>,
    ) -> Result<(), Error> {
        let before = self.tree.len();
        let refuse = |why| Error::new(why).within(quoted(path));
        change(&mut self.tree).map_err(refuse)?;
        self.max_nodes += 1 + IMPLIED_PER_NAME;
        if self.tree.len() > self.max_nodes {
            return Err(refuse("the paths lead through too many directories that are not listed"));
        }
        self.count((self.tree.len() - before).max(1) as u64 * ENTRY_COST + path.len() as u64)
    }

    /// Adds a hard link.
    pub(super) fn link(&mut self, path: &[u8], original: &[u8]) -> Result<(), Error> {
        self.name(path, |tree| tree.link(path, original))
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
        let offset = self.data_len;
        self.data_len += len;
        check_file_size(self.data_len).map_err(failed)?;
        for &(start, count) in runs {
            if start.checked_add(count).is_none_or(|end| end > len) {
                return Err(Error::new("it is damaged: a sparse file has data beyond its end"));
            }
            if self.position != offset + start {
                self.data.seek(SeekFrom::Start(offset + start)).map_err(failed)?;
            }
            self.position = offset + start + count;
            let unreadable =
                |it: io::Error| if it.raw_os_error().is_some() { failed(it) } else { damaged(it) };
            if io::copy(&mut from.by_ref().take(count), &mut self.data).map_err(unreadable)? < count
            {
                return Err(Error::new("it is cut off"));
            }
        }
        Ok(Kind::File { offset, len })
    }
}

impl TarBuilder {
    pub(super) fn new() -> Self {
        let data =
            memfd(MEMFD_NAME).map_err(|error| Error::io("cannot make a file in memory", error));
        Self(data.map(|data| Draft {
            tree: Tree::new(),
            max_nodes: IMPLIED,
            data: BufWriter::with_capacity(64 << 10, data),
            position: 0,
            data_len: 0,
            size: 0,
            max_size: 1 << 30,
        }))
    }

    fn step(self, step: impl FnOnce(&mut Draft) -> Result<(), Error>) -> Self {
        Self(self.0.and_then(|mut draft| step(&mut draft).map(|()| draft)))
    }

    /// The most bytes that the files may have together once unpacked, by default 1 GiB. Holes count, and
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

    /// Adds all that is in an archive, in the format of GNU, pax or BSD tar. With the Cargo features
    /// of those names, it can also be compressed with `gzip` or `zstd`, or be a `zip` file.
    ///
    /// Names keep their bytes. Hard links and sparse files are understood. Devices and FIFOs
    /// are listed, and cannot be opened. Owners and extended attributes are ignored.
    ///
    /// A stream need not end with a plain tar. Whatever has arrived behind the archive is read, to
    /// tell its end from a header that was wiped, but nothing more is waited for.
    pub fn archive(self, archive: impl Read) -> Self {
        self.step(|draft| {
            formats::load(draft, archive).map_err(|it| it.within("cannot load the archive"))
        })
    }

    /// The same from a file, which errors then name.
    pub fn archive_file(self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        self.step(|draft| {
            let file = File::open(path).map_err(|error| Error::unreadable(path, error))?;
            let loaded = match file.metadata().is_ok_and(|it| it.is_file()) {
                true => formats::load(draft, Finite(BufReader::new(file))),
                false => formats::load(draft, file),
            };
            loaded.map_err(|error| error.within(format_args!("cannot load {}", path.display())))
        })
    }

    /// Makes the file system.
    pub fn build(self) -> Result<Tar, Error> {
        let Draft { tree, data, data_len, .. } = self.0?;
        let data = data.into_inner().map_err(|error| failed(error.into_error()))?;
        data.set_len(data_len).map_err(failed)?;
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
