//! A guest that imports Linux's syscalls.

use thinwall_kernel::fd::{Admission, FdNeeds};
use thinwall_kernel::run;

use super::count;
use crate::command::Command;
use crate::error::Error;
use crate::kernel::{self, Kernel};

/// The descriptors that the host holds for a guest on a thread, besides its streams: its working
/// directory, its program, and what the resolver holds during a call.
const FOR_THREAD: u32 = 6;

/// Fails unless the command has granted Linux's syscalls.
pub(super) fn check(command: &Command) -> Result<(), Error> {
    match command.linux {
        Some(_) => Ok(()),
        None => Err(Error::LinuxNotGranted { program: command.program.name() }),
    }
}

/// The descriptors that the host needs to run this guest on a thread.
pub(super) fn needs(command: &Command) -> FdNeeds {
    let max = command.settings.limits.descriptors;
    let given = FOR_THREAD + count(3 + command.fds.len() + command.grants.mounts.list.len());
    FdNeeds { given, opens: true, max, ..FdNeeds::default() }
}

/// Makes the guest's kernel, which has no descriptors yet.
pub(super) fn kernel(command: &Command, admission: &Admission) -> Result<Kernel, kernel::Error> {
    let Command { settings, grants, .. } = command;
    let (process, layers) =
        run::create(settings, &grants.mounts, &command.all_layers(), admission, [])?;
    if command.program.reads_environment_file() {
        process.check_environment_file()?;
    }
    Ok(Kernel::new(process, layers))
}
