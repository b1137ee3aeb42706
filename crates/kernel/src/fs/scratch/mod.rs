//! A writable directory of limited size, which goes when it is dropped.

mod ledger;
mod space;
mod tree;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{env, fmt, fs};

use rustix::fs::{FallocateFlags, FileType, Mode, OFlags, fallocate, fstat, mkdirat};
use rustix::io::Errno;
use thinwall_os::check_file_size;

use self::ledger::Ledger;
pub(crate) use self::ledger::{Grant, Resource};
pub use self::space::Space;
pub(crate) use self::space::{Draft, OpenInodes};
pub(crate) use self::tree::open_beneath;
use crate::counters::Counters;

/// A temporary directory that guests can fill only so far, to mount by itself or as the upper half of
/// an overlay. Dropping it removes it.
///
/// ```
/// let scratch = thinwall_kernel::fs::Scratch::new(16 << 20, 100)?;
/// scratch.write("in/request.json", "{}")?;
/// // Run a guest with `Mount::scratch(&scratch, "/work")`, and then:
/// for path in scratch.files()? {
///     println!("{path:?} has {} bytes", scratch.read(&path)?.len());
/// }
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// Beyond either limit, calls fail with `ENOSPC`. A file counts for its length, holes included,
/// and goes on counting after it has been removed for as long as any process has it open.
/// Directories and symlinks count for their blocks, beyond the first 64 KiB of all those.
/// Every name is an entry. Runs that share a scratch share its limits.
///
/// The methods take paths within the directory and follow no symlink, so whatever a guest has
/// left cannot lead them to another file.
pub struct Scratch(Arc<Space>);

impl From<&Scratch> for Arc<Space> {
    fn from(scratch: &Scratch) -> Self {
        Self::clone(&scratch.0)
    }
}

impl Scratch {
    /// Makes an empty one in the system's directory for temporary files.
    pub fn new(max_bytes: u64, max_entries: u64) -> io::Result<Self> {
        Self::new_in(env::temp_dir(), max_bytes, max_entries)
    }

    /// Makes an empty one in `parent`.
    pub fn new_in(parent: impl AsRef<Path>, max_bytes: u64, max_entries: u64) -> io::Result<Self> {
        let ledger = Ledger::new(Counters::shared(Ledger::WORDS)?, [max_bytes, max_entries]);
        let directory = tempfile::Builder::new()
            .prefix("thinwall-scratch-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let files = directory.path().canonicalize()?.join(space::FILES);
        fs::create_dir(&files)?;
        let space = Space::open(files, ledger)?;
        let _ = directory.keep();
        Ok(Self(space))
    }

    /// Where it is on the host. What you put there yourself counts from the next run on.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Makes a directory, and any that lead to it.
    pub fn create_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.directory(path.as_ref()).map(drop)
    }

    /// Makes or replaces a file, and any directories that lead to it.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
        let (path, contents) = (path.as_ref(), contents.as_ref());
        check_file_size(contents.len() as u64)?;
        let name = path.file_name().ok_or(io::ErrorKind::InvalidFilename)?;
        let parent = self.directory(path.parent().unwrap_or(Path::new("")))?;
        let open = |flags| open(&parent, name.as_ref(), OFlags::WRONLY | flags);
        let existing = match open(OFlags::empty()) {
            Err(Errno::NOENT) => None,
            opened => Some(regular(opened?)?),
        };
        let before = existing.as_ref().map_or(Ok(0), |file| file.metadata().map(|it| it.len()))?;
        self.spend(Resource::Bytes, (contents.len() as u64).saturating_sub(before), || {
            let create = || {
                self.spend(Resource::Entries, 1, || regular(open(OFlags::CREATE | OFlags::EXCL)?))
            };
            let mut file = existing.map_or_else(create, Ok)?;
            // A full disk is found out here, while an earlier file is still whole.
            let len = contents.len() as u64;
            if let Err(error @ (Errno::NOSPC | Errno::DQUOT)) =
                fallocate(&file, FallocateFlags::KEEP_SIZE, 0, len)
            {
                return Err(error.into());
            }
            file.write_all(contents).and_then(|()| file.set_len(len))
        })
    }

    /// Opens a regular file for reading.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        regular(open(self.0.root(), path.as_ref(), OFlags::RDONLY)?)
    }

    /// The contents of a regular file. One that is larger than the scratch may be is an error.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let (limit, mut bytes) = (self.0.limit(Resource::Bytes), Vec::new());
        let len = self.open(path)?.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
        if len as u64 > limit { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
    }

    /// The paths of all regular files, in order. Their names are the guest's choice.
    pub fn files(&self) -> io::Result<Vec<PathBuf>> {
        tree::files(self.0.root())
    }

    /// Whether it is empty, and no overlay has hidden anything by it.
    #[doc(hidden)]
    pub fn is_untouched(&self) -> io::Result<bool> {
        let has_whiteouts = self.0.ledger.has_whiteouts().load(Ordering::SeqCst) != 0;
        Ok(!has_whiteouts && self.path().read_dir()?.next().is_none())
    }

    /// Whether a guest in this process has been refused room in it.
    pub fn has_been_full(&self) -> bool {
        self.0.ledger.has_been_full.load(Ordering::SeqCst)
    }

    fn spend<R>(
        &self,
        resource: Resource,
        amount: u64,
        f: impl FnOnce() -> io::Result<R>,
    ) -> io::Result<R> {
        let recount = || self.0.refresh();
        let _grant = self.0.ledger.grant(resource, amount..=amount, recount).ok_or(Errno::NOSPC)?;
        f()
    }

    fn directory(&self, path: &Path) -> io::Result<OwnedFd> {
        let mut names = path.components().filter(|component| *component != Component::CurDir);
        names.try_fold(self.0.root().try_clone_to_owned()?, |parent, name| {
            let open = || open(&parent, name.as_ref(), OFlags::DIRECTORY);
            match open() {
                Err(Errno::NOENT) => {
                    self.spend(Resource::Entries, 1, || {
                        let make = || mkdirat(&parent, name.as_os_str(), Mode::from(0o777));
                        Ok(self.0.growing(
                            parent.as_fd(),
                            Some(name.as_os_str().as_bytes()),
                            make,
                        )?)
                    })?;
                    Ok(open()?)
                }
                opened => Ok(opened?),
            }
        })
    }
}

fn open(directory: impl AsFd, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    if path.is_absolute() {
        return Err(Errno::XDEV);
    }
    // A FIFO would block.
    let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY;
    open_beneath(directory.as_fd(), super::table::names(path.as_os_str().as_bytes()), flags)
}

fn regular(file: OwnedFd) -> io::Result<File> {
    match FileType::from_raw_mode(fstat(&file)?.st_mode) {
        FileType::RegularFile => Ok(file.into()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file")),
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // A guest that is still running can add nothing from here on.
        self.0.ledger.close();
        tree::empty(self.0.top());
        let _ = fs::remove_dir(self.0.top_path());
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scratch").field(&self.path()).finish()
    }
}
