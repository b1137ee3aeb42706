//! Who waits for a run, and so has to be able to stop it.

use crate::KillHandle;

/// Who waits for a run.
#[derive(Clone, Copy)]
pub(crate) enum Caller<'a> {
    Blocking,
    /// It blocks too, and wants a handle as soon as there is a guest.
    Killable(&'a dyn Fn(KillHandle)),
    #[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "there are no futures"))]
    Async(&'a dyn Waiter),
}

/// A future, as the thread that does its work sees it.
pub(crate) trait Waiter {
    /// To be called as soon as there is a guest, which is killed if the future is dropped.
    fn attach(&self, guest: KillHandle);

    /// Whether it has been dropped.
    fn has_gone(&self) -> bool;
}

impl Caller<'_> {
    pub(crate) fn hand_over(self, handle: impl FnOnce() -> KillHandle) {
        match self {
            Self::Blocking => {}
            Self::Killable(take) => take(handle()),
            Self::Async(waiter) => waiter.attach(handle()),
        }
    }

    pub(crate) fn has_gone(self) -> bool {
        matches!(self, Self::Async(waiter) if waiter.has_gone())
    }
}
