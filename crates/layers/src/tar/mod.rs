//! A read-only file system in memory.

mod archive;
mod builder;
mod formats;
mod pax;
mod sparse;
mod tree;
#[cfg(feature = "zip")]
mod zip;

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

pub use builder::TarBuilder;
use rustix::fs::{SealFlags, SeekFrom, fcntl_add_seals, ftruncate, seek, sendfile};
use rustix::io::{Errno as HostErrno, retry_on_intr};
use thinwall_kernel::abi::consts::{S_IFBLK, S_IFCHR};
use thinwall_kernel::fs::{Contents, FileKind, FileSystem, Inode, Metadata, ROOT_INODE};
use thinwall_kernel::os::{check_file_size, lock, memfd};
use thinwall_kernel::{Errno, is_stopping};
pub(crate) use tree::Tree;
use tree::{Kind, Node, NodeId};

use crate::Error;
use crate::error::errno;

/// What procfs shows for the files of an archive.
const MEMFD_NAME: &str = "thinwall-tar";

/// How many files that no guest has open keep their memfd.
const RECENT: usize = 32;

/// How many bytes are copied between two tests for a stop.
const PIECE: u64 = 1 << 20;

/// A read-only file system in memory, for [`Mount::tar`](crate::Mount::tar). Clones are
/// cheap, and any number of guests can share one.
///
/// ```
/// use thinwall_layers::{Mount, Tar};
///
/// let site = Tar::builder().file("index.html", "<h1>Hello</h1>").symlink("home", "index.html");
/// let mount = Mount::tar(&site.build()?, "/site");
/// # Ok::<(), thinwall_layers::Error>(())
/// ```
///
/// A file that a guest opens is copied into a sealed memfd, which all who have it open share,
/// so reading, seeking and mapping are Linux's own. Every file is readable, whatever its mode.
#[derive(Clone)]
pub struct Tar(Arc<Inner>);

struct Inner {
    tree: Tree,
    /// The contents of all files, one after the other.
    data: OwnedFd,
    files: Mutex<Files>,
}

/// The memfds that exist.
struct Files {
    /// By node.
    alive: Vec<Weak<OwnedFd>>,
    recent: VecDeque<Arc<OwnedFd>>,
}

impl Tar {
    /// Starts with an empty root directory.
    pub fn builder() -> TarBuilder {
        TarBuilder::new()
    }

    /// Loads an archive of up to 1 GiB from a file; see [`TarBuilder::archive`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::builder().archive_file(path).build()
    }

    /// The same from a reader, such as a slice of bytes.
    pub fn from_reader(archive: impl Read) -> Result<Self, Error> {
        Self::builder().archive(archive).build()
    }

    pub(crate) fn new(tree: Tree, data: OwnedFd) -> Self {
        let files = Files {
            alive: (0..tree.len()).map(|_| Weak::new()).collect(),
            recent: VecDeque::new(),
        };
        Self(Arc::new(Inner { tree, data, files: files.into() }))
    }

    pub(crate) fn tree(&self) -> &Tree {
        &self.0.tree
    }

    pub(crate) fn data(&self) -> &OwnedFd {
        &self.0.data
    }

    /// A sealed memfd with a file's contents. Gives up with `EINTR` if the guest is being stopped.
    fn memfd_of(&self, id: NodeId, start: u64, len: u64) -> rustix::io::Result<Arc<OwnedFd>> {
        if let Some(file) = lock(&self.0.files).alive[id].upgrade() {
            return Ok(file);
        }
        let file = self.copy(start, len)?;
        seal(&file)?;
        let Files { alive, recent } = &mut *lock(&self.0.files);
        // Another thread may have been quicker.
        let file = alive[id].upgrade().unwrap_or_else(|| Arc::new(file));
        alive[id] = Arc::downgrade(&file);
        recent.truncate(RECENT - 1);
        recent.push_front(Arc::clone(&file));
        Ok(file)
    }

    fn node(&self, inode: Inode) -> Result<(NodeId, &Node), Errno> {
        let id = usize::try_from(inode.wrapping_sub(ROOT_INODE))
            .ok()
            .filter(|id| *id < self.tree().len());
        id.map(|id| (id, &self.tree()[id])).ok_or(Errno::ENOENT)
    }

    /// Copies a part of the data into a new memfd. Holes stay holes, and cost nothing.
    fn copy(&self, start: u64, len: u64) -> rustix::io::Result<OwnedFd> {
        check_file_size(len).map_err(|_| HostErrno::OVERFLOW)?;
        let file = OwnedFd::from(
            memfd(MEMFD_NAME)
                .map_err(|it| HostErrno::from_io_error(&it).unwrap_or(HostErrno::IO))?,
        );
        ftruncate(&file, len)?;
        let (mut offset, end) = (start, start + len);
        while offset < end {
            if is_stopping() {
                return Err(HostErrno::INTR);
            }
            offset = match seek(self.data(), SeekFrom::Data(offset)) {
                Ok(data) if data < end => data,
                Ok(_) | Err(HostErrno::NXIO) => break,
                Err(error) => return Err(error),
            };
            seek(&file, SeekFrom::Start(offset - start))?;
            let piece = usize::try_from(PIECE.min(end - offset)).expect("a piece is small");
            if retry_on_intr(|| sendfile(&file, self.data(), Some(&mut offset), piece))? == 0 {
                return Err(HostErrno::IO);
            }
        }
        Ok(file)
    }
}

