//! How many descriptors a guest may have, by its own limit and by the host's.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;

use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Resource, getrlimit};
use thinwall_abi::Errno;

use super::{FdMap, chunks};
use crate::{Limit, sys};

/// Files that are closed but still pinned need entries too.
pub(super) fn usable(limit: u64) -> u32 {
    u32::try_from(limit.min(chunks::CAPACITY as u64 / 2)).expect("the capacity is small")
}

impl FdMap {
    /// To be called when the process's limit has changed.
    pub(crate) fn follow_limit(&self) {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        self.host_limit.store(usable(limit), Relaxed);
    }

    /// The numbers that the guest gets for itself stay below this.
    #[inline]
    pub(crate) fn limit(&self) -> u32 {
        self.host_limit.load(Relaxed).min(self.meter.limits.descriptors.unwrap_or(u32::MAX))
    }

    #[cold]
    pub(super) fn refuse(&self) -> Errno {
        self.meter.hit(Limit::Descriptors);
        Errno::EMFILE
    }

    /// Keeps the last eighth of the host's table for the host. Linux hands out the
    /// lowest free number, so that of a new descriptor shows how full the table is.
    #[inline]
    pub(super) fn has_headroom(&self, new: BorrowedFd<'_>) -> bool {
        let limit = self.host_limit.load(Relaxed);
        new.as_raw_fd().cast_unsigned() < limit - limit / 8
    }

    pub(crate) fn check_headroom(&self, new: BorrowedFd<'_>) -> Result<(), Errno> {
        if self.has_headroom(new) { Ok(()) } else { Err(self.refuse()) }
    }

    /// The same before there is a new descriptor.
    #[cold]
    pub(super) fn probe_headroom(&self) -> Result<(), Errno> {
        self.check_headroom(eventfd(0, EventfdFlags::CLOEXEC).map_err(sys::errno)?.as_fd())
    }
}
