//! [`Space`]: what the mounts of a scratch share with it.
//!
//! Its directory holds `files`, which guests see, and beside that what they do not:
//!
//! | Name | Is |
//! |---|---|
//! | A number | A further name for the file with that inode, which a guest has removed. So the file is counted for as long as any process has it open, mapped or in a socket. |
//! | `whiteout-HASH` | The mark that a path of an overlay's lower half has been removed |
//! | `draft-ID` | A copy that an overlay is making |
//!
//! Guests change names only under [a lock](Space::lock), so a count misses no file.

use std::ffi::CString;
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{fmt, io, thread};

use rustix::fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::ledger::{Grant, Ledger, Resource};
use super::tree::{self, DIRECTORY, Totals};
use crate::counters::Counters;
use crate::stop::is_stopping;
use crate::sys;

/// The name of the directory that guests see.
pub(super) const FILES: &str = "files";

/// How long a count waits for a guest that is changing a name, and may have been suspended.
const PATIENCE: Duration = Duration::from_secs(1);

/// How long a refusal waits for a removed file to be let go of. A program that the host is starting
/// has copies of all its descriptors for a moment.
const SPAWNING: Duration = Duration::from_millis(100);

/// Tells whether the caller has the file with this device and inode open. To open and close such a
/// file would drop the caller's record locks.
pub(crate) trait OpenInodes: Fn((u64, u64)) -> bool {}

impl<F: Fn((u64, u64)) -> bool> OpenInodes for F {}

/// The directory and the ledger of a [`Scratch`](super::Scratch).
#[doc(hidden)]
pub struct Space {
    /// The path of `root`, without links.
    path: PathBuf,
    top: OwnedFd,
    root: OwnedFd,
    device: u64,
    pub(super) ledger: Ledger,
    /// See [`lock_length`](Self::lock_length).
    lengths: [Mutex<()>; 256],
}

/// Holds the lock on a scratch's names.
pub(crate) struct Locked(OwnedFd);

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing would not be enough, if another thread has forked.
        let _ = fs::flock(&self.0, FlockOperation::Unlock);
    }
}

/// A file that guests do not see yet. Dropping this takes its first name away.
pub(crate) struct Draft<'a> {
    pub(crate) file: File,
    top: BorrowedFd<'a>,
    name: String,
}

impl Draft<'_> {
    pub(crate) fn install(&self, directory: BorrowedFd<'_>, name: &[u8]) -> Result<(), Errno> {
        fs::linkat(self.top, &self.name, directory, name, AtFlags::empty())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = fs::unlinkat(self.top, &self.name, AtFlags::empty());
    }
}

fn lstat(directory: impl AsFd, name: impl rustix::path::Arg) -> Result<Stat, Errno> {
    fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)
}

fn whiteout_name(path: &[&[u8]]) -> String {
    let mut hasher = DefaultHasher::new();
    hasher.write(&path.concat());
    format!("whiteout-{:016x}", hasher.finish())
}

impl Space {
    pub(super) fn open(path: PathBuf, ledger: Ledger) -> io::Result<Arc<Self>> {
        let top = fs::open(path.parent().unwrap_or(&path), DIRECTORY, Mode::empty())?;
        let root = fs::openat(&top, FILES, DIRECTORY, Mode::empty())?;
        let lengths = [const { Mutex::new(()) }; _];
        Ok(Arc::new(Self { device: fs::fstat(&root)?.st_dev, path, top, root, ledger, lengths }))
    }

    /// The limits, and the file of the ledger, from which another process can [`join`](Self::join).
    pub fn share(&self) -> ([u64; 2], Option<BorrowedFd<'_>>) {
        (self.ledger.limits, self.ledger.words.files().next())
    }

    /// Opens the scratch with this [`path`](Self::path) in a guest's own process.
    pub fn join(
        path: PathBuf,
        limits: [u64; 2],
        next_file: impl FnMut() -> io::Result<OwnedFd>,
    ) -> io::Result<Arc<Self>> {
        Self::open(path, Ledger::join(Counters::in_files(Ledger::WORDS, next_file)?, limits)?)
    }

