//! The stop word, which records why a guest has ended. [`stop`](crate::stop) has the protocol.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use crate::exit::StopReason;
use crate::sys::current;

/// The part of a guest's [`StopState`](crate::stop::StopState) that syscalls test and signal
/// handlers use. Every method is async-signal-safe.
#[derive(Default)]
pub struct StopWord {
    /// Zero, or a [`StopReason`].
    word: AtomicU32,
    /// Whether the guest is to end at once, and not just when its host call returns.
    is_stopping: AtomicBool,
}

impl StopWord {
    #[inline]
    pub(super) fn word(&self) -> &AtomicU32 {
        &self.word
    }

    /// Fails once the guest has ended.
    #[inline]
    pub fn check(&self) -> Result<(), StopReason> {
        match self.word.load(Ordering::Relaxed) {
            0 => Ok(()),
            word => {
                std::hint::cold_path();
                StopReason::from_word(word).map_or(Ok(()), Err)
            }
        }
    }

    /// Records a stop reason, so that the guest ends when its current host call returns. No signal
    /// is sent. Only the first reason counts; returns whether this was the first.
    pub(crate) fn record(&self, reason: StopReason) -> bool {
        let is_first = self.replace(None, Some(reason));
        if current::thread_index(self).is_some() {
            current::set_interrupt();
        }
        is_first
    }

    /// Changes the reason if it is `old`, and returns whether it was.
    pub(crate) fn replace(&self, old: Option<StopReason>, new: Option<StopReason>) -> bool {
        let [old, new] = [old, new].map(|reason| reason.map_or(0, StopReason::to_word));
        self.word.compare_exchange(old, new, Ordering::SeqCst, Ordering::SeqCst).is_ok()
    }

    #[inline]
    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }

    pub(crate) fn set_stopping(&self, is_stopping: bool) {
        self.is_stopping.store(is_stopping, Ordering::SeqCst);
    }
}
