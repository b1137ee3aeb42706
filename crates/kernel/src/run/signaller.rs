//! Sends a guest a signal from outside.

use std::sync::{Arc, Weak};
use std::{fmt, io};

use thinwall_abi::Errno;

use crate::run::subprocess::ProcessTree;
use crate::signal::{Recipient, SignalState};
use crate::sys::io_error;
use crate::sys::signals::LAST;

/// Signals one guest, wherever it runs.
#[derive(Clone)]
pub struct Signaller(Place);

/// Where the guest runs.
#[derive(Clone)]
enum Place {
    InProcess(Weak<SignalState>),
    Subprocess(Arc<ProcessTree>),
}

impl fmt::Debug for Signaller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signaller").finish_non_exhaustive()
    }
}

impl Signaller {
    pub(super) fn in_process(signals: &Arc<SignalState>) -> Self {
        Self(Place::InProcess(Arc::downgrade(signals)))
    }

    pub(super) fn subprocess(tree: &Arc<ProcessTree>) -> Self {
        Self(Place::Subprocess(Arc::clone(tree)))
    }

    /// Sends the guest a signal, which no other guest and no thread of the host sees. It does
    /// nothing to a guest that has ended.
    ///
    /// # Errors
    ///
    /// `EINVAL` for a number that is no signal's, `ENOSYS` for a signal that would stop a guest
    /// that shares the host's process, and `EAGAIN` if too many are queued.
    pub fn send(&self, signal: i32) -> io::Result<()> {
        let sent = match &self.0 {
            _ if !(1..=LAST).contains(&signal) => Err(Errno::EINVAL),
            Place::Subprocess(tree) => tree.signal(signal),
            Place::InProcess(signals) => match signals.upgrade() {
                Some(signals) if signals.lock().would_suspend(signal) => Err(Errno::ENOSYS),
                Some(signals) => {
                    let info = crate::signal::info_from_self(signal, libc::SI_USER);
                    signals.lock().send(Recipient::Process, info)
                }
                None => Ok(()),
            },
        };
        sent.map_err(io_error)
    }
}
