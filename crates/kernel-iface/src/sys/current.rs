//! The guest's thread that is running on this one.
//!
//! Each such thread has an *attention* word. While that is set, the thread starts
//! no syscall: the guest has ended, or there is a signal for it to handle.
//!
//! # Safety
//!
//! The pointers here are set only during [`thread::run`](super::thread::run), which
//! borrows what they point to. Signal handlers use this module, and nothing in it
//! allocates or locks.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use crate::stop::Control;

/// Tells a guest's threads apart. Its first has 0.
pub(crate) type Member = u32;

/// What may become of a syscall that has failed with `EINTR`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Restart {
    /// It had not started.
    Always,
    /// If the handler has `SA_RESTART`.
    IfAsked,
    Never,
}

struct Current {
    control: Cell<*const Control>,
    member: Cell<Member>,
    attention: AtomicU32,
    flag: Cell<*const AtomicU32>,
    restart: Cell<Option<Restart>>,
}

thread_local! {
    static CURRENT: Current = const {
        Current {
            control: Cell::new(ptr::null()),
            member: Cell::new(0),
            attention: AtomicU32::new(0),
            flag: Cell::new(ptr::null()),
            restart: Cell::new(None),
        }
    };
}

/// The words that get a thread's attention: before a syscall, and in its polls.
#[derive(Clone, Copy)]
pub(super) struct Words([*const AtomicU32; 2]);

// SAFETY: the words are atomic.
unsafe impl Send for Words {}

impl Words {
    pub(super) const NONE: Self = Self([ptr::null(); 2]);

    /// Returns whether the thread's attention was asked for already.
    pub(super) fn set(self, value: u32) -> bool {
        // SAFETY: see the module's comment.
        let [attention, flag] = self.0.map(|word| unsafe { word.as_ref() });
        // The flag goes up last and down first. A thread that finds it up, and lowers
        // both, then never keeps the one without the other.
        let lowered = flag.filter(|_| value == 0).map(|flag| flag.store(0, SeqCst));
        let was_set = attention.is_some_and(|word| word.swap(value, SeqCst) != 0);
        if let (Some(flag), None) = (flag, lowered) {
            flag.store(value, SeqCst);
        }
        was_set
    }
}

fn words(current: &Current) -> Words {
    Words([&raw const current.attention, current.flag.get()])
}

/// # Safety
///
/// `flag` must be null or stay valid until [`leave`].
pub(super) unsafe fn enter(control: &Control, member: Member, flag: *const AtomicU32) -> Words {
    CURRENT.with(|current| {
        current.attention.store(0, Relaxed);
        current.member.set(member);
        current.flag.set(flag);
        current.control.set(control);
        words(current)
    })
}

pub(super) fn leave() {
    CURRENT.with(|current| {
        current.control.set(ptr::null());
        current.flag.set(ptr::null());
    });
}

/// Which of the guest's threads this is, if it is one that was started for it.
#[inline]
pub(crate) fn member(control: &Control) -> Option<Member> {
    CURRENT.with(|current| ptr::eq(current.control.get(), control).then(|| current.member.get()))
}

/// The word that keeps a syscall of this guest from starting.
#[inline(always)]
pub(super) fn stop_word(control: &Control) -> &AtomicU32 {
    let own = CURRENT.with(|current| (current.control.get(), &raw const current.attention));
    // SAFETY: the word lives as long as the thread, which does not lend it to another.
    if ptr::eq(own.0, control) { unsafe { &*own.1 } } else { control.word() }
}

/// Gets the attention of the guest's thread that runs here. Returns whether one does.
pub(crate) fn attend() -> bool {
    CURRENT.with(|current| {
        let is_running = !current.control.get().is_null();
        if is_running {
            words(current).set(1);
        }
        is_running
    })
}

/// Lets this thread go on. Look for what needs its attention *afterwards*.
pub(crate) fn calm() {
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
