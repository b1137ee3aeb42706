//! A read-only file system in memory.

mod archive;
mod builder;
mod pax;
mod sparse;
mod tree;

use std::collections::VecDeque;
use std::fmt;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

pub use builder::TarBuilder;
use rustix::fs::{SealFlags, SeekFrom, fcntl_add_seals, ftruncate, seek, sendfile};
use rustix::io::{Errno, retry_on_intr};
use thinwall_kernel::os::{check_file_size, memfd};
pub(crate) use tree::{Kind, Node, NodeId, ROOT, Tree};

use crate::Error;
use crate::forking::Lock;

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
    /// What `stat` reports. No real device has such a major number.
    device: u64,
    files: Lock<Files>,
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

    /// The same from a reader, such as a slice of bytes or a decompressor.
    pub fn from_reader(archive: impl Read) -> Result<Self, Error> {
        Self::builder().archive(archive).build()
    }

    pub(crate) fn new(tree: Tree, data: OwnedFd) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let device = rustix::fs::makedev(1 << 12, MADE.fetch_add(1, Ordering::Relaxed));
        let files = Files {
            alive: (0..tree.len()).map(|_| Weak::new()).collect(),
            recent: VecDeque::new(),
        };
        Self(Arc::new(Inner { tree, data, device, files: Lock::new(files) }))
    }

    pub(crate) fn tree(&self) -> &Tree {
        &self.0.tree
    }

    pub(crate) fn data(&self) -> &OwnedFd {
        &self.0.data
    }

    pub(crate) fn device(&self) -> u64 {
        self.0.device
    }

    /// A sealed memfd with a file's contents. That of any other node is empty.
    ///
    /// Gives up with `EINTR` once `is_stopped` says so.
    pub(crate) fn contents(
        &self,
        id: NodeId,
        is_stopped: impl Fn() -> bool,
    ) -> rustix::io::Result<Arc<OwnedFd>> {
        let (id, start, len) = match self.tree()[id].kind {
            Kind::File { offset, len } => (id, offset, len),
            _ => (ROOT, 0, 0),
        };
        if let Some(file) = self.0.files.with(|files| files.alive[id].upgrade()) {
            return Ok(file);
        }
        let file = self.copy(start, len, is_stopped)?;
        seal(&file)?;
        Ok(self.0.files.with(|Files { alive, recent }| {
            // Another thread may have been quicker.
            let file = alive[id].upgrade().unwrap_or_else(|| Arc::new(file));
            alive[id] = Arc::downgrade(&file);
            recent.truncate(RECENT - 1);
            recent.push_front(Arc::clone(&file));
            file
        }))
    }

    /// Copies a part of the data into a new memfd. Holes stay holes, and cost nothing.
    fn copy(
        &self,
        start: u64,
        len: u64,
        is_stopped: impl Fn() -> bool,
    ) -> rustix::io::Result<OwnedFd> {
        check_file_size(len).map_err(|_| Errno::OVERFLOW)?;
        let file = OwnedFd::from(
            memfd(MEMFD_NAME).map_err(|it| Errno::from_io_error(&it).unwrap_or(Errno::IO))?,
        );
        ftruncate(&file, len)?;
        let (mut offset, end) = (start, start + len);
        while offset < end {
            if is_stopped() {
                return Err(Errno::INTR);
            }
            offset = match seek(self.data(), SeekFrom::Data(offset)) {
                Ok(data) if data < end => data,
                Ok(_) | Err(Errno::NXIO) => break,
                Err(error) => return Err(error),
            };
            seek(&file, SeekFrom::Start(offset - start))?;
            let piece = usize::try_from(PIECE.min(end - offset)).expect("a piece is small");
            if retry_on_intr(|| sendfile(&file, self.data(), Some(&mut offset), piece))? == 0 {
                return Err(Errno::IO);
            }
        }
        Ok(file)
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
