//! How full a scratch is at most, kept without a lock by any number of processes.
//!
//! Whatever could add to it is charged first. Nothing that frees space is noted: when
//! the ledger shows no room, the directory is counted again.

use std::io;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::fs::{FlockOperation, Mode, OFlags, flock, open};
use rustix::io::retry_on_intr;

use crate::counters::Counters;
use crate::sys::procfs;

#[derive(Clone, Copy)]
pub(crate) enum Resource {
    Bytes,
    Entries,
}

/// The words of each resource: all that was ever granted and not given back; the part
/// of that whose calls have returned; and the part that the last count found gone.
const GRANTED: usize = 0;
const SETTLED: usize = 1;
const GONE: usize = 2;

/// The words after those.
const REMOVED: usize = 6;
const HAS_WHITEOUTS: usize = 7;
const IS_CLOSED: usize = 8;

pub(super) struct Ledger {
    pub(super) words: Counters,
    /// By [`Resource`].
    pub(super) limits: [u64; 2],
    /// This process's calls: in the upper half all that have begun, and in the lower those that go on.
    calls: AtomicU64,
    /// Whether a call of this process has got less than it wanted.
    pub(super) has_been_full: AtomicBool,
    /// In a guest's process, a shared lock on the file of the words, which Linux drops with it.
    _presence: Option<OwnedFd>,
}

/// What a call adds to [`Ledger::calls`] when it begins.
const CALL: u64 = (1 << 32) + 1;

/// One of those calls.
struct Busy<'a>(&'a AtomicU64);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// Each open file has a lock of its own, so this opens it anew.
fn lock(words: &Counters, operation: FlockOperation) -> io::Result<OwnedFd> {
    let number = words.files().next().ok_or(io::ErrorKind::NotFound)?.as_raw_fd();
    let file = open(procfs::host_path(number, b""), OFlags::CLOEXEC, Mode::empty())?;
    retry_on_intr(|| flock(&file, operation))?;
    Ok(file)
}

/// Room for one call. It is all spent when this is dropped, unless [`Grant::spent`] says otherwise.
pub(crate) struct Grant<'a> {
    account: &'a [AtomicU64],
    pub(crate) amount: u64,
    _busy: Busy<'a>,
}

impl Grant<'_> {
    /// The amount may be more than was granted.
    pub(crate) fn spent(mut self, amount: u64) {
        self.account[GRANTED].fetch_add(amount.wrapping_sub(self.amount), SeqCst);
        self.amount = amount;
    }
}

impl Drop for Grant<'_> {
    fn drop(&mut self) {
        self.account[SETTLED].fetch_add(self.amount, SeqCst);
    }
}

impl Ledger {
    pub(super) const WORDS: usize = 9;

    pub(super) fn new(words: Counters, limits: [u64; 2]) -> Self {
        // The words wrap, so a difference must fit in half of one.
        let limits = limits.map(|limit| limit.min(1 << 62));
        Self {
            words,
            limits,
            calls: AtomicU64::new(0),
            has_been_full: false.into(),
            _presence: None,
        }
    }

    /// For a guest's own process, which can be killed in the middle of a call.
    pub(super) fn join(words: Counters, limits: [u64; 2]) -> io::Result<Self> {
        let presence = lock(&words, FlockOperation::LockShared)?;
        Ok(Self { _presence: Some(presence), ..Self::new(words, limits) })
    }

    /// Also returns the count from before.
    fn begin(&self) -> (Busy<'_>, u64) {
        (Busy(&self.calls), self.calls.fetch_add(CALL, SeqCst))
    }

