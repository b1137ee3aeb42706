//! Finds an arena by its address, for code that has only a `wasmtime::Memory`.
//!
//! The lock is taken when an arena is made or unmapped, not when one is reused.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::{io, process};

use crate::sys::{Userfaultfd, pthread_atfork};

/// What the registry knows of one arena.
struct Record {
    /// Whether the arena must not be reused, after [`take_over`] or [`after_fork`].
    taken_over: AtomicBool,
    userfaultfd: Option<Arc<Userfaultfd>>,
    /// The userfaultfd has to watch the offsets from here to `len`, for the memory to be checked.
    checked_from: AtomicUsize,
    len: usize,
}

/// All the arenas and userfaultfds of this process.
struct Registry {
    /// The record of each arena, by its base address.
    arenas: BTreeMap<usize, Arc<Record>>,
    userfaultfds: Vec<Weak<Userfaultfd>>,
    has_fork_handlers: bool,
}

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
        arenas: BTreeMap::new(),
        userfaultfds: Vec::new(),
        has_fork_handlers: false,
    });
    thinwall_os::lock(&REGISTRY)
}

/// An arena's entry in the registry. Dropping this removes it.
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
        let taken_over = AtomicBool::new(false);
        let checked_from = AtomicUsize::new(checked.start);
        let record = Arc::new(Record { taken_over, userfaultfd, checked_from, len: checked.end });
        registry().arenas.insert(base.addr(), Arc::clone(&record));
        Self { base: base.addr(), record }
    }

    pub(crate) fn is_taken_over(&self) -> bool {
        self.record.taken_over.load(Ordering::Acquire)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        registry().arenas.remove(&self.base);
    }
}

/// Whether the linear memory that starts at `base` is one of this crate's, and so
/// stays in place whatever the engine's settings would allow.
pub fn never_moves(base: *const u8) -> bool {
    registry().arenas.contains_key(&base.addr())
}

/// Hands pages of a linear memory over to you. Call this before you map, protect or discard them
/// yourself.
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
pub unsafe fn take_over(base: *const u8, offsets: Range<usize>) -> io::Result<()> {
    let Some(record) = registry().arenas.get(&base.addr()).cloned() else { return Ok(()) };
    record.taken_over.store(true, Ordering::Release);
    record.checked_from.fetch_max(offsets.end, Ordering::Relaxed);
    match &record.userfaultfd {
        Some(fd) if !offsets.is_empty() => {
            fd.unregister(base.addr() + offsets.start, offsets.len())
        }
        _ => Ok(()),
    }
}

/// Opens a userfaultfd that goes on working in the child of a `fork`.
pub(crate) fn open_userfaultfd(pooled: bool) -> io::Result<Arc<Userfaultfd>> {
    thread_local! {
        static HELD: Cell<Option<MutexGuard<'static, Registry>>> = const { Cell::new(None) };
    }
    extern "C" fn before() {
        HELD.set(Some(registry()));
    }
    extern "C" fn in_parent() {
        HELD.take();
    }
    extern "C" fn in_child() {
        HELD.take();
        // Without its bounds checks, the child must not run.
        after_fork().unwrap_or_else(|_| process::abort());
    }

    let fd = Arc::new(Userfaultfd::open(pooled)?);
    let mut registry = registry();
    if !registry.has_fork_handlers {
        pthread_atfork(before, in_parent, in_child)?;
        registry.has_fork_handlers = true;
    }
    registry.userfaultfds.retain(|fd| fd.strong_count() > 0);
    registry.userfaultfds.push(Arc::downgrade(&fd));
    Ok(fd)
}

/// Restores the bounds checks of [`Bounds::Uffd`](crate::Bounds::Uffd) in a child process, which
/// silently loses them.
///
/// The C library's `fork` does this by itself. Call it only after a raw `clone` or `_Fork`, at a
/// time when no other thread was making or dropping a memory.
pub fn after_fork() -> io::Result<()> {
    let registry = registry();
    registry.userfaultfds.iter().filter_map(Weak::upgrade).try_for_each(|fd| fd.reopen())?;
    for (base, record) in &registry.arenas {
        let Some(fd) = &record.userfaultfd else { continue };
        // The memory can still grow, but no longer shrink for another instance.
        record.taken_over.store(true, Ordering::Release);
        let from = record.checked_from.load(Ordering::Relaxed);
        fd.register_addresses(base + from, record.len - from)?;
    }
    Ok(())
}
