//! A guest that imports Linux's syscalls.

use thinwall_kernel::fd::{Admission, FdNeeds};

use super::{NewGuest, Streams};
use crate::command::Command;
use crate::error::Error;
use crate::host::StoreData;
use crate::kernel::internal::StoreInstance;
use crate::kernel::{self, Kernel};
use crate::layers::internal::mount_for_linux;
use crate::stdio::{Reader, Stdio};
use crate::waiter::RunCaller;

/// The descriptors that the host holds for a guest on a thread, besides its streams: its working
/// directory, its Landlock rules, and what a layer has looked up.
const FOR_THREAD: u32 = 4;

/// The descriptors that the host holds while it starts a subprocess, besides streams and mounts.
const TO_START_PROCESS: u32 = 16;

type GetKernel = fn(&mut StoreData) -> &mut Kernel;

/// Fails unless the command has granted Linux's syscalls.
pub(super) fn check(command: &Command) -> Result<(), Error> {
    match command.linux {
        Some(_) => Ok(()),
        None => Err(Error::LinuxNotGranted { program: command.program.name() }),
    }
}

/// The descriptors that the host needs to run this guest, on a thread or in a subprocess.
pub(super) fn needs(command: &Command) -> FdNeeds {
    let count = |len: usize| u32::from(u16::try_from(len).unwrap_or(u16::MAX));
    let passed = 3 + count(command.fds.len());
    if command.has_own_process() {
        let given = TO_START_PROCESS + passed + count(command.mounts.len());
        return FdNeeds { given, ..FdNeeds::default() };
    }
    let max = command.settings.limits.descriptors;
    FdNeeds { given: FOR_THREAD + passed, opens: true, max, ..FdNeeds::default() }
}

/// Makes the guest's kernel, which has no descriptors yet.
pub(crate) fn kernel(command: &Command, admission: &Admission) -> Result<Kernel, kernel::Error> {
    let mut settings = command.settings.clone();
    let mut layers = command.layers_above_mounts();
    layers.set_can_fork(command.has_own_process());
    if !command.mounts.is_empty() {
        mount_for_linux(&mut layers, &command.mounts, &mut settings.directory)
            .map_err(kernel::Error::Layer)?;
    }
    let (process, layers) = thinwall_kernel::run::create(&settings, &layers, admission, [])?;
    Ok(Kernel::new(process, layers))
}

/// Makes the instance of a guest that is to take this process over. `default` is for the standard
/// streams that were not set.
///
/// This drops the command: the guest has copies of its descriptors, and must be able to close the
/// files.
pub(crate) fn instantiate_for_takeover(
    command: Command,
    default: Stdio,
) -> Result<StoreInstance<StoreData, GetKernel>, Error> {
    let needs = FdNeeds { owns_process: true, ..FdNeeds::default() };
    let admission = super::admit(&command, needs, RunCaller::Blocking)?;
    let streams = Streams { input: default.clone(), output: default, reader: Reader::Nobody };
    let NewGuest { store, instance, .. } = super::instantiate(&command, &admission, &streams, ())?;
    StoreInstance::new(store, instance, StoreData::kernel as GetKernel)
        .map_err(|source| command.program.cannot_start(source))
}
