//! Thread-local state: which of a guest's threads is running on this thread of the host's.
//!
//! Each such thread has an *interrupt word*. While that is set, the thread starts no syscall: the
//! guest has ended, or there is a signal for it to handle.
//!
//! # Safety
//!
//! The pointers here are set only between [`enter`] and [`leave`], while what they
//! point to is borrowed. Signal handlers use this module, and nothing in it
//! allocates or locks.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use crate::backend::ThreadIndex;
use crate::sys::StopWord;

/// Whether a syscall that has failed with `EINTR` is made again after a signal handler.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Restart {
    /// Yes, since it had not started.
    Always,
    /// Only if the handler has `SA_RESTART`.
    IfAsked,
    /// No: Linux itself has returned `EINTR`.
    Never,
}

/// What this thread knows of the guest that it runs.
struct CurrentThread {
    /// The guest's stop word, which also identifies the guest. Null if none runs here.
    stop: Cell<*const StopWord>,
    thread_index: Cell<ThreadIndex>,
    interrupt: AtomicU32,
    /// The word that the guest's polls load, or null.
    flag: Cell<*const AtomicU32>,
    restart: Cell<Option<Restart>>,
}

thread_local! {
    static CURRENT: CurrentThread = const {
        CurrentThread {
            stop: Cell::new(ptr::null()),
            thread_index: Cell::new(0),
            interrupt: AtomicU32::new(0),
            flag: Cell::new(ptr::null()),
            restart: Cell::new(None),
        }
    };
}

/// A thread's interrupt word, which its syscalls test, and the flag that its polls load.
#[derive(Clone, Copy)]
pub(crate) struct InterruptWords([*const AtomicU32; 2]);

// SAFETY: the words are atomic.
unsafe impl Send for InterruptWords {}

impl InterruptWords {
    /// No words, for a thread whose syscalls test the stop word itself.
    pub(crate) const NONE: Self = Self([ptr::null(); 2]);

    /// Stores `value` in both words, and returns whether the interrupt word was set before.
    pub(crate) fn set(self, value: u32) -> bool {
        // SAFETY: see the module's comment.
        let [interrupt, flag] = self.0.map(|word| unsafe { word.as_ref() });
        // The flag is set last and cleared first. So a thread that finds the flag set, and clears
        // both, is never left with the interrupt word set and the flag clear.
        let lowered = flag.filter(|_| value == 0).map(|flag| flag.store(0, SeqCst));
        let was_set = interrupt.is_some_and(|word| word.swap(value, SeqCst) != 0);
        if let (Some(flag), None) = (flag, lowered) {
            flag.store(value, SeqCst);
        }
        was_set
    }
}

fn words(current: &CurrentThread) -> InterruptWords {
    InterruptWords([&raw const current.interrupt, current.flag.get()])
}

/// Makes this thread one of a guest's until [`leave`]. `flag` is the word that its polls load.
///
/// # Safety
///
/// `flag` must be null or stay valid until [`leave`].
pub(crate) unsafe fn enter(
    stop: &StopWord,
    thread_index: ThreadIndex,
    flag: *const AtomicU32,
) -> InterruptWords {
    CURRENT.with(|current| {
        current.interrupt.store(0, Relaxed);
        current.thread_index.set(thread_index);
        current.flag.set(flag);
        current.stop.set(stop);
        words(current)
    })
}

pub(crate) fn leave() {
    CURRENT.with(|current| {
        current.stop.set(ptr::null());
        current.flag.set(ptr::null());
    });
}

/// Which of the guest's threads this is, if it is one that was started for it.
#[inline]
pub(crate) fn thread_index(stop: &StopWord) -> Option<ThreadIndex> {
    CURRENT.with(|current| ptr::eq(current.stop.get(), stop).then(|| current.thread_index.get()))
}

/// The word that a syscall of this guest tests before it starts: this thread's interrupt word if
/// the thread was started for the guest, and otherwise the stop word.
#[inline(always)]
pub(crate) fn word_to_test(stop: &StopWord) -> &AtomicU32 {
    let own = CURRENT.with(|current| (current.stop.get(), &raw const current.interrupt));
    // SAFETY: the word lives as long as the thread, which does not lend it to another.
    if ptr::eq(own.0, stop) { unsafe { &*own.1 } } else { stop.word() }
}

/// Whether this thread was started for a guest, and is running it.
pub(crate) fn runs_guest() -> bool {
    CURRENT.with(|current| !current.stop.get().is_null())
}

/// Whether this thread runs a guest that polls for signals.
pub(crate) fn has_polls() -> bool {
    CURRENT.with(|current| !current.flag.get().is_null())
}

/// Sets this thread's interrupt word and flag if it runs a guest, and returns whether it does.
pub(crate) fn set_interrupt() -> bool {
    let is_running = runs_guest();
    if is_running {
        CURRENT.with(|current| words(current).set(1));
    }
    is_running
}

/// Clears this thread's interrupt word and flag. Look for a stop or a signal *afterwards*, or one
/// that comes in between is missed.
pub(crate) fn clear_interrupt() {
    CURRENT.with(|current| words(current).set(0));
    fence(SeqCst);
}

pub(crate) fn set_restart(restart: Restart) {
    CURRENT.with(|current| current.restart.set(Some(restart)));
}

/// Takes what was noted about the last `EINTR`. `None` if that error did not come from Linux.
pub(crate) fn take_restart() -> Option<Restart> {
    CURRENT.with(|current| current.restart.take())
}
