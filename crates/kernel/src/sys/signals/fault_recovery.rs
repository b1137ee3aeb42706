//! Recovery from a fault of host code in a guest's memory, as can happen in `memory.copy`.
//!
//! Host code cannot be unwound from a signal handler. So the guest is stopped, and the host code
//! finishes on scratch pages.
//!
//! # Safety
//!
//! The thread-local points into a guest's memory only during [`with_recovery`].

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::exit::{Fatal, StopReason};
use crate::sys::StopWord;
use crate::sys::pages::{Pages, READ_WRITE};
use crate::sys::signals::preempt;

/// The part of a memory that mappings may have changed, for a fault handler to read.
#[derive(Default)]
pub(crate) struct Extent {
    sealed: AtomicUsize,
    end: AtomicUsize,
}

impl Extent {
    /// The end of the memory's sealed start, whose pages may be protected but not replaced.
    pub(crate) fn sealed(&self) -> usize {
        self.sealed.load(Ordering::Relaxed).min(self.end())
    }

    pub(crate) fn end(&self) -> usize {
        self.end.load(Ordering::Relaxed)
    }

    pub(crate) fn set_sealed(&self, end: u64) {
        self.sealed.store(usize::try_from(end).unwrap_or(usize::MAX), Ordering::Relaxed);
    }

    pub(crate) fn set_end(&self, end: u64) {
        self.end.store(usize::try_from(end).unwrap_or(0), Ordering::Relaxed);
    }
}

/// A running guest, as a fault handler on its own thread sees it.
pub(super) struct FaultRecovery<'a> {
    stop: &'a StopWord,
    base: *mut u8,
    extent: &'a Extent,
    /// The offsets of the scratch windows that [`discard`](Self::discard) has opened, oldest first.
    windows: Cell<[Option<usize>; 8]>,
    last: Cell<Option<BadAccess>>,
}

thread_local! {
    static RECOVERY: Cell<*const FaultRecovery<'static>> = const { Cell::new(ptr::null()) };
}

/// A guest's access to its memory that has failed.
#[derive(Clone, Copy, Debug)]
pub struct BadAccess {
    /// The guest's address.
    pub address: u32,
    /// Whether that lies in a mapping of a file, beyond the file's end.
    pub is_beyond_file: bool,
}

/// Records a fault for [`take_bad_access`], if it is in the 4 GiB of this thread's guest.
pub(super) fn note(signal: i32, address: usize) {
    // SAFETY: the pointer is set only while its target is alive, in `with_recovery`.
    let Some(guest) = (unsafe { RECOVERY.get().as_ref() }) else { return };
    let offset = address.wrapping_sub(guest.base.addr());
    let is_beyond_file = signal == libc::SIGBUS && offset < guest.extent.end();
    guest.last.set(offset.try_into().ok().map(|address| BadAccess { address, is_beyond_file }));
}

/// The access by which this thread's guest has just trapped, if Linux has reported one.
pub fn take_bad_access() -> Option<BadAccess> {
    // SAFETY: the pointer is set only while its target is alive, in `with_recovery`.
    unsafe { RECOVERY.get().as_ref() }?.last.take()
}

/// Returns what `f` does if `address` is in the mappings of this thread's guest, or else false.
pub(super) fn with_guest_at(address: usize, f: impl FnOnce(&FaultRecovery<'_>) -> bool) -> bool {
    // SAFETY: the pointer is set only while its target is alive, in `with_recovery`.
    unsafe { RECOVERY.get().as_ref() }.is_some_and(|guest| {
        address.wrapping_sub(guest.base.addr()) < guest.extent.end() && f(guest)
    })
}

impl FaultRecovery<'_> {
    /// Stops the guest, and lets the host code that faulted at `address` finish.
    ///
    /// The guest's mappings go, so what that code still writes reaches no file.
    /// Scratch pages take their place, a few windows at a time: opening all at
    /// once could exceed a limit on the process's memory.
    pub(super) fn discard(&self, address: usize) -> bool {
        const WINDOW: usize = 256 << 10;

        self.stop.record(StopReason::Fatal(Fatal::MemoryFault));
        preempt::trap_at_next_call();
        let (sealed, end) = (self.extent.sealed(), self.extent.end());
        // SAFETY: an extent never exceeds the memory, which cannot move during `with_recovery`.
        let pages =
            |from: usize, to: usize| unsafe { Pages::new(self.base.add(from), to.min(end) - from) };
        let blank = |from: usize, to: usize| match from.max(sealed) {
            from if from < to.min(end) => pages(from, to)?.blank(),
            _ => Ok(()),
        };

        let mut windows = self.windows.get();
        let dropped = match windows {
            [.., None] => blank(0, end),
            [Some(oldest), ..] => blank(oldest, oldest + WINDOW),
            _ => Ok(()),
        };
        let start = (address - self.base.addr()) / WINDOW * WINDOW;
        windows[0] = Some(start);
        windows.rotate_left(1);
        self.windows.set(windows);
        dropped.and_then(|()| pages(start, start + WINDOW)?.protect(READ_WRITE)).is_ok()
    }
}

/// Calls `f`, in which this thread's faults in the guest's mappings are recovered.
///
/// # Safety
///
/// `base` must be the start of a memory that cannot move meanwhile, and `extent` must describe it.
pub(crate) unsafe fn with_recovery<R>(
    stop: &StopWord,
    base: *mut u8,
    extent: &Extent,
    f: impl FnOnce() -> R,
) -> R {
    struct Leave;

    impl Drop for Leave {
        fn drop(&mut self) {
            RECOVERY.set(ptr::null());
        }
    }

    let recovery =
        FaultRecovery { stop, base, extent, windows: Cell::default(), last: Cell::default() };
    let _leave = Leave;
    RECOVERY.set((&raw const recovery).cast());
    f()
}
