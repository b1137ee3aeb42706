//! [`FileSystem`], the trait for files that are not on the host.

use std::any::Any;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::FileType;
use thinwall_abi::Errno;

use crate::fd::file_with;
use crate::sys::errno;

/// The number of a file within its [`FileSystem`], below 2<sup>63</sup>. Guests see it as `st_ino`.
pub type Inode = u64;

/// The inode of each file system's root directory.
pub const ROOT_INODE: Inode = 1;

/// A tree of files for guests to read. To let them change it, mount it under an overlay.
///
/// Thinwall follows paths and symlinks, and checks each call's flags. A method gets only an inode
/// that you have returned, and only one of the right [kind](FileKind). A name is never empty, `.`
/// or `..`, and has no slash. The names that you return must be such names too.
///
/// Methods run on the guest's threads, where a timeout cannot interrupt them. One that may take long
/// should ask [`is_stopping`](crate::is_stopping) now and then.
pub trait FileSystem: Any + Send + Sync {
    /// The file with this name in a directory, or `ENOENT`.
    fn lookup(&self, directory: Inode, name: &OsStr) -> Result<Inode, Errno>;

    /// What kind of file this is, and its attributes.
    fn metadata(&self, inode: Inode) -> Result<Metadata, Errno>;

    /// All the names in a directory, without `.` and `..`.
    fn read_dir(&self, directory: Inode) -> Result<Vec<(OsString, Inode)>, Errno>;

    /// The contents of a regular file, which a guest is opening.
    fn contents(&self, file: Inode) -> Result<Contents, Errno>;

    /// The target of a symlink. An absolute one starts at the guest's root.
    fn read_link(&self, link: Inode) -> Result<PathBuf, Errno> {
        let _ = link;
        Err(Errno::EINVAL)
    }

    /// Whether no file ever changes. A file's [`contents`](Self::contents) can then serve several
    /// opens, which is faster.
    fn is_immutable(&self) -> bool {
        false
    }
}

/// What a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A FIFO. Like the two kinds of device, it is listed and cannot be opened.
    Fifo,
    /// A character device.
    CharacterDevice,
    /// A block device.
    BlockDevice,
}

impl FileKind {
    pub(super) fn file_type(self) -> FileType {
        match self {
            Self::File => FileType::RegularFile,
            Self::Directory => FileType::Directory,
            Self::Symlink => FileType::Symlink,
            Self::Fifo => FileType::Fifo,
            Self::CharacterDevice => FileType::CharacterDevice,
            Self::BlockDevice => FileType::BlockDevice,
        }
    }
}

/// The attributes of a file. It belongs to the user who runs the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// What it is.
    pub kind: FileKind,
    /// The length of its contents, or of a symlink's target.
    pub len: u64,
    /// Its permission bits. It can be read whatever they say, and executed only if they allow it.
    pub permissions: u32,
    /// When it was last changed, in seconds since 1970.
    pub modified: i64,
    /// How many names it has.
    pub links: u32,
}

impl Metadata {
    /// The attributes of a file with the usual permissions, one name and the time 0.
    pub fn new(kind: FileKind, len: u64) -> Self {
        let permissions = match kind {
            FileKind::Directory => 0o755,
            FileKind::Symlink => 0o777,
            _ => 0o644,
        };
        Self { kind, len, permissions, modified: 0, links: 1 }
    }
}

/// The contents of a file, as a real file of the host's. Each guest opens that again through procfs,
/// only to read, and so has an offset of its own.
#[derive(Clone, Debug)]
pub struct Contents(pub(super) Arc<OwnedFd>);

impl Contents {
    /// Copies these bytes into a file in memory.
    pub fn from_bytes(bytes: impl AsRef<[u8]>) -> Result<Self, Errno> {
        Ok(Self(Arc::new(file_with("thinwall-file", bytes.as_ref()).map_err(errno)?)))
    }
}

impl From<File> for Contents {
    fn from(file: File) -> Self {
        Self(Arc::new(file.into()))
    }
}

/// The `Arc` is kept for as long as a guest has the file open.
impl From<Arc<OwnedFd>> for Contents {
    fn from(file: Arc<OwnedFd>) -> Self {
        Self(file)
    }
}

impl std::os::fd::AsFd for Contents {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.as_fd()
    }
}
