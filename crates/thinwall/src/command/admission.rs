//! How many of the host's descriptors a run needs, and the wait for them.

use thinwall_kernel::fd::{Admission, FdNeeds};

use super::{Caller, Command};
use crate::stdio::Reader;
use crate::{Error, host};

/// What the host holds for a Linux guest besides its streams: its working directory, its Landlock
/// rules, and what a layer has looked up.
const FOR_THREAD: u32 = 4;

/// What the host holds while it starts a guest's process, besides streams and mounts.
const TO_START_PROCESS: u32 = 16;

/// What it goes on holding while that process runs, with its ends of the pipes.
pub(super) const FOR_PROCESS: u32 = 8;

impl Command {
    /// For a child, which lives for as long as the host likes.
    pub(super) fn needs(&self, reader: Reader) -> FdNeeds {
        let count = |len: usize| u32::from(u16::try_from(len).unwrap_or(u16::MAX));
        let streams = self.fds.iter().map(|(number, it)| it.descriptors(*number, reader)).sum();
        let passed = 3 + count(self.fds.len());
        let needs = if self.has_own_process() {
            let given = TO_START_PROCESS + passed + count(self.mounts.len());
            FdNeeds { given, ..FdNeeds::default() }
        } else if self.uses_linux() {
            let max = self.settings.limits.descriptors;
            FdNeeds { given: FOR_THREAD + passed, opens: true, max, ..FdNeeds::default() }
        } else {
            self.grants.needs(&self.settings, streams)
        };
        FdNeeds { timeout: self.settings.limits.time.timeout, ..needs }
    }

    /// For a guest that is run to its end, or a call of one.
    pub(crate) fn needs_of_run(&self, reader: Reader) -> FdNeeds {
        let can_wait_for_others = self.uses_linux()
            || self.grants.has_sockets()
            || self.fds.values().any(|stream| stream.is_descriptor());
        let needs = self.needs(reader);
        // No timeout interrupts a host function.
        let ends_by_itself =
            !self.linking.has_host_functions() && (needs.timeout.is_some() || !can_wait_for_others);
        FdNeeds { ends_by_itself, ..needs }
    }

    /// Reports what is wrong with the command, or else waits for the run's turn.
    pub(crate) fn admit(&self, needs: FdNeeds, caller: Caller<'_>) -> Result<Admission, Error> {
        self.check_caller(caller)?;
        self.check_grants()?;
        needs.admit(host::is_running(), || caller.has_gone()).map_err(|error| Error::Descriptors {
            program: self.program.name(),
            reason: error.to_string(),
        })
    }
}