    /// Where the files that guests see are on the host.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn top_path(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(crate) fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    pub(crate) fn top(&self) -> BorrowedFd<'_> {
        self.top.as_fd()
    }

    pub(crate) fn device(&self) -> u64 {
        self.device
    }

    pub(crate) fn limit(&self, resource: Resource) -> u64 {
        self.ledger.limits[resource as usize]
    }

    /// Counts what is there, which includes what the host has put there by itself.
    pub(crate) fn begin_run(&self) -> io::Result<()> {
        if self.ledger.is_closed() {
            return Err(io::Error::new(io::ErrorKind::NotFound, "its scratch has been dropped"));
        }
        self.refresh();
        Ok(())
    }

    /// Corrects the ledger, from outside any guest.
    pub(super) fn refresh(&self) {
        self.ledger.settle();
        self.recount(&|_| false);
    }

    /// Corrects the ledger by looking at what is there, and returns how many bytes that is.
    fn recount(&self, is_open: &impl OpenInodes) -> Option<u64> {
        let began = Instant::now();
        let _lock = self.lock(|| began.elapsed() > PATIENCE || is_stopping()).ok()?;
        self.removed().iter().for_each(|name| self.release(name, is_open));
        self.ledger.recount(|| {
            let totals = Totals::of(&self.top).ok()?;
            Some([totals.bytes(), totals.entries.saturating_sub(1)])
        })
    }

    /// As much of `wanted` as there is room for.
    pub(crate) fn grant(
        &self,
        resource: Resource,
        wanted: RangeInclusive<u64>,
        is_open: &impl OpenInodes,
    ) -> Option<Grant<'_>> {
        self.ledger.grant(resource, wanted, || {
            self.recount(is_open);
            let began = Instant::now();
            while began.elapsed() < SPAWNING && self.has_just_removed(is_open) && !is_stopping() {
                thread::sleep(SPAWNING / 20);
                self.recount(is_open);
            }
        })
    }

    /// Whether someone else holds a file that was removed a moment ago.
    fn has_just_removed(&self, is_open: &impl OpenInodes) -> bool {
        let is_recent = |stat: &Stat| {
            let nanos = stat.st_ctime_nsec.try_into().unwrap_or(0);
            let changed = UNIX_EPOCH + Duration::new(stat.st_ctime.unsigned_abs(), nanos);
            changed.elapsed().is_ok_and(|age| age < SPAWNING)
        };
        let mut stats = self.removed().into_iter().flat_map(|name| lstat(&self.top, name));
        stats.any(|stat| is_recent(&stat) && !is_open((stat.st_dev, stat.st_ino)))
    }

    /// The names of the removed files that were still in use.
    fn removed(&self) -> Vec<CString> {
        let mut names =
            self.has_removed().then(|| tree::names(&self.top).ok()).flatten().unwrap_or_default();
        names.retain(|name| name.to_bytes().iter().all(u8::is_ascii_digit));
        names
    }

    /// Whether it surely holds more bytes than it may, or `None` if that cannot be ruled out.
    pub(crate) fn is_overfull(&self, is_open: &impl OpenInodes) -> Option<bool> {
        let is_overfull = match self.ledger.is_overdrawn(Resource::Bytes) {
            true => self.recount(is_open).map(|bytes| bytes > self.limit(Resource::Bytes)),
            false => Some(false),
        };
        self.ledger.has_been_full.fetch_or(is_overfull == Some(true), SeqCst);
        is_overfull
    }

    /// The limit on bytes and how much of it is free, and the same for entries.
    pub(crate) fn room(&self, is_open: &impl OpenInodes) -> [(u64, u64); 2] {
        self.recount(is_open);
        [Resource::Bytes, Resource::Entries].map(|it| (self.limit(it), self.ledger.free(it)))
    }

    /// Keeps all other threads and processes from changing names, unless `gives_up` first.
    pub(crate) fn lock(&self, gives_up: impl Fn() -> bool) -> Result<Locked, Errno> {
        // Each open file has a lock of its own, which Linux drops if its process is killed.
        let file = fs::openat(&self.top, c".", DIRECTORY, Mode::empty())?;
        let mut pause = Duration::from_micros(10);
        loop {
            match fs::flock(&file, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::WOULDBLOCK) if gives_up() => return Err(Errno::INTR),
                Err(Errno::WOULDBLOCK) => thread::sleep(pause),
                locked => return locked.map(|()| Locked(file)),
            }
            pause = (pause * 2).min(Duration::from_millis(1));
        }
    }

    /// Keeps the other threads of this process from changing the length of the file with this inode.
    pub(crate) fn lock_length(&self, inode: u64) -> MutexGuard<'_, ()> {
        thinwall_os::lock(&self.lengths[usize::from(inode.to_le_bytes()[0])])
    }

    /// Calls `change`, and charges the blocks that it adds to `directory` or gives the name `new`.
    pub(crate) fn growing<R, E>(
        &self,
        directory: BorrowedFd<'_>,
        new: Option<&[u8]>,
        change: impl FnOnce() -> Result<R, E>,
    ) -> Result<R, E> {
        let size = || fs::fstat(directory).map_or(0, |stat| tree::overhead(&stat));
        let before = size();
        let made = change()?;
        let own =
            new.and_then(|name| lstat(directory, name).ok()).map_or(0, |it| tree::overhead(&it));
        self.ledger.charge(Resource::Bytes, size().saturating_sub(before) + own);
        Ok(made)
    }

    /// Calls `remove`, which may take a file's last name. The caller must hold the lock.
    pub(crate) fn removing<E>(
        &self,
        directory: BorrowedFd<'_>,
        name: &[u8],
        is_open: &impl OpenInodes,
        remove: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let is_last = |it: &Stat| FileType::from_raw_mode(it.st_mode).is_file() && it.st_nlink == 1;
        let Some(stat) = lstat(directory, name).ok().filter(is_last) else { return remove() };
        let kept = CString::new(stat.st_ino.to_string()).unwrap_or_default();
        self.ledger.removed().fetch_add(1, SeqCst);
        let removed = match fs::linkat(directory, name, &self.top, &kept, AtFlags::empty()) {
            // A full disk, or a file system without links, must not keep a file from going.
            Err(_) => {
                self.ledger.removed().fetch_sub(1, SeqCst);
                return remove();
            }
            Ok(()) => remove(),
        };
        self.release(&kept, is_open);
        removed
    }

    /// Lets go of a removed file, unless it is still in use. The caller must hold the lock.
    fn release(&self, name: &CString, is_open: &impl OpenInodes) {
        let Ok(stat) = lstat(&self.top, name) else { return };
        let mut _lease = None;
        if stat.st_nlink == 1 {
            if is_open((stat.st_dev, stat.st_ino)) {
                return;
            }
            let open =
                || fs::openat(&self.top, name, OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty());
            let unlock = |_| {
                fs::chmodat(&self.top, name, Mode::RUSR, AtFlags::empty()).and_then(|()| open())
            };
            // Linux grants a lease only on a file that nobody else has open. Whoever opens it while
            // we hold that waits, and then finds that it has no name.
            match open().or_else(unlock).map(|file| (sys::take_lease(file.as_fd()), file)) {
                Err(_) | Ok((Err(thinwall_abi::Errno::EAGAIN), _)) => return,
                Ok((_, file)) => _lease = Some(file),
            }
        }
        if fs::unlinkat(&self.top, name, AtFlags::empty()).is_ok() {
            self.ledger.removed().fetch_sub(1, SeqCst);
        }
    }

    /// Whether any removed file is still in use.
    pub(crate) fn has_removed(&self) -> bool {
        self.ledger.removed().load(SeqCst) != 0
    }

    /// Whether the file with this inode has a name that guests do not see.
    pub(crate) fn keeps(&self, inode: u64) -> bool {
        self.has_removed() && lstat(&self.top, inode.to_string()).is_ok()
    }

    /// Whether the path that is made of these parts has a whiteout.
    pub(crate) fn has_whiteout(&self, path: &[&[u8]]) -> bool {
        self.ledger.has_whiteouts().load(SeqCst) != 0
            && lstat(&self.top, whiteout_name(path)).is_ok()
    }

    pub(crate) fn add_whiteout(&self, path: &[&[u8]]) -> Result<(), Errno> {
        self.ledger.has_whiteouts().store(1, SeqCst);
        let flags = OFlags::CREATE | OFlags::CLOEXEC;
        fs::openat(&self.top, whiteout_name(path), flags, Mode::RUSR).map(drop)
    }

    pub(crate) fn draft(&self) -> Result<Draft<'_>, Errno> {
        let name = format!("draft-{}", sys::thread::gettid());
        // A process that was killed can have left one.
        let _ = fs::unlinkat(&self.top, &name, AtFlags::empty());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(&self.top, &name, flags, Mode::RUSR | Mode::WUSR)?.into();
        Ok(Draft { file, top: self.top.as_fd(), name })
    }
}

impl fmt::Debug for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}
