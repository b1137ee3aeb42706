//! POSIX record locks that belong to a guest.
//!
//! Linux gives such locks to the process, so two guests in one host would both
//! get the same write lock. Open file description locks do exclude each other,
//! and POSIX locks too. So a guest's locks on a file are taken on one
//! description that is opened for the purpose, and closed when POSIX says that
//! the locks go: once the guest closes any descriptor of that file.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustix::fs::{self, FileType, Mode, OFlags, Stat};
use thinwall_abi::Errno;
use thinwall_abi::consts::{F_GETLK, F_SETLK, SEEK_CUR, SEEK_END, SEEK_SET};
use thinwall_abi::layout::Flock;
use thinwall_os::lock;

use crate::fd::{Counted, FdMap, FdView};
use crate::sys;
use crate::sys::{
    LockCommand, READ_LOCK, StopWord, UNLOCK, WRITE_LOCK, errno, flock_range, procfs,
};

/// A device and an inode.
type FileId = (u64, u64);

/// The record locks of one guest that shares its process.
#[derive(Default)]
pub(crate) struct Locks {
    holders: Mutex<HashMap<FileId, Holder>>,
    /// Whether the guest has ever used record locks. If not, `close` skips the mutex.
    used: AtomicBool,
}

/// The open file description that holds a guest's locks on one file.
struct Holder {
    description: Arc<Counted>,
    /// The ranges that are locked, kept only while the description is read-only. If the guest asks
    /// for a write lock, they are carried over to a writable description. Opening every file for
    /// writing would have effects of its own, such as a copy-up on overlayfs.
    read_locks: Option<Vec<RangeInclusive<i64>>>,
}

impl Holder {
    fn open(fds: &FdMap, file: BorrowedFd<'_>, stat: &Stat, access: OFlags) -> Result<Self, Errno> {
        let reopen = |access| {
            let flags = access | OFlags::CLOEXEC | OFlags::NONBLOCK;
            let path = procfs::host_path(file.as_raw_fd(), b"");
            fds.reuse(file, flags).ok()?.or_else(|| fs::open(path, flags, Mode::empty()).ok())
        };
        let read_only = access == OFlags::RDONLY;
        // Opening a device or a FIFO again is not harmless. Where the file cannot
        // be reopened, the guest's own description has to serve.
        let description = fds.open_counted(|| {
            let reopened = (FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile)
                .then(|| reopen(if read_only { access } else { OFlags::RDWR }));
            match reopened.flatten() {
                Some(reopened) => Ok((reopened, true)),
                None => Ok((file.try_clone_to_owned().map_err(errno)?, false)),
            }
        })?;
        Ok(Self { description: Arc::new(description), read_locks: read_only.then(Vec::new) })
    }

    /// Updates `read_locks` for a lock or an unlock that Linux has granted.
    fn record(&mut self, granted: &Flock) {
        let Some(ranges) = &mut self.read_locks else { return };
        // Linux has accepted these, so they do not overflow.
        let (first, last) = match (granted.l_start, granted.l_len) {
            (start, 0) => (start, i64::MAX),
            (start, len @ 1..) => (start, start + (len - 1)),
            (start, len) => (start + len, start - 1),
        };
        let around = |range: &RangeInclusive<i64>| {
            let after = last.checked_add(1).map(|next| next.max(*range.start())..=*range.end());
            [Some(*range.start()..=(first - 1).min(*range.end())), after]
        };
        *ranges =
            ranges.iter().flat_map(around).flatten().filter(|rest| !rest.is_empty()).collect();
        if granted.l_type == READ_LOCK {
            ranges.push(first..=last);
        }
    }

    /// Unlocks the whole file. Closing the description is not enough while a child that the host
    /// has forked holds a copy.
    fn release(self) {
        let mut everything = flock_range(UNLOCK, 0, 0);
        let fd = self.description.as_fd();
        let _ = sys::fcntl_ofd(&StopWord::default(), fd, LockCommand::Try, &mut everything);
    }
}

impl Locks {
    /// Releases the guest's locks on the file of `fd`. Call this before `fd` is closed.
    #[inline]
    pub(crate) fn release_file_of(&self, fds: &FdMap, fd: i32) {
        if self.used.load(Ordering::Relaxed)
            && let Ok(file) = fds.pin(fd)
            && file.usable_flags().is_ok()
            && let Ok(stat) = fs::fstat(&file)
            && let Some(holder) = lock(&self.holders).remove(&(stat.st_dev, stat.st_ino))
        {
            holder.release();
        }
    }

