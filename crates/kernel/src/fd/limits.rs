//! How a map keeps to its guest's limit on numbers, and to its [`FdShare`](super::FdShare).

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::OFlags;
use thinwall_abi::Errno;
use thinwall_os::lock;

use crate::fd::share::{self, Charge};
use crate::fd::{Admission, Counted, FdMap, host_locks};
use crate::limits::Limit;

impl FdMap {
    #[inline]
    pub(crate) fn host_limit(&self) -> u32 {
        self.share.host_limit.load(Relaxed)
    }

    /// The bound below which the numbers of the guest's new descriptors stay.
    #[inline]
    pub(crate) fn limit(&self) -> u32 {
        self.host_limit().min(self.meter.limits.descriptors.unwrap_or(u32::MAX))
    }

    /// The `RLIMIT_NOFILE` that the guest is told, or `None` if it is told the process's.
    pub(crate) fn own_limit(&self) -> Option<u32> {
        self.meter.limits.descriptors.or((!self.share.owns_process).then_some(self.share.limit))
    }

    pub(crate) fn default_share(&self) -> u32 {
        if self.share.owns_process { u32::MAX } else { share::default_share(self.host_limit()) }
    }

    /// How many closed files may be kept for the guest's next opens. Each takes two descriptors.
    pub(crate) fn spare_files(&self) -> usize {
        (self.share.limit as usize / 32).min(32)
    }

    /// Keeps the admission until the guest's descriptors are [all closed](Self::close_all).
    pub(crate) fn keep_admission(&self, admission: Admission) {
        *lock(&self.admission) = Some(admission);
    }

    /// Notes that Linux may refuse this guest files that it lets others open.
    pub(crate) fn confine(&mut self) {
        self.is_confined = true;
        if !self.share.owns_process {
            host_locks::open_lock_list();
        }
    }

    /// Notes that the guest has hit this limit, and returns the error for its call.
    #[cold]
    pub(super) fn refuse(&self, limit: Limit) -> Errno {
        self.meter.hit(Limit::Descriptors);
        self.meter.hit(limit);
        Errno::EMFILE
    }

    /// Counts a descriptor against the guest.
    #[inline]
    pub(super) fn take(&self) -> Result<(), Errno> {
        self.share.take().or_else(|_| {
            host_locks::close_unneeded();
            self.share.take().map_err(|limit| self.refuse(limit))
        })
    }

    /// Counts a descriptor that another part of the host holds for the guest.
    pub(crate) fn charge(&self) -> Result<Charge, Errno> {
        self.take().map(|()| Charge(Arc::clone(&self.share)))
    }

    /// Opens a descriptor that is the guest's, but gets no number. `open` also returns whether
    /// no other descriptor has the same description.
    pub(crate) fn open_counted(
        &self,
        open: impl FnOnce() -> Result<(OwnedFd, bool), Errno>,
    ) -> Result<Counted, Errno> {
        self.take()?;
        let (file, is_sole) = open().inspect_err(|_| self.share.give_back())?;
        self.share.note(file.as_fd());
        Ok(Counted::new(file, is_sole, Arc::clone(&self.share)))
    }

    /// Closes a descriptor that the guest has caused to be opened, and is not to have.
    pub(crate) fn discard(&self, file: OwnedFd, is_sole: bool) {
        self.share.force();
        let _ = host_locks::close(&self.stop, file, is_sole, &self.share);
    }

    /// Returns a descriptor of `located` with these flags, if there is one that [could not be
    /// closed](host_locks). Otherwise fails with `EMFILE` if the file has too many such descriptors
    /// already.
    pub(crate) fn reuse(
        &self,
        located: BorrowedFd<'_>,
        flags: OFlags,
    ) -> Result<Option<OwnedFd>, Errno> {
        match host_locks::reuse(located, flags, self.is_confined.then_some(&self.share)) {
            None if host_locks::has_too_many(located, self.host_limit()) => {
                Err(self.refuse(Limit::HostDescriptors))
            }
            reused => Ok(reused),
        }
    }
}
