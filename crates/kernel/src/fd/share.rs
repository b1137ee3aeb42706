//! Counts the descriptors that guests hold, so that they leave enough for each other and the host.
//!
//! All guests draw on one [`FdPool`]: the process's `RLIMIT_NOFILE`, less an eighth that is the
//! host's reserve. Each guest has an [`FdShare`] of the pool. While a run has its
//! [`Admission`](super::Admission), part of the pool is promised to that share. Beyond its promise,
//! a guest takes only what is promised to nobody.
//!
//! One lock guards all counts, as one guards Linux's own table. Only `fork` takes another lock
//! while it holds this one.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Resource, getrlimit};
use thinwall_os::lock;

use crate::fd::admission::Queue;
use crate::fd::chunks;
use crate::limits::Limit;

static POOL: Mutex<FdPool> =
    Mutex::new(FdPool { open: 0, promised: 0, unused: 0, is_crowded: false, queue: Queue::new() });

/// The process's descriptors as guests use them: the sums over all shares, and the admission queue.
pub(super) struct FdPool {
    open: u32,
    pub(super) promised: u32,
    /// How many are promised, but not open.
    unused: u32,
    /// Set once three quarters of the table are in use or promised. The host's own descriptors are
    /// not counted here, so from then on Linux is asked for its [`lowest_free`] number before each
    /// new descriptor.
    is_crowded: bool,
    pub(super) queue: Queue,
}

/// The descriptors that count against one guest.
pub(crate) struct FdShare {
    /// How many descriptors the guest may hold.
    pub(super) limit: u32,
    /// Whether the guest owns its process, so that there is no host and no other guest beside it.
    pub(super) owns_process: bool,
    /// Where the host's reserve begins if the guest has [a limit of its own](super::rlimit), or else 0.
    pub(super) own_ceiling: AtomicU32,
    /// The process's limit, from [`host_limit`], or else that of the guest's own.
    pub(super) host_limit: AtomicU32,
    /// How many descriptors the guest holds. This and `promise` change only under the pool's lock.
    open: AtomicU32,
    promise: AtomicU32,
}

/// One descriptor's place in a share, until this is dropped.
pub(crate) struct Charge(pub(super) Arc<FdShare>);

/// How many numbers a map has room for. Files that are closed but still pinned need entries too.
#[expect(clippy::cast_possible_truncation, reason = "the capacity is small")]
pub(super) const MOST: u32 = chunks::CAPACITY as u32 / 2;

/// The process's `RLIMIT_NOFILE`, as far as a map has room for it.
pub(super) fn host_limit() -> u32 {
    let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
    limit.map_or(MOST, |limit| MOST.min(limit))
}

/// How many descriptors a guest may open if nothing else has been set.
pub(super) fn default_share(host_limit: u32) -> u32 {
    (host_limit / 256).clamp(32, 1024).min(host_limit / 4)
}

/// Where the host's reserve begins.
fn ceiling(host_limit: u32) -> u32 {
    host_limit - host_limit / 8
}

/// The number that Linux gives the next descriptor. That is the lowest free one, so at least this
/// many descriptors are open.
pub(super) fn lowest_free() -> u32 {
    eventfd(0, EventfdFlags::CLOEXEC).map_or(u32::MAX, |fd| fd.as_raw_fd().cast_unsigned())
}

