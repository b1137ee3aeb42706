//! A guest that imports Linux's syscalls.

use thinwall_kernel::fd::{Admission, FdNeeds};

use super::count;
use crate::command::Command;
use crate::error::Error;
use crate::kernel::{self, Kernel};
use crate::layers::internal::mount_for_linux;

/// The descriptors that the host holds for a guest on a thread, besides its streams: its working
/// directory, its Landlock rules, and what a layer has looked up.
const FOR_THREAD: u32 = 4;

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
    let given = FOR_THREAD + count(3 + command.fds.len());
    FdNeeds { given, opens: true, max, ..FdNeeds::default() }
}

/// Makes the guest's kernel, which has no descriptors yet.
pub(super) fn kernel(command: &Command, admission: &Admission) -> Result<Kernel, kernel::Error> {
    let mut settings = command.settings.clone();
    let mut layers = command.layers_above_mounts();
    if !command.mounts.is_empty() {
        mount_for_linux(&mut layers, &command.mounts, &mut settings.directory)
            .map_err(kernel::Error::Layer)?;
    }
    let (process, layers) = thinwall_kernel::run::create(&settings, &layers, admission, [])?;
    Ok(Kernel::new(process, layers))
}
