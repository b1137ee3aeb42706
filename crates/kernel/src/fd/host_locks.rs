//! Keeps the host's POSIX locks when a guest closes a file.
//!
//! Linux drops all of a process's record locks on a file when any descriptor of that file is
//! closed. So, as SQLite does, we *defer* such a close until the host has unlocked the file, and
//! meanwhile hand the descriptor to the next guest that opens the file in the same way. A deferred
//! descriptor counts against the guest that closed it.
//!
//! A lock that the host takes between our test and the close is still lost.

use std::cell::LazyCell;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustix::fs::{self, Access, AtFlags, FileType, FlockOperation, OFlags, SeekFrom};
use thinwall_abi::Errno;
use thinwall_os::lock;

use crate::fd::share::{Charge, FdShare};
use crate::sys;
use crate::sys::record_locks::first_owner;
use crate::sys::{LockCommand, StopWord, UNLOCK, flock_range, procfs};

/// The flags of `open` that stay with a description, and that `F_SETFL` cannot change.
const FIXED: OFlags = OFlags::ACCMODE.union(OFlags::SYNC);

static DEFERRED: Mutex<Vec<Deferred>> = Mutex::new(Vec::new());
static HAS_DEFERRED: AtomicBool = AtomicBool::new(false);

/// `/proc/locks`, which stays open because a thread under Landlock cannot open it.
static LOCK_LIST: Mutex<Option<File>> = Mutex::new(None);

/// A descriptor that a guest has closed, and that stays open while the host has locked its file.
struct Deferred {
    file: OwnedFd,
    /// The device and the inode of a regular file.
    identity: Option<(u64, u64)>,
    /// Whether no other descriptor shares the description.
    is_sole: bool,
    charge: Charge,
}

/// A descriptor that is held on a guest's behalf, and has no number in the guest. Dropping it
/// closes it as the guest's own are closed.
pub(crate) struct Counted {
    file: Option<OwnedFd>,
    is_sole: bool,
    share: Arc<FdShare>,
}

impl Counted {
    /// Wraps a descriptor that `share` has counted already.
    pub(super) fn new(file: OwnedFd, is_sole: bool, share: Arc<FdShare>) -> Self {
        Self { file: Some(file), is_sole, share }
    }
}

impl AsFd for Counted {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_ref().expect("only dropping takes it").as_fd()
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let file = self.file.take().expect("only dropping takes it");
        let _ = close(&StopWord::default(), file, self.is_sole, &self.share);
    }
}

/// Closes a descriptor that `share` has counted, now or once the host's locks allow it. `is_sole`
/// says that no other descriptor, in any process, has the same description.
#[inline(always)]
pub(super) fn close(
    stop: &StopWord,
    file: OwnedFd,
    is_sole: bool,
    share: &Arc<FdShare>,
) -> Result<(), Errno> {
    if !share.owns_process
        && let Some(owner) = first_owner(file.as_fd())
        && is_locked_by_host(file.as_fd(), owner, &LazyCell::new(locked_inodes))
    {
        defer(file, is_sole, Charge(Arc::clone(share)));
        return Ok(());
    }
    let closed = sys::close(stop, file);
    share.give_back();
    closed
}

/// The result of [`locked_inodes`], read only if it is needed.
type LockedInodes = LazyCell<Option<Vec<u64>>>;

/// Whether this process has a POSIX lock on a locked file, or that cannot be ruled out. Another
/// owner's lock can hide the host's from `F_OFD_GETLK`; only then is the slow `/proc/locks` read.
#[cold]
fn is_locked_by_host(file: BorrowedFd<'_>, first_owner: i32, inodes: &LockedInodes) -> bool {
    first_owner.cast_unsigned() == std::process::id()
        || (inodes.as_ref().zip(fs::fstat(file).ok()))
            .is_none_or(|(inodes, stat)| inodes.contains(&stat.st_ino))
}

/// Opens [`LOCK_LIST`] if it is not open yet. Call this before a guest's thread is confined.
pub(crate) fn open_lock_list() {
    let mut list = lock(&LOCK_LIST);
    if list.is_none() {
        *list = File::open("/proc/locks").ok();
    }
}

