//! From a [`Command`] to an instance, with a module for each kind of guest.
//!
//! A module that imports neither WASI nor Linux is set up as a [`wasi`] guest, unless it is called
//! as a [`pure`] function.

mod linux;
pub(crate) mod pure;
mod streams;
mod wasi;

use std::time::Instant;

use thinwall_kernel::fd::{Admission, FdNeeds};
use wasmtime::Store;

pub(crate) use self::streams::{Pipes, Streams};
use crate::command::Command;
use crate::error::Error;
use crate::host::{self, StoreData};
use crate::kernel::Kernel;
use crate::kernel::internal::StoreInstance;
use crate::program::launcher::Launcher;
use crate::stdio::{Reader, Stdio};
use crate::waiter::RunCaller;

/// The descriptors that the host holds while it starts a subprocess, besides streams and mounts.
const TO_START_PROCESS: u32 = 16;

type GetKernel = fn(&mut StoreData) -> &mut Kernel;

/// An instance none of whose code has run.
pub(crate) struct NewGuest {
    pub(crate) store: Store<StoreData>,
    pub(crate) instance: wasmtime::Instance,
    pub(crate) pipes: Pipes,
}

/// Reports what the command asks for that its kind of guest cannot have.
pub(crate) fn check(command: &Command) -> Result<(), Error> {
    if command.uses_linux() { linux::check(command) } else { wasi::check(command) }
}

/// The descriptors that a guest needs as a [`Child`](crate::Child), which lives for as long as the
/// host likes.
pub(crate) fn needs_of_child(command: &Command, reader: Reader) -> FdNeeds {
    let needs = match command.uses_linux() {
        _ if command.has_own_process() => needs_of_subprocess(command),
        true => linux::needs(command),
        false => wasi::needs(command, reader),
    };
    FdNeeds { timeout: command.settings.limits.time.timeout, ..needs }
}

/// The descriptors that the host needs to check the command and send it to a subprocess.
fn needs_of_subprocess(command: &Command) -> FdNeeds {
    let passed = 3 + command.fds.len() + command.grants.listeners().count();
    // To check a mount is to open it, and an overlay has two files to send.
    let for_mounts = 3 * command.grants.mounts.list.len();
    FdNeeds { given: TO_START_PROCESS + count(passed + for_mounts), ..FdNeeds::default() }
}

/// A number of descriptors, which is small enough to add to.
fn count(len: usize) -> u32 {
    u16::try_from(len).unwrap_or(u16::MAX).into()
}

/// The descriptors that a guest needs if it is run to its end, or that one call of an instance
/// needs.
pub(crate) fn needs_of_run(command: &Command, reader: Reader) -> FdNeeds {
    let can_wait_for_others = command.uses_linux()
        || command.grants.has_sockets()
        || command.fds.values().any(|stream| stream.is_descriptor());
    let needs = needs_of_child(command, reader);
    // No timeout interrupts a host function.
    let ends_by_itself =
        !command.linking.has_host_functions() && (needs.timeout.is_some() || !can_wait_for_others);
    FdNeeds { ends_by_itself, ..needs }
}

/// Reports what is wrong with the command, or else waits until the host has the descriptors for it.
pub(crate) fn admit(
    command: &Command,
    needs: FdNeeds,
    caller: RunCaller<'_>,
) -> Result<Admission, Error> {
    if !matches!(caller, RunCaller::Async(_)) {
        command.linking.check_may_block().map_err(|why| command.unsupported(&why))?;
    }
    check(command)?;
    needs.admit(host::is_in_host_fn(), || caller.has_gone()).map_err(|error| Error::Descriptors {
        program: command.program.name(),
        reason: error.to_string(),
    })
}

/// Makes a guest's kernel, which has no streams yet.
pub(crate) fn kernel(command: &Command, admission: &Admission) -> Result<Kernel, Error> {
    match command.uses_linux() {
        true => linux::kernel(command, admission).map_err(|it| command.program.cannot_start(it)),
        false => wasi::kernel(command, admission),
    }
}

/// Makes a guest's kernel, connects its streams, and makes its first instance.
pub(crate) fn instantiate<S: Send + 'static>(
    command: &Command,
    admission: &Admission,
    streams: &Streams,
    state: S,
) -> Result<NewGuest, Error> {
    let began = Instant::now();
    let program = &command.program;
    let kernel = kernel(command, admission)?;
    let pipes = streams.open(command, |number, source| match command.uses_linux() {
        true => kernel.process().connect_privately(number, source),
        false => kernel.process().connect(number, source),
    })?;
    let launcher = Launcher::new(program.clone(), command.linking.clone());
    let (store, instance) = launcher.first(kernel, state)?;
    store.data().kernel.process().meter().set_startup(program.startup(began));
    Ok(NewGuest { store, instance, pipes })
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
    let admission = admit(&command, needs, RunCaller::Blocking)?;
    let streams = Streams { input: default.clone(), output: default, reader: Reader::Nobody };
    let NewGuest { store, instance, .. } = instantiate(&command, &admission, &streams, ())?;
    StoreInstance::new(store, instance, StoreData::kernel as GetKernel)
        .map_err(|source| command.program.cannot_start(source))
}