    pub(crate) fn release_all(&self) {
        lock(&self.holders).drain().for_each(|(_, holder)| holder.release());
    }

    /// Carries out `F_GETLK`, `F_SETLK` or `F_SETLKW`. Returns the lock as Linux has left it.
    pub(crate) fn fcntl(
        &self,
        stop: &StopWord,
        fds: FdView<'_, '_>,
        fd: i32,
        command: i32,
        asked: Result<Flock, Errno>,
    ) -> Result<Flock, Errno> {
        let file = fds.pin(fd)?;
        let access = file.usable_flags()? & OFlags::ACCMODE;
        let stat = fs::fstat(&file).map_err(errno)?;

        // Linux looks at the descriptor before it reads the struct.
        let asked = asked?;
        let origin = match asked.l_whence.into() {
            SEEK_SET => 0,
            SEEK_CUR => fs::tell(&file).map_or(0, u64::cast_signed),
            SEEK_END => stat.st_size,
            _ => return Err(Errno::EINVAL),
        };
        let start = origin.checked_add(asked.l_start).ok_or(Errno::EOVERFLOW)?;
        let mut range = flock_range(asked.l_type, start, asked.l_len);
        let command = match (command, range.l_type) {
            (F_GETLK, READ_LOCK | WRITE_LOCK) => LockCommand::Test,
            (F_GETLK, _) => return Err(Errno::EINVAL),
            (_, READ_LOCK) if access == OFlags::WRONLY => return Err(Errno::EBADF),
            (_, WRITE_LOCK) if access == OFlags::RDONLY => return Err(Errno::EBADF),
            (F_SETLK, _) => LockCommand::Try,
            _ => LockCommand::Wait,
        };

        let for_writing = command != LockCommand::Test && range.l_type == WRITE_LOCK;
        loop {
            let description =
                self.description(fds.map(), file.as_fd(), &stat, access, for_writing)?;
            sys::fcntl_ofd(stop, description.as_fd(), command, &mut range)?;
            if command == LockCommand::Test {
                return Ok(range);
            }
            // Another thread can have closed a descriptor of the file meanwhile. If that was `fd`,
            // nothing would release the new lock, so it is released here. If it was another, the
            // lock would go with this description, so it is taken again.
            let is_open = fds.pin(fd).is_ok_and(|now| now.raw() == file.raw());
            match lock(&self.holders).entry((stat.st_dev, stat.st_ino)) {
                Entry::Occupied(mut holder)
                    if Arc::ptr_eq(&holder.get().description, &description) =>
                {
                    if is_open {
                        holder.get_mut().record(&range);
                        return Ok(range);
                    }
                    holder.remove().release();
                }
                _ => {}
            }
            if !is_open {
                return Err(Errno::EBADF);
            }
        }
    }

    /// The description on which to take a lock that `file` allows.
    fn description(
        &self,
        fds: &FdMap,
        file: BorrowedFd<'_>,
        stat: &Stat,
        access: OFlags,
        for_writing: bool,
    ) -> Result<Arc<Counted>, Errno> {
        self.used.store(true, Ordering::Relaxed);
        let id = (stat.st_dev, stat.st_ino);
        let mut holders = lock(&self.holders);
        let carried = match holders.get(&id) {
            Some(Holder { read_locks: Some(ranges), .. }) if for_writing => ranges.as_slice(),
            Some(holder) => return Ok(Arc::clone(&holder.description)),
            None => &[],
        };
        let holder = Holder::open(fds, file, stat, access).map_err(|_| Errno::ENOLCK)?;
        for range in carried {
            let len = if *range.end() == i64::MAX { 0 } else { range.end() - range.start() + 1 };
            let mut again = flock_range(READ_LOCK, *range.start(), len);
            sys::fcntl_ofd(
                &StopWord::default(),
                holder.description.as_fd(),
                LockCommand::Try,
                &mut again,
            )
            .map_err(|_| Errno::ENOLCK)?;
        }
        let description = Arc::clone(&holder.description);
        if let Some(replaced) = holders.insert(id, holder) {
            replaced.release();
        }
        Ok(description)
    }
}
