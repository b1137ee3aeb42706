//! Locks that a forked child never finds taken.
//!
//! The child has only the thread that forked, so no other thread may hold a [`Lock`] at that
//! moment.

use std::cell::Cell;
use std::sync::{Mutex, RwLock, TryLockError};
use std::thread;
use std::time::Duration;

use thinwall_kernel::{Call, Errno, Next, Syscall, is_stopping};

/// The layers' fork lock: held for reading with any [`Lock`], and for writing during a fork.
static FORK_LOCK: RwLock<()> = RwLock::new(());

thread_local! {
    /// Whether this thread holds [`FORK_LOCK`], for reading or for writing.
    static HOLDS_FORK_LOCK: Cell<bool> = const { Cell::new(false) };
}

/// Runs `f` under [`FORK_LOCK`]. `enter` takes that lock, and is skipped if this thread holds it
/// already.
fn inside<G, R>(enter: impl FnOnce() -> G, f: impl FnOnce() -> R) -> R {
    struct Leave;

    impl Drop for Leave {
        fn drop(&mut self) {
            HOLDS_FORK_LOCK.set(false);
        }
    }

    let _held = (!HOLDS_FORK_LOCK.replace(true)).then(|| (Leave, enter()));
    f()
}

/// A mutex that no other thread holds when a guest forks, if the `fork` goes through [`pass_on`].
pub(crate) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Calls `f` with the lock held. Its holder can block, so if this thread's guest is being
    /// stopped, the wait soon ends, and `f` is not called.
    pub(crate) fn with_unless_stopped(&self, f: impl FnOnce(&mut T)) {
        const LONGEST_PAUSE: Duration = Duration::from_millis(5);

        let wait = || {
            let mut pause = Duration::from_micros(10);
            loop {
                match self.0.try_lock() {
                    Ok(mut value) => return f(&mut value),
                    Err(TryLockError::Poisoned(value)) => return f(&mut value.into_inner()),
                    Err(_) if pause == LONGEST_PAUSE && is_stopping() => return,
                    Err(_) => thread::sleep(pause),
                }
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        };
        inside(|| FORK_LOCK.read(), wait);
    }
}

/// Passes a call on, and holds [`FORK_LOCK`] if the call is a `fork`. A layer that has a [`Lock`]
/// must pass its calls on this way, and must list `fork` in
/// [`Layer::syscalls`](thinwall_kernel::Layer::syscalls).
pub(crate) fn pass_on(call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
    match call.syscall() {
        Syscall::fork => inside(|| FORK_LOCK.write(), || next.run(call)),
        _ => next.run(call),
    }
}
