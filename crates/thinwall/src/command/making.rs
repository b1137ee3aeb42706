//! From a command to an instance, here or in another process.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::Instant;

use wasmtime::Store;

use super::admission::FOR_PROCESS;
use super::{Caller, Command, Isolation};
use crate::child::Running;
use crate::host::StoreData;
use crate::kernel::internal::{Admission, FdNeeds, FdSource, Loaded};
use crate::kernel::{self, Kernel, KernelBuilder};
use crate::launcher::Launcher;
use crate::layers::internal::{mount_for_linux, mount_for_wasi};
use crate::process::{Luggage, Request, Spawned};
use crate::program::Interface;
use crate::stdio::Reader;
use crate::{Child, Error, Mount, Stdio};

/// The host's ends of the piped streams.
type Pipes = [Option<OwnedFd>; 3];

/// An instance none of whose code has run.
pub(super) struct Made {
    pub(super) store: Store<StoreData>,
    pub(super) guest: wasmtime::Instance,
    pub(super) pipes: Pipes,
}

/// What the standard streams are if they were not set.
pub(super) struct Defaults<'a> {
    pub(super) input: &'a Stdio,
    pub(super) output: &'a Stdio,
}

impl Command {
    pub(super) fn make<S: Send + 'static>(
        &self,
        admission: &Admission,
        defaults: &Defaults<'_>,
        reader: Reader,
        state: S,
    ) -> Result<Made, Error> {
        let (began, mut kernel, mut pipes) =
            (Instant::now(), self.build_kernel(admission)?, Pipes::default());
        let cannot_start = |source| self.program.cannot_start(source);
        self.for_each_fd(defaults, reader, &mut pipes, |number, source| {
            let connect =
                if self.uses_linux() { Kernel::connect_privately } else { Kernel::connect };
            connect(&mut kernel, number, source).map_err(cannot_start)
        })?;
        if !self.uses_linux() {
            self.grants.apply(&mut kernel).map_err(cannot_start)?;
        }
        let launcher = Launcher::new(self.program.clone(), self.linking.clone());
        let (store, guest) = launcher.first(kernel, state)?;
        store.data().kernel.meter().set_startup(self.program.startup(began));
        Ok(Made { store, guest, pipes })
    }

    /// For a guest that is to take this process over.
    pub(crate) fn load(&self, default: &Stdio) -> Result<Loaded, Error> {
        let needs = FdNeeds { owns_process: true, ..FdNeeds::default() };
        let admission = self.admit(needs, Caller::Blocking)?;
        let defaults = Defaults { input: default, output: default };
        let Made { store, guest, .. } = self.make(&admission, &defaults, Reader::Nobody, ())?;
        Loaded::new(store, guest, StoreData::kernel)
            .map_err(|source| self.program.cannot_start(source))
    }

    pub(super) fn spawn_process(
        &self,
        mut admission: Admission,
        defaults: &Defaults<'_>,
    ) -> Result<Child, Error> {
        // This finds what is wrong with the command, as it would there, and has the layers' states.
        let (began, kernel) = (Instant::now(), self.build_kernel(&admission)?);
        self.program.check_is_command()?;
        let luggage = Luggage::pack(&self.program, &kernel, &self.mounts)?;
        let Some(luggage) = luggage.filter(|_| !self.linking.has_host_functions()) else {
            return Err(self.unsupported(
                "your own layers and host functions cannot go to another process; \
                 use `Isolation::Thread`, `Command::exec` or a Wasm layer",
            ));
        };
        let (mut fds, mut pipes) = (BTreeMap::new(), Pipes::default());
        self.for_each_fd(defaults, Reader::Child, &mut pipes, |number, source| {
            let fd = source.open_privately(number).map_err(|it| self.program.cannot_start(it))?;
            fds.insert(number, fd);
            Ok(())
        })?;
        let request = Request {
            runtime: self.program.runtime().compiler().options.clone(),
            args: self.grants.args.clone(),
            environment: self.grants.environment.clone(),
            directory: self.directory.clone(),
            limits: self.kernel.get_limits(),
            numbers: fds.keys().copied().collect(),
            counters: kernel.counter_files().count(),
        };
        let mut process =
            Spawned::new(&self.program, &request, (&fds, luggage), self.kernel.time_limits())?;
        process.startup = self.program.startup(began);
        admission.settle(FOR_PROCESS);
        Ok(Child::new(
            Running::Subprocess(Box::new(process), admission),
            kernel.layers().clone(),
            request.limits.output,
            pipes,
        ))
    }

    fn build_kernel(&self, admission: &Admission) -> Result<Kernel, Error> {
        let needs_layers = self.network.is_some() || self.mounts.iter().any(Mount::needs_layer);
        let built = match self.uses_linux() || needs_layers {
            true => self.complete_builder().and_then(|builder| builder.build_in(admission)),
            false => self.kernel.build_in(admission),
        };
        built.map_err(|source| self.program.cannot_start(source))
    }

    fn complete_builder(&self) -> Result<KernelBuilder, kernel::Error> {
        let mut builder = self.kernel.clone();
        if let Some(policy) = &self.network {
            builder.layer(policy.clone());
        }
        if self.uses_linux() {
            for (name, value) in &self.grants.environment {
                builder.env(name, value);
            }
            builder.args(&self.grants.args).can_fork(self.has_own_process());
        }
        let mounted = match self.uses_linux() {
            _ if self.mounts.is_empty() => Ok(()),
            true => mount_for_linux(&mut builder, &self.mounts, self.directory.as_deref()),
            false => mount_for_wasi(&mut builder, &self.mounts, self.grants.first_preopen()),
        };
        mounted.map(|()| builder).map_err(kernel::Error::Layer)
    }

    fn for_each_fd(
        &self,
        defaults: &Defaults<'_>,
        reader: Reader,
        pipes: &mut Pipes,
        mut connect: impl FnMut(u16, &FdSource) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let standard = (0..).zip([defaults.input, defaults.output, defaults.output]);
        let standard =
            standard.map(|(number, default)| (number, self.fds.get(&number).unwrap_or(default)));
        for (number, stream) in
            standard.chain(self.fds.range(3..).map(|(number, fd)| (*number, fd)))
        {
            let (source, hosts) = stream.open(number, reader).map_err(Error::stdio)?;
            connect(number, &source)?;
            if let Some(pipe) = pipes.get_mut(usize::from(number)) {
                *pipe = hosts;
            }
        }
        Ok(())
    }

    pub(crate) fn check_grants(&self) -> Result<(), Error> {
        match self.program.interface() {
            Interface::Linux if self.linux.is_none() => {
                Err(Error::LinuxNotGranted { program: self.program.name() })
            }
            Interface::Wasi(_) | Interface::Nothing if self.linux == Some(Isolation::Process) => {
                Err(self.unsupported(
                    "only a Linux guest can have `Isolation::Process`; \
                     call `Command::linux` only if `Program::uses_linux`",
                ))
            }
            Interface::Wasi(_) if self.directory.is_some() => Err(self.unsupported(
                "a WASI guest has no working directory; mount the directory as \".\" or \"/\"",
            )),
            Interface::Wasi(_) if self.fds.range(3..).next().is_some() => Err(self.unsupported(
                "a WASI guest gets only its standard streams, its listeners and its mounts",
            )),
            _ => Ok(()),
        }
    }

    pub(crate) fn unsupported(&self, reason: &str) -> Error {
        Error::Unsupported { program: self.program.name(), reason: reason.into() }
    }
}
