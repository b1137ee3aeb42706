//! Sends a guest a signal from outside.

use std::sync::{Arc, Weak};
use std::{fmt, io};

use thinwall_abi::Errno;

use crate::kernel::Process;
use crate::signals::{LAST, Recipient, SigInfo};
use crate::stop::StopState;

/// Signals one guest, wherever it runs.
#[derive(Clone)]
pub struct Signaller(Place);

#[derive(Clone)]
enum Place {
    InProcess(Weak<Process>),
    Subprocess(Arc<StopState>),
}

impl fmt::Debug for Signaller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signaller").finish_non_exhaustive()
    }
}

impl Signaller {
    pub(super) fn in_process(process: &Arc<Process>) -> Self {
        Self(Place::InProcess(Arc::downgrade(process)))
    }

    pub(super) fn subprocess(stop: &Arc<StopState>) -> Self {
        Self(Place::Subprocess(Arc::clone(stop)))
    }

    /// As [`Guest::signal`](crate::Guest::signal).
    pub fn send(&self, signal: i32) -> io::Result<()> {
        let sent = match &self.0 {
            _ if !(1..=LAST).contains(&signal) => Err(Errno::EINVAL),
            Place::Subprocess(stop) => stop.tree().map_or(Ok(()), |it| it.signal(signal)),
            Place::InProcess(process) => match process.upgrade() {
                Some(process) if process.signals().would_stop(signal) => Err(Errno::ENOSYS),
                Some(process) => {
                    let info = SigInfo::from_here(signal, libc::SI_USER);
                    process.signals().send(Recipient::Process, info)
                }
                None => Ok(()),
            },
        };
        sent.map_err(|errno| io::Error::from_raw_os_error(errno.number()))
    }
}