/// The inodes on which this process has POSIX locks. The list's device numbers are ignored, since
/// on btrfs and overlayfs `stat` gives different ones.
fn locked_inodes() -> Option<Vec<u64>> {
    open_lock_list();
    let list = lock(&LOCK_LIST);
    let mut text = Vec::new();
    let mut page = [0; 4096];
    while let len @ 1.. = list.as_ref()?.read_at(&mut page, text.len() as u64).ok()? {
        text.extend_from_slice(&page[..len]);
    }
    // The list has the process ids of the PID namespace that procfs was mounted for.
    let own = std::fs::read_link("/proc/self").ok()?;
    let inode = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "POSIX", _, _, owner, file, ..] if own.as_os_str() == owner => {
            file.rsplit(':').next()?.parse().ok()
        }
        _ => None,
    };
    Some(str::from_utf8(&text).ok()?.lines().filter_map(inode).collect())
}

#[cold]
fn defer(file: OwnedFd, is_sole: bool, charge: Charge) {
    if is_sole {
        // The guest's own locks go, as they would with the description.
        let _ = fs::flock(&file, FlockOperation::Unlock);
        let _ = sys::fcntl_ofd(
            &StopWord::default(),
            file.as_fd(),
            LockCommand::Try,
            &mut flock_range(UNLOCK, 0, 0),
        );
    }
    let stat = fs::fstat(&file).ok().filter(|it| FileType::from_raw_mode(it.st_mode).is_file());
    let identity = stat.map(|it| (it.st_dev, it.st_ino));
    let mut deferred = lock(&DEFERRED);
    deferred.push(Deferred { file, identity, is_sole, charge });
    HAS_DEFERRED.store(true, Relaxed);
}

#[inline]
pub(crate) fn has_deferred() -> bool {
    HAS_DEFERRED.load(Relaxed)
}

/// Closes the deferred descriptors for which `keeps` returns false.
fn retain(keeps: impl Fn(BorrowedFd<'_>) -> bool) {
    if has_deferred() {
        let mut deferred = lock(&DEFERRED);
        deferred.retain(|it| keeps(it.file.as_fd()));
        HAS_DEFERRED.store(!deferred.is_empty(), Relaxed);
    }
}

/// Closes the deferred descriptors of the files that nobody has locked.
pub(super) fn close_unlocked() {
    retain(|file| first_owner(file).is_some());
}

/// Closes the deferred descriptors of the files that the host has not locked. Unlike
/// [`close_unlocked`], this covers files that only others have locked, which takes longer to tell.
pub(super) fn close_unneeded() {
    let inodes: LockedInodes = LazyCell::new(locked_inodes);
    retain(|file| first_owner(file).is_some_and(|owner| is_locked_by_host(file, owner, &inodes)));
}

/// Whether so many descriptors of this file are deferred that no more should be made. Guests
/// come and go, so their own limits do not bound that.
pub(super) fn has_too_many(located: BorrowedFd<'_>, host_limit: u32) -> bool {
    let Ok(stat) = fs::fstat(located) else { return false };
    let is_same = |it: &&Deferred| it.identity == Some((stat.st_dev, stat.st_ino));
    lock(&DEFERRED).iter().filter(is_same).count() >= host_limit as usize / 8
}

/// Takes a deferred descriptor that is as good as opening `located` with these flags. With
/// `only_of`, the descriptor must be one that the guest with that share has closed.
pub(super) fn reuse(
    located: BorrowedFd<'_>,
    flags: OFlags,
    only_of: Option<&Arc<FdShare>>,
) -> Option<OwnedFd> {
    let stat = fs::fstat(located).ok()?;
    let mut deferred = lock(&DEFERRED);
    let index = deferred.iter().position(|it| {
        it.is_sole
            && it.identity == Some((stat.st_dev, stat.st_ino))
            && only_of.is_none_or(|share| Arc::ptr_eq(share, &it.charge.0))
            && fs::fcntl_getfl(&it.file).is_ok_and(|own| own & FIXED == flags & FIXED)
            // Layers tell files by their paths, and mounts differ in what they allow.
            && procfs::path_of(it.file.as_fd()).is_ok_and(|own| procfs::path_of(located) == Ok(own))
    })?;
    let access = match flags & OFlags::ACCMODE {
        OFlags::RDONLY => Access::READ_OK,
        OFlags::WRONLY => Access::WRITE_OK,
        _ => Access::READ_OK | Access::WRITE_OK,
    };
    let path = procfs::host_path(located.as_raw_fd(), b"");
    fs::accessat(fs::CWD, path, access, AtFlags::EACCESS).ok()?;
    let file = &deferred[index].file;
    fs::fcntl_setfl(file, flags - OFlags::ASYNC).ok()?;
    fs::seek(file, SeekFrom::Start(0)).ok()?;
    if flags.contains(OFlags::TRUNC) {
        fs::ftruncate(file, 0).ok()?;
    }
    Some(deferred.swap_remove(index).file)
}
