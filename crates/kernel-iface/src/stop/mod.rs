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
    /// counts; the result says whether this was it. Async-signal-safe.
    pub(crate) fn record(&self, ending: Ending) -> bool {
        self.word.compare_exchange(0, ending.to_word(), Ordering::SeqCst, Ordering::SeqCst).is_ok()
    }

    /// Ends the guest from any thread, whatever it is doing.
    pub(crate) fn stop(&self, exit: Exit) {
        if self.record(Ending::Exit(exit))
            && let Some(target) = &*lock(&self.target)
        {
            target.interrupt();
        }
    }

    pub(crate) fn set_target(&self, target: Option<Target>) {
        let mut current = lock(&self.target);
        *current = target;
        if let (Some(target), Err(_)) = (&*current, self.check()) {
            target.interrupt();
        }
    }
}

/// Kills one guest, from any thread.
#[derive(Clone)]
pub struct KillHandle(pub(crate) Arc<Control>);

impl KillHandle {
    /// Ends the guest as `SIGKILL` would, unless it has ended already.
    ///
    /// This returns without waiting for it. A guest that was compiled without
    /// stop checks runs on until it calls the host.
    pub fn kill(&self) {
        self.0.stop(Exit::Signal(thinwall_abi::consts::SIGKILL));
    }
}

impl fmt::Debug for KillHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KillHandle").finish_non_exhaustive()
    }
}