    /// Ends the calls in which guests were killed, if no call can be going on anywhere.
    pub(super) fn settle(&self) {
        let pairs = [(GRANTED, SETTLED), (3 + GRANTED, 3 + SETTLED)];
        let unfinished = || {
            pairs.map(|(begun, ended)| {
                self.words[begun].load(SeqCst).wrapping_sub(self.words[ended].load(SeqCst))
            })
        };
        let (_busy, before) = self.begin();
        if before.trailing_zeros() >= 32
            && unfinished() != [0; 2]
            && let Ok(_alone) = lock(&self.words, FlockOperation::NonBlockingLockExclusive)
            && let amounts = unfinished()
            && self.calls.load(SeqCst) == before.wrapping_add(CALL)
        {
            for ((_, ended), amount) in pairs.into_iter().zip(amounts) {
                self.words[ended].fetch_add(amount, SeqCst);
            }
        }
    }

    fn account(&self, resource: Resource) -> &[AtomicU64] {
        &self.words[3 * resource as usize..][..3]
    }

    pub(super) fn close(&self) {
        self.words[IS_CLOSED].store(1, SeqCst);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.words[IS_CLOSED].load(SeqCst) != 0
    }

    /// At least how many removed files are still in use.
    pub(super) fn removed(&self) -> &AtomicU64 {
        &self.words[REMOVED]
    }

    pub(super) fn has_whiteouts(&self) -> &AtomicU64 {
        &self.words[HAS_WHITEOUTS]
    }

    pub(super) fn free(&self, resource: Resource) -> u64 {
        let granted = self.account(resource)[GRANTED].load(SeqCst);
        self.limits[resource as usize].saturating_sub(self.used(resource, granted))
    }

    /// Charges what has been taken already, whether or not there was room.
    pub(super) fn charge(&self, resource: Resource, amount: u64) {
        Grant { account: self.account(resource), amount: 0, _busy: self.begin().0 }.spent(amount);
    }

    fn used(&self, resource: Resource, granted: u64) -> u64 {
        let used = granted.wrapping_sub(self.account(resource)[GONE].load(SeqCst));
        used.cast_signed().max(0).cast_unsigned()
    }

    pub(super) fn is_overdrawn(&self, resource: Resource) -> bool {
        let granted = self.account(resource)[GRANTED].load(SeqCst);
        self.used(resource, granted) > self.limits[resource as usize]
    }

    /// As much of `wanted` as there is room for. `recount` is called before less than all is given.
    pub(super) fn grant(
        &self,
        resource: Resource,
        wanted: RangeInclusive<u64>,
        recount: impl FnOnce(),
    ) -> Option<Grant<'_>> {
        let account = self.account(resource);
        let limit = if self.is_closed() { 0 } else { self.limits[resource as usize] };
        let take = |least: u64| {
            let (mut amount, (_busy, _)) = (0, self.begin());
            let add = |granted: u64| {
                amount = limit.saturating_sub(self.used(resource, granted)).min(*wanted.end());
                (amount >= least).then_some(granted.wrapping_add(amount))
            };
            account[GRANTED].try_update(SeqCst, SeqCst, add).ok()?;
            Some(Grant { account, amount, _busy })
        };
        take(*wanted.end()).or_else(|| {
            recount();
            let grant = take(*wanted.start());
            if grant.as_ref().is_none_or(|grant| grant.amount < *wanted.end()) {
                self.has_been_full.store(true, SeqCst);
            }
            grant
        })
    }

    /// `count` returns the bytes and the entries. This returns the bytes, unless it failed, which
    /// leaves the ledger too full and never too empty.
    pub(super) fn recount(&self, count: impl FnOnce() -> Option<[u64; 2]>) -> Option<u64> {
        let accounts = [Resource::Bytes, Resource::Entries].map(|resource| self.account(resource));
        // What is settled now is either found, or gone.
        let settled = accounts.map(|account| account[SETTLED].load(SeqCst));
        let found = count()?;
        for ((account, settled), found) in accounts.iter().zip(settled).zip(found) {
            account[GONE].store(settled.wrapping_sub(found.min(1 << 62)), SeqCst);
        }
        Some(found[0])
    }
}
