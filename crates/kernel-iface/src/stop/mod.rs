//! Stopping a guest.
//!
//! Whoever stops a guest records why in one word, sets the flag that its
//! inserted checks load, and signals its thread in case it is blocked. Every
//! host call tests the word before and after it runs.

mod deadline;

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

pub(crate) use deadline::Deadline;

use crate::exit::{Ending, Exit};
use crate::lock;
use crate::sys::thread::Target;

#[derive(Default)]
pub(crate) struct Control {
    /// Zero, or an [`Ending`].
    word: AtomicU32,
    target: Mutex<Option<Target>>,
}

impl Control {
    #[inline]
    pub(crate) fn word(&self) -> &AtomicU32 {
        &self.word
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<(), Ending> {
        match self.word.load(Ordering::Relaxed) {
            0 => Ok(()),
            word => {
                std::hint::cold_path();
                Ending::from_word(word).map_or(Ok(()), Err)
            }
        }
    }

    /// Ends the guest when its current host call returns. The first ending
    /// counts. Async-signal-safe.
    pub(crate) fn record(&self, ending: Ending) {
        let _ = self.word.compare_exchange(0, ending.to_word(), Ordering::SeqCst, Ordering::SeqCst);
    }

    /// Ends the guest from any thread, whatever it is doing. Returns whether its
    /// thread is still there.
    fn stop(&self, exit: Exit) -> bool {
        self.record(Ending::Exit(exit));
        lock(&self.target).as_ref().map(Target::interrupt).is_some()
    }

    /// Whoever sets a target must call [`check`](Self::check) afterwards, for a
    /// stop that came before.
    pub(crate) fn set_target(&self, target: Option<Target>) {
        *lock(&self.target) = target;
    }
}

/// Kills one guest, from any thread.
#[derive(Clone)]
pub struct KillHandle(pub(crate) Arc<Control>);

impl KillHandle {
    /// Ends the guest as `SIGKILL` would, unless it has ended already.
    ///
    /// This returns without waiting for it. A guest that was compiled without
    /// stop checks runs on until it calls the host. One that was not started by
    /// [`spawn`](crate::spawn) does too, and a blocked call of its is not interrupted.
    pub fn kill(&self) {
        if self.0.stop(Exit::Signal(thinwall_abi::consts::SIGKILL)) {
            deadline::insist(&self.0);
        }
    }
}

impl fmt::Debug for KillHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KillHandle").finish_non_exhaustive()
    }
}
