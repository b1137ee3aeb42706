//! The thread that a guest runs on, and how other threads and signal handlers
//! reach it.
//!
//! # Safety
//!
//! A [`StopTarget`] and the thread-local [`FaultRecovery`] point into a guest's memories.
//! They do so only during [`run`], which borrows the store that owns those.

use std::cell::Cell;
use std::os::unix::thread::JoinHandleExt;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::thread::JoinHandle;

use rustix::thread::UnshareFlags;
use wasmtime::{AsContextMut, Memory, StoreContextMut};

use super::current::{self, InterruptWords, ThreadIndex};
use super::masks::{self, Unblocked};
use super::memory::{GuestMemory, Linear, Remembered, Stored};
use super::pages::{Pages, READ_WRITE};
use super::{cpu_clock, interrupts, preempt};
use crate::exit::{Fatal, StopReason};
use crate::mappings::Extent;
use crate::stop::StopState;

/// Gives this thread a working directory, a umask and semaphore adjustments of its own,
/// which the threads that it starts then share.
pub(crate) fn unshare_attributes() -> rustix::io::Result<()> {
    // SAFETY: it is unsharing descriptors that would break Rust's assumptions.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | UnshareFlags::SYSVSEM) }
}

/// This thread's id. It takes no syscall.
pub(crate) fn id() -> i32 {
    // SAFETY: this thread exists.
    unsafe { id_in_libc(libc::pthread_self()) }.expect("the C library knows this thread")
}

/// A thread's id, without waiting for it to start. `None` if it has ended.
pub(crate) fn id_of<T>(thread: &JoinHandle<T>) -> Option<i32> {
    // SAFETY: the handle keeps the thread joinable.
    unsafe { id_in_libc(thread.as_pthread_t()) }
}

/// # Safety
///
/// The thread must be running or joinable.
unsafe fn id_in_libc(thread: libc::pthread_t) -> Option<i32> {
    let mut clock = 0;
    // SAFETY: the caller's promise.
    let failed = unsafe { libc::pthread_getcpuclockid(thread, &mut clock) };
    Some(cpu_clock::thread_of(clock)).filter(|id| failed == 0 && *id > 0)
}

/// A running thread of a guest, as another thread sees it.
pub(crate) struct StopTarget {
    pub(crate) thread_index: ThreadIndex,
    pub(crate) thread: libc::pid_t,
    words: InterruptWords,
}

impl StopTarget {
    /// For a thread that is to end.
    pub(crate) fn interrupt(&self) {
        self.words.set(1);
        interrupts::stop(self.thread);
    }

    /// Gets the thread's attention, unless it is about to look anyway.
    pub(crate) fn notify(&self) {
        if !self.words.set(1) {
            interrupts::notify(self.thread);
        }
    }
}

/// The word that a guest's polls load, or null if it has none.
fn flag_in<T>(store: &StoreContextMut<'_, T>, memory: Option<Memory>) -> *const AtomicU32 {
    // A memory that cannot grow cannot move.
    let memory = memory.filter(|memory| {
        let ty = memory.ty(store);
        memory.data_size(store) >= size_of::<AtomicU32>() && ty.maximum() == Some(ty.minimum())
    });
    let word = memory.map(|memory| memory.data_ptr(store).cast_const().cast::<AtomicU32>());
    word.filter(|word| word.is_aligned()).unwrap_or(ptr::null())
}

/// A running guest, as a fault handler on its own thread sees it.
pub(super) struct FaultRecovery<'a> {
    stop: &'a StopState,
    base: *mut u8,
    extent: &'a Extent,
    /// What [`discard`](Self::discard) has opened, oldest first.
    windows: Cell<[Option<usize>; 8]>,
}

thread_local! {
    static RECOVERY: Cell<*const FaultRecovery<'static>> = const { Cell::new(ptr::null()) };
}

/// Calls `f` if `address` is in the mappings of the guest on this thread.
pub(super) fn with_guest_at(address: usize, f: impl FnOnce(&FaultRecovery<'_>) -> bool) -> bool {
    // SAFETY: the pointer is set only while its target is alive, in `run`.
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
        preempt::raise_stack_limits();
        let (sealed, end) = (self.extent.sealed(), self.extent.end());
        // SAFETY: an extent never exceeds the memory, which cannot move during `run`.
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

/// Calls `f` with the guest open to being stopped and to having its faults recovered.
///
/// `linear` must not be able to move, and `extent` must describe it. The thread
/// stays a target of the control afterwards, until that is removed.
pub(crate) fn run<T, R>(
    mut store: StoreContextMut<'_, T>,
    (stop, thread_index): (&StopState, ThreadIndex),
    (linear, extent): (&Linear, &Extent),
    flag: Option<Memory>,
    f: impl FnOnce(StoreContextMut<'_, T>) -> R,
) -> R {
    struct Leave<'a>(&'a StopState, ThreadIndex);

    impl Drop for Leave<'_> {
        fn drop(&mut self) {
            RECOVERY.set(ptr::null());
            Remembered::clear();
            self.0.set_target(StopTarget {
                thread_index: self.1,
                thread: id(),
                words: InterruptWords::NONE,
            });
            current::leave();
        }
    }

    let _leave = Leave(stop, thread_index);
    // SAFETY: the store keeps the flag alive, and `_leave` clears this.
    let words = unsafe { current::enter(stop, thread_index, flag_in(&store, flag)) };
    let mut stored = Stored { store: store.as_context_mut(), linear };
    // SAFETY: the store keeps the memory alive, and `_leave` clears this.
    let base = unsafe { Remembered::set(stop, &GuestMemory::new(&mut stored)) };
    let recovery = FaultRecovery { stop, base, extent, windows: Cell::default() };
    RECOVERY.set((&raw const recovery).cast());
    stop.set_target(StopTarget { thread_index, thread: id(), words });
    f(store)
}

/// Calls `f` with this thread, which is the embedder's, as a target of `stop`. The thread is
/// left as it was.
pub(crate) fn visit<R>(stop: &StopState, f: impl FnOnce() -> R) -> R {
    struct Leave<'a>(&'a StopState);

    impl Drop for Leave<'_> {
        fn drop(&mut self) {
            self.0.remove_target(0);
            // Any syscall lets a signal that is still on its way arrive now, and
            // not in one of the embedder's own.
            if self.0.is_stopping() {
                masks::pending();
            }
        }
    }

    let _unblocked = Unblocked::new();
    let _leave = Leave(stop);
    stop.set_target(StopTarget { thread_index: 0, thread: id(), words: InterruptWords::NONE });
    f()
}
