//! Who waits for a run, and so has to be able to stop it.

use crate::KillHandle;

/// Who waits for a run.
#[derive(Clone, Copy)]
pub(crate) enum RunCaller<'a> {
    /// A thread that blocks until the run is done.
    Blocking,
    /// A thread that blocks too, and wants a kill handle as soon as there is a guest.
    Killable(&'a dyn Fn(KillHandle)),
    /// A future, which kills the guest if it is dropped.
    #[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "there are no futures"))]
    Async(&'a dyn Waiter),
}

/// A future, as the thread that does its work sees it.
pub(crate) trait Waiter {
    /// Gives the future the guest to kill if it is dropped. Call this as soon as there is a guest.
    fn attach(&self, guest: KillHandle);

    /// Whether the future has been dropped.
    fn has_gone(&self) -> bool;
}

impl RunCaller<'_> {
    /// Gives the caller the guest's kill handle, if it wants one. `handle` is called only then,
    /// since a guest that can be killed costs more to run.
    pub(crate) fn hand_over(self, handle: impl FnOnce() -> KillHandle) {
        match self {
            Self::Blocking => {}
            Self::Killable(take) => take(handle()),
            Self::Async(waiter) => waiter.attach(handle()),
        }
    }

    /// Whether the caller is a future that has been dropped.
    pub(crate) fn has_gone(self) -> bool {
        matches!(self, Self::Async(waiter) if waiter.has_gone())
    }
}
