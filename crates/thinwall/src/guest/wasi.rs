//! A guest that imports WASI, or nothing but host functions.

use std::borrow::Cow;

use thinwall_kernel::fd::{Admission, FdNeeds};
use thinwall_kernel::limits::Limits;

use crate::command::Command;
use crate::error::Error;
use crate::kernel::Kernel;
use crate::program::Interface;
use crate::stdio::Reader;

/// Fails if the command asks for what only a Linux guest can have.
pub(super) fn check(command: &Command) -> Result<(), Error> {
    let is_wasi = matches!(command.program.interface(), Interface::Wasi(_));
    let reason = if is_wasi && command.settings.directory.is_some() {
        "a WASI guest has no working directory; mount the directory as \".\" or \"/\""
    } else if is_wasi && command.fds.range(3..).next().is_some() {
        "a WASI guest gets only its standard streams, its listeners and its mounts"
    } else {
        return Ok(());
    };
    Err(command.unsupported(reason))
}

/// The descriptors that the host needs to run this guest.
pub(super) fn needs(command: &Command, reader: Reader) -> FdNeeds {
    let streams = command.fds.iter().map(|(number, it)| it.descriptors(*number, reader)).sum();
    command.grants.needs(&command.settings, streams)
}

/// Makes the guest's kernel, which has its listeners and its mounts, and no streams yet.
pub(super) fn kernel(command: &Command, admission: &Admission) -> Result<Kernel, Error> {
    let mut settings = Cow::Borrowed(&command.settings);
    if let (Some(snapshot), Interface::Wasi(_)) =
        (command.program.snapshot(), command.program.interface())
    {
        let applied = snapshot.origin.apply(
            settings.to_mut(),
            &command.grants.offer(),
            command.program.file_name(),
        );
        applied.map_err(|reason| command.unsupported(&reason))?;
    }
    if let Limits { threads: None, memory: Some(memory), .. } = settings.limits
        && command.program.has_wasi_threads()
    {
        // Native stacks do not count as memory, and a thousand would let a hostile guest take
        // gigabytes. So those of the threads that it starts get as much again.
        let stack = command.program.runtime().compiler().options.sizes.stack as u64;
        let started = u32::try_from(memory / stack).unwrap_or(u32::MAX);
        settings.to_mut().limits.threads = Some(1 + started.clamp(1, Limits::DEFAULT_THREADS - 1));
    }
    let kernel = command.grants.kernel(&settings, &command.all_layers(), admission);
    kernel.map_err(|source| command.program.cannot_start(source))
}
