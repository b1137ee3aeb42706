//! State that a forked child starts afresh.
//!
//! The child has only the thread that forked. What refers to other threads is wrong there, and
//! a lock that one of them held stays taken.
//!
//! # Safety
//!
//! A value is never freed once it has been published.
#![expect(unsafe_code, reason = "leaks a box, and registers a handler for forks")]

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};

/// How many forks lie between the program's first process and this one.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// A static of which each process has its own, made on first use. A child leaks its parent's.
pub struct PerProcess<T>(AtomicPtr<(u64, T)>, PhantomData<T>);

impl<T: Default + 'static> PerProcess<T> {
    /// Makes an empty cell. The first [`get`](Self::get) fills it.
    #[expect(clippy::new_without_default, reason = "it is only of use in a static")]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    /// Returns this process's value, and makes it if there is none yet.
    pub fn get(&'static self) -> &'static T {
        loop {
            let known = self.0.load(Ordering::Acquire);
            let forks = FORKS.load(Ordering::Relaxed);
            // SAFETY: see the module's comment.
            if let Some((_, value)) = unsafe { known.as_ref() }.filter(|it| it.0 == forks) {
                return value;
            }
            count_forks();
            let new = Box::into_raw(Box::new((forks, T::default())));
            if self.0.compare_exchange(known, new, Ordering::Release, Ordering::Relaxed).is_err() {
                // SAFETY: the box was not published.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}

/// Registers the `pthread_atfork` handler that counts [`FORKS`].
///
/// This uses no `Once`, which a fork could catch half done. Two threads may thus both register the
/// handler, but to count a fork twice does no harm.
fn count_forks() {
    static IS_COUNTING: AtomicBool = AtomicBool::new(false);

    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }

    if !IS_COUNTING.load(Ordering::Acquire) {
        // SAFETY: the handler is async-signal-safe.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        IS_COUNTING.store(true, Ordering::Release);
    }
}
