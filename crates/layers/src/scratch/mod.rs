//! A writable directory of limited size, which goes when it is dropped.

mod ledger;
mod quota;
mod tree;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{env, fmt, fs};

pub(crate) use ledger::Ledger;
pub(crate) use quota::Quota;
use rustix::fs::{
    FallocateFlags, FileType, Mode, OFlags, ResolveFlags, fallocate, fstat, mkdirat, openat2,
};
use rustix::io::Errno;
use thinwall_kernel::Counters;
use thinwall_kernel::os::check_file_size;

use self::ledger::Resource;

/// A temporary directory that guests can fill only so far, for
/// [`Mount::scratch`](crate::Mount::scratch). Dropping it removes it.
///
/// ```
/// let scratch = thinwall_layers::Scratch::new(16 << 20, 100)?;
/// scratch.write("in/request.json", "{}")?;
/// let mount = thinwall_layers::Mount::scratch(&scratch, "/work");
/// // Run a guest with that mount, and then:
/// for path in scratch.files()? {
///     println!("{path:?} has {} bytes", scratch.read(&path)?.len());
/// }
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// Beyond either limit, calls fail with `ENOSPC`. A file counts for its length, holes included,
/// and goes on counting after it has been removed for as long as the guest's process has it open.
/// Every name is an entry. Runs that share a scratch share its limits.
///
/// The methods take paths within the directory and follow no symlink, so whatever a guest has
/// left cannot lead them to another file.
pub struct Scratch(pub(crate) Arc<Space>);

/// What the mounts of a scratch share with it.
pub(crate) struct Space {
    /// Without links.
    pub(crate) path: PathBuf,
    root: OwnedFd,
    pub(crate) ledger: Ledger,
}

impl Space {
    pub(crate) fn open(path: PathBuf, ledger: Ledger) -> io::Result<Arc<Self>> {
        let root = rustix::fs::open(&path, tree::DIRECTORY, Mode::empty())?;
        Ok(Arc::new(Self { path, root, ledger }))
    }

    /// Corrects the ledger by looking at what is there, and returns how many bytes that is.
    /// `removed` adds the files that are open and have no name.
    fn recount(&self, removed: &dyn Fn(&mut tree::Totals)) -> Option<u64> {
        self.ledger.recount(|| {
            let mut totals = tree::Totals::of(&self.root).ok()?;
            removed(&mut totals);
            Some([totals.bytes, totals.entries])
        })
    }

    /// The same from outside any guest.
    fn refresh(&self) {
        self.ledger.settle();
        self.recount(&|_| {});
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
        let space = Space::open(directory.path().canonicalize()?, ledger)?;
        let _ = directory.keep();
        Ok(Self(space))
    }

    /// Where it is on the host. What you put there yourself counts from the next run on.
    pub fn path(&self) -> &Path {
        &self.0.path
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
        let open = |flags| open_beneath(&parent, name.as_ref(), OFlags::WRONLY | flags);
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
        regular(open_beneath(&self.0.root, path.as_ref(), OFlags::RDONLY)?)
    }

    /// The contents of a regular file. One that is larger than the scratch may be is an error.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let (limit, mut bytes) = (self.0.ledger.limits[Resource::Bytes as usize], Vec::new());
        let len = self.open(path)?.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
        if len as u64 > limit { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
    }

    /// The paths of all regular files, in order. Their names are the guest's choice.
    pub fn files(&self) -> io::Result<Vec<PathBuf>> {
        tree::files(&self.0.root)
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
        names.try_fold(self.0.root.try_clone()?, |parent, name| {
            let open = || open_beneath(&parent, name.as_ref(), OFlags::DIRECTORY);
            match open() {
                Err(Errno::NOENT) => {
                    self.spend(Resource::Entries, 1, || {
                        Ok(mkdirat(&parent, name.as_os_str(), Mode::from(0o777))?)
                    })?;
                    Ok(open()?)
                }
                opened => Ok(opened?),
            }
        })
    }
}

fn open_beneath(directory: &OwnedFd, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    // A FIFO would block.
    let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let mode = if flags.contains(OFlags::CREATE) { Mode::from(0o666) } else { Mode::empty() };
    openat2(directory, path, flags, mode, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)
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
        tree::empty(&self.0.root);
        let _ = fs::remove_dir(self.path());
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scratch").field(&self.path()).finish()
    }
}
