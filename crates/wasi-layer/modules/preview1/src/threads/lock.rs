//! A mutex, over the host's `wait` and `notify`.
#![expect(unsafe_code, reason = "lends out what it guards")]

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[link(wasm_import_module = "layer")]
unsafe extern "C" {
    safe fn wait(word: &AtomicU32, expected: u32);
    safe fn notify(word: &AtomicU32);
}

const FREE: u32 = 0;
const TAKEN: u32 = 1;
/// Taken, and another thread may be waiting.
const AWAITED: u32 = 2;

/// How often a thread looks at a lock before it sleeps. Most are held for a few instructions.
const SPINS: u32 = 1000;

pub(super) struct Lock<T> {
    word: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that has taken the lock gets at the value.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub(super) const fn new(value: T) -> Self {
        Self { word: AtomicU32::new(FREE), value: UnsafeCell::new(value) }
    }

    /// Calls `f` with the lock taken.
    #[inline(always)]
    pub(super) fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        if !try_take(&self.word) {
            take_slowly(&self.word);
        }
        // SAFETY: this thread has taken the lock.
        let result = f(unsafe { &mut *self.value.get() });
        if self.word.swap(FREE, Release) == AWAITED {
            notify(&self.word);
        }
        result
    }
}

#[inline(always)]
fn try_take(word: &AtomicU32) -> bool {
    word.compare_exchange(FREE, TAKEN, Acquire, Relaxed).is_ok()
}

#[cold]
fn take_slowly(word: &AtomicU32) {
    if !(0..SPINS).any(|_| word.load(Relaxed) == FREE && try_take(word)) {
        while word.swap(AWAITED, Acquire) != FREE {
            wait(word, AWAITED);
        }
    }
}