impl FdPool {
    pub(super) fn lock() -> MutexGuard<'static, Self> {
        lock(&POOL)
    }

    /// Whether `count` descriptors are neither open, nor promised, nor in the host's reserve.
    pub(super) fn has_free(&mut self, count: u32, host_limit: u32) -> bool {
        let used = self.open.max(lowest_free());
        let ceiling = ceiling(host_limit);
        self.is_crowded &= self.open > 0;
        self.note_use(used, host_limit);
        used.saturating_add(self.unused).saturating_add(count) <= ceiling
    }

    fn note_use(&mut self, used: u32, host_limit: u32) {
        self.is_crowded |= used.saturating_add(self.unused) >= host_limit / 4 * 3;
    }

    pub(super) fn set_promise(&mut self, share: &FdShare, promise: u32) {
        self.update(share, share.open.load(Relaxed), promise);
    }

    /// Sets a share's two counts, and keeps the sums in step.
    fn update(&mut self, share: &FdShare, open: u32, promise: u32) {
        let (was_open, was_promised) = (share.open.load(Relaxed), share.promise.load(Relaxed));
        self.open = self.open - was_open + open;
        self.promised = self.promised - was_promised + promise;
        self.unused =
            self.unused - was_promised.saturating_sub(was_open) + promise.saturating_sub(open);
        share.open.store(open, Relaxed);
        share.promise.store(promise, Relaxed);
    }
}

impl FdShare {
    pub(super) fn new(limit: u32, host_limit: u32, owns_process: bool) -> Arc<Self> {
        let host_limit = host_limit.into();
        let (own_ceiling, open, promise) = Default::default();
        Arc::new(Self { limit, owns_process, own_ceiling, host_limit, open, promise })
    }

    pub(super) fn open(&self) -> u32 {
        self.open.load(Relaxed)
    }

    #[inline]
    pub(super) fn has_promise(&self) -> bool {
        self.promise.load(Relaxed) > 0
    }

    /// Counts a descriptor that is about to be made, or returns the limit that forbids it.
    pub(super) fn take(&self) -> Result<(), Limit> {
        self.take_within(self.limit, 0)
    }

    /// As [`take`](Self::take), for a descriptor that is to replace another, as in `dup2`. Both are
    /// open for a moment, so this goes a little beyond the limits. It is no further however often
    /// the old descriptor turns out to stay open.
    pub(super) fn take_to_replace(&self) -> Result<(), Limit> {
        // The three standard streams may be lent, and then replacing them frees nothing.
        self.take_within(self.limit.saturating_add(4), 1)
    }

    /// Counts a descriptor if the guest has fewer than `limit`. It may be one of the first
    /// `borrowed` of the host's reserve.
    #[inline]
    fn take_within(&self, limit: u32, borrowed: u32) -> Result<(), Limit> {
        let mut pool = FdPool::lock();
        let (open, promise) = (self.open.load(Relaxed), self.promise.load(Relaxed));
        if open >= limit {
            return Err(Limit::Descriptors);
        }
        if let ceiling @ 1.. = self.own_ceiling.load(Relaxed) {
            if open >= ceiling {
                return Err(Limit::HostDescriptors);
            }
        } else {
            let used = if pool.is_crowded { pool.open.max(lowest_free()) } else { pool.open };
            let kept_for_others = if open < promise { 0 } else { pool.unused };
            let ceiling = ceiling(self.host_limit.load(Relaxed)) + borrowed;
            if used.saturating_add(kept_for_others) >= ceiling {
                return Err(Limit::HostDescriptors);
            }
        }
        pool.update(self, open + 1, promise);
        Ok(())
    }

    /// Counts a descriptor that exists already, whatever the limits.
    pub(super) fn force(&self) {
        let mut pool = FdPool::lock();
        pool.update(self, self.open.load(Relaxed) + 1, self.promise.load(Relaxed));
    }

    pub(super) fn give_back(&self) {
        let mut pool = FdPool::lock();
        pool.update(self, self.open.load(Relaxed) - 1, self.promise.load(Relaxed));
    }

    /// Learns from the number of a new descriptor how full the table is.
    #[inline]
    pub(super) fn note(&self, new: BorrowedFd<'_>) {
        let number = new.as_raw_fd().cast_unsigned();
        let host_limit = self.host_limit.load(Relaxed);
        // Only nested runs take the promises past half of the table.
        if number >= host_limit / 4 {
            FdPool::lock().note_use(number, host_limit);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.give_back();
    }
}
