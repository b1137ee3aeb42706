//! Finds an arena by its address, for code that has only a `wasmtime::Memory`.
//!
//! The lock is taken when an arena is made or unmapped, not when one is reused.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::sys::Userfaultfd;

struct Record {
    taken_over: AtomicBool,
    userfaultfd: Option<Arc<Userfaultfd>>,
    /// The offsets that the userfaultfd has to watch for the memory to be checked.
    checked_from: AtomicUsize,
    len: usize,
}

fn arenas() -> MutexGuard<'static, BTreeMap<usize, Arc<Record>>> {
    static ARENAS: Mutex<BTreeMap<usize, Arc<Record>>> = Mutex::new(BTreeMap::new());
    ARENAS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An arena's entry, for as long as this lives.
pub(crate) struct Registration {
    base: usize,
    record: Arc<Record>,
}

impl Registration {
    pub(crate) fn new(
        base: *mut u8,
        checked: Range<usize>,
        userfaultfd: Option<Arc<Userfaultfd>>,
    ) -> Self {
        let (taken_over, checked_from) = (AtomicBool::new(false), AtomicUsize::new(checked.start));
        let record = Arc::new(Record { taken_over, userfaultfd, checked_from, len: checked.end });
        arenas().insert(base.addr(), Arc::clone(&record));
        Self { base: base.addr(), record }
    }

    pub(crate) fn is_taken_over(&self) -> bool {
        self.record.taken_over.load(Ordering::Acquire)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        arenas().remove(&self.base);
    }
}

/// Whether the linear memory that starts at `base` is one of this crate's, and so
/// stays in place whatever the engine's settings would allow.
pub fn never_moves(base: *const u8) -> bool {
    arenas().contains_key(&base.addr())
}

/// Call this before you map, protect or discard pages of a linear memory yourself.
///
/// The pages then behave as ordinary memory under every strategy, and the memory
/// is unmapped in the end instead of being rewritten for reuse. For a memory that
/// is not this crate's, it does nothing.
///
/// # Safety
///
/// `base` must be the start of a live linear memory, and `offsets` whole pages
/// within its current size.
#[expect(unsafe_code, reason = "beyond the size, it would remove the bounds checks")]
pub unsafe fn take_over(base: *const u8, offsets: Range<usize>) -> std::io::Result<()> {
    let Some(record) = arenas().get(&base.addr()).cloned() else { return Ok(()) };
    record.taken_over.store(true, Ordering::Release);
    record.checked_from.fetch_max(offsets.end, Ordering::Relaxed);
    match &record.userfaultfd {
        Some(fd) if !offsets.is_empty() => {
            fd.unregister(base.addr() + offsets.start, offsets.len())
        }
        _ => Ok(()),
    }
}

/// Restores the bounds checks of [`Bounds::Uffd`](crate::Bounds::Uffd) in the child
/// of a `fork`, which silently loses them. Call it there before any guest runs on.
///
/// No other thread may have been making or dropping a memory at the time of the fork.
pub fn after_fork() -> std::io::Result<()> {
    let mut reopened = Vec::new();
    for (base, record) in arenas().iter() {
        let Some(fd) = &record.userfaultfd else { continue };
        if !reopened.contains(&Arc::as_ptr(fd)) {
            fd.reopen()?;
            reopened.push(Arc::as_ptr(fd));
        }
        // It can still grow, but no longer shrink for another instance.
        record.taken_over.store(true, Ordering::Release);
        let from = record.checked_from.load(Ordering::Relaxed);
        fd.register_addresses(base + from, record.len - from)?;
    }
    Ok(())
}