fn inode(id: NodeId) -> Inode {
    ROOT_INODE + id as Inode
}

impl FileSystem for Tar {
    fn lookup(&self, directory: Inode, name: &OsStr) -> Result<Inode, Errno> {
        let child = self.tree().child(self.node(directory)?.0, name.as_bytes());
        child.map(inode).ok_or(Errno::ENOENT)
    }

    fn metadata(&self, inode: Inode) -> Result<Metadata, Errno> {
        let (_, node) = self.node(inode)?;
        let mut metadata = match node.kind {
            Kind::File { len, .. } => Metadata::new(FileKind::File, len),
            Kind::Directory { .. } => Metadata::new(FileKind::Directory, 0),
            Kind::Symlink(ref target) => Metadata::new(FileKind::Symlink, target.len() as u64),
            Kind::Special(S_IFCHR) => Metadata::new(FileKind::CharacterDevice, 0),
            Kind::Special(S_IFBLK) => Metadata::new(FileKind::BlockDevice, 0),
            Kind::Special(_) => Metadata::new(FileKind::Fifo, 0),
        };
        (metadata.permissions, metadata.modified, metadata.links) =
            (node.permissions, node.modified, node.links);
        Ok(metadata)
    }

    fn read_dir(&self, directory: Inode) -> Result<Vec<(OsString, Inode)>, Errno> {
        let Kind::Directory { entries, .. } = &self.node(directory)?.1.kind else {
            return Err(Errno::ENOTDIR);
        };
        Ok(entries.iter().map(|(name, id)| (OsStr::from_bytes(name).into(), inode(*id))).collect())
    }

    fn contents(&self, file: Inode) -> Result<Contents, Errno> {
        let (id, &Node { kind: Kind::File { offset, len }, .. }) = self.node(file)? else {
            return Err(Errno::EINVAL);
        };
        self.memfd_of(id, offset, len).map(Contents::from).map_err(errno)
    }

    fn read_link(&self, link: Inode) -> Result<PathBuf, Errno> {
        match &self.node(link)?.1.kind {
            Kind::Symlink(target) => Ok(OsStr::from_bytes(target).into()),
            _ => Err(Errno::EINVAL),
        }
    }

    fn is_immutable(&self) -> bool {
        true
    }
}

/// A path for a message, cut short if it is very long.
fn quoted(path: &[u8]) -> String {
    let shown = &path[..path.len().min(300)];
    let rest = if shown.len() < path.len() { "..." } else { "" };
    format!("{:?}{rest}", String::from_utf8_lossy(shown))
}

fn seal(file: &OwnedFd) -> rustix::io::Result<()> {
    // Before 6.7, `WRITE` would also forbid a shared mapping that only reads.
    fcntl_add_seals(
        file,
        SealFlags::FUTURE_WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL,
    )
}

impl fmt::Debug for Tar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tar").field("nodes", &self.tree().len()).finish_non_exhaustive()
    }
}
