//! The guest's thread that is running on this one.
//!
//! Each such thread has an *attention* word. While that is set, the thread starts
//! no syscall: the guest has ended, or there is a signal for it to handle.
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

/// What may become of a syscall that has failed with `EINTR`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Restart {
    /// It had not started.
    Always,
    /// If the handler has `SA_RESTART`.
    IfAsked,
    Never,
}

struct CurrentThread {
    stop: Cell<*const StopWord>,
    thread_index: Cell<ThreadIndex>,
    interrupt: AtomicU32,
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

/// The words that get a thread's attention: before a syscall, and in its polls.
#[derive(Clone, Copy)]
pub(crate) struct InterruptWords([*const AtomicU32; 2]);

// SAFETY: the words are atomic.
unsafe impl Send for InterruptWords {}

impl InterruptWords {
    pub(crate) const NONE: Self = Self([ptr::null(); 2]);

    /// Returns whether the thread's attention was asked for already.
    pub(crate) fn set(self, value: u32) -> bool {
        // SAFETY: see the module's comment.
        let [interrupt, flag] = self.0.map(|word| unsafe { word.as_ref() });
        // The flag goes up last and down first. A thread that finds it up, and lowers
        // both, then never keeps the one without the other.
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

/// The word that keeps a syscall of this guest from starting.
#[inline(always)]
pub(crate) fn stop_word(stop: &StopWord) -> &AtomicU32 {
    let own = CURRENT.with(|current| (current.stop.get(), &raw const current.interrupt));
    // SAFETY: the word lives as long as the thread, which does not lend it to another.
    if ptr::eq(own.0, stop) { unsafe { &*own.1 } } else { stop.word() }
}

/// Gets the attention of the guest's thread that runs here. Returns whether one does.
pub(crate) fn set_interrupt() -> bool {
    CURRENT.with(|current| {
        let is_running = !current.stop.get().is_null();
        if is_running {
            words(current).set(1);
        }
        is_running
    })
}

/// Lets this thread go on. Look for what needs its attention *afterwards*.
pub(crate) fn clear_interrupt() {
    CURRENT.with(|current| words(current).set(0));
    fence(SeqCst);
}

pub(crate) fn set_restart(restart: Restart) {
    CURRENT.with(|current| current.restart.set(Some(restart)));
}

/// `None` if the `EINTR` did not come from Linux.
pub(crate) fn take_restart() -> Option<Restart> {
    CURRENT.with(|current| current.restart.take())
}
