//! [`Place`]: a file that the resolver has found.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, FileType, Mode, OFlags};
use thinwall_abi::Errno;

use super::Inode;
use super::proc::ProcEntry;
use crate::fd::{Pinned, Site};
use crate::sys::{errno, procfs};

/// The flags that get hold of a file without opening it for any use. Closing such a descriptor
/// drops none of the host's record locks.
pub(super) const PIN: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A file, and where it is among the guest's mounts. It may borrow a descriptor of the guest's.
#[derive(Clone)]
pub(crate) struct Place<'a> {
    pub(crate) site: Site,
    pub(crate) node: Node<'a>,
    /// Its type, if that has been looked at. It always has been, except for a [`Node::Host`].
    pub(super) kind: Option<FileType>,
    /// The guest's path to it, which is empty for the root. A host's file that can be renamed has
    /// none: procfs knows where that is.
    pub(super) path: Option<Arc<[u8]>>,
    /// Whether it is in the lower, read-only half of an overlay. A directory there may also have
    /// an upper half, which is found by its path.
    pub(super) is_lower: bool,
    /// If it was reached through a descriptor of the guest's, that descriptor's access mode.
    pub(super) access: Option<OFlags>,
}

/// A file within its file system.
#[derive(Clone)]
pub(crate) enum Node<'a> {
    Host(HostFd<'a>),
    /// A file of the mount's [`FileSystem`](super::FileSystem).
    Virtual(Inode),
    /// A directory that exists only because it leads to a mount.
    Empty,
    /// The minimal `/dev`, or with an index one of its symlinks.
    Dev(Option<usize>),
    Proc(ProcEntry),
}

/// A descriptor of the host's. Clones share it.
#[derive(Clone)]
pub(crate) enum HostFd<'a> {
    Owned(Arc<OwnedFd>),
    Pinned(Arc<Pinned<'a>>),
}

impl AsFd for HostFd<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Owned(fd) => fd.as_fd(),
            Self::Pinned(fd) => fd.as_fd(),
        }
    }
}

impl From<OwnedFd> for Node<'_> {
    fn from(fd: OwnedFd) -> Self {
        Self::Host(HostFd::Owned(Arc::new(fd)))
    }
}

impl<'a> Place<'a> {
    pub(crate) fn new(site: Site, node: impl Into<Node<'a>>) -> Self {
        Self { site, node: node.into(), kind: None, path: None, is_lower: false, access: None }
    }

    /// The host's descriptor, if it is a file of the host's. That may be an overlay's lower half.
    pub(crate) fn fd(&self) -> Option<BorrowedFd<'_>> {
        if let Node::Host(fd) = &self.node { Some(fd.as_fd()) } else { None }
    }

    /// The host's descriptor, if Linux can answer for this file as it is.
    pub(crate) fn real(&self) -> Option<BorrowedFd<'_>> {
        self.fd().filter(|_| !self.is_lower)
    }

    /// A path by which Linux finds the [real](Self::real) file, even if that is a symlink.
    pub(crate) fn host_path(&self) -> Option<CString> {
        self.real().map(|fd| procfs::host_path(fd.as_raw_fd(), b""))
    }

    /// The host's path to a file of the host's, and the guest's to any other.
    pub(crate) fn path_for_layer(&self) -> Result<PathBuf, Errno> {
        match (self.fd(), &self.path) {
            (Some(fd), _) => procfs::path_of(fd),
            (None, path) => {
                Ok(Path::new("/").join(OsStr::from_bytes(path.as_deref().unwrap_or_default())))
            }
        }
    }

    /// False for a file outside a confined guest's mounts, unless its descriptor is for reading.
    pub(crate) fn can_be_read(&self) -> bool {
        self.site.mount != Site::FOREIGN
            || matches!(self.access, Some(OFlags::RDONLY | OFlags::RDWR))
    }

    pub(crate) fn kind(&self) -> Result<FileType, Errno> {
        match (self.kind, self.fd()) {
            (None, Some(fd)) => Ok(FileType::from_raw_mode(fs::fstat(fd).map_err(errno)?.st_mode)),
            (kind, _) => kind.ok_or(Errno::EIO),
        }
    }

    /// The same place, without a hold on any descriptor of the guest's.
    pub(crate) fn into_owned(self) -> Result<Place<'static>, Errno> {
        let node = match self.node {
            Node::Host(HostFd::Pinned(pinned)) => {
                let pin = match procfs::is_mounted() {
                    true => fs::open(procfs::host_path(pinned.raw(), b""), PIN, Mode::empty()),
                    false => fs::openat(&pinned, c".", PIN, Mode::empty()),
                };
                pin.map_err(errno)?.into()
            }
            Node::Host(HostFd::Owned(fd)) => Node::Host(HostFd::Owned(fd)),
            Node::Virtual(inode) => Node::Virtual(inode),
            Node::Empty => Node::Empty,
            Node::Dev(link) => Node::Dev(link),
            Node::Proc(entry) => Node::Proc(entry),
        };
        let Self { site, kind, path, is_lower, access, .. } = self;
        Ok(Place { site, node, kind, path, is_lower, access })
    }
}

/// Where a path leads.
#[derive(Clone)]
pub(crate) enum Located<'a> {
    /// To a file.
    File(Place<'a>),
    /// To a name in a directory, which keeps any slash after it. The name may not exist. For a call
    /// that changes a name, it can also be `.` or `..`, or `/` for the root.
    Name(Place<'a>, CString),
}

impl<'a> Located<'a> {
    /// The file, for a call that creates none.
    pub(crate) fn into_file(self) -> Result<Place<'a>, Errno> {
        if let Self::File(file) = self { Ok(file) } else { Err(Errno::ENOENT) }
    }

    pub(crate) fn into_owned(self) -> Result<Located<'static>, Errno> {
        Ok(match self {
            Self::File(file) => Located::File(file.into_owned()?),
            Self::Name(directory, name) => Located::Name(directory.into_owned()?, name),
        })
    }
}
