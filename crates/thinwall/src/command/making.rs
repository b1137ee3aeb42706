//! From a command to an instance, here or in another process.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::Instant;

use thinwall_kernel::fd::{Admission, FdNeeds, FdSource};
use thinwall_kernel::process::Process;
use thinwall_kernel::{LayerList, run};
use wasmtime::Store;

use super::admission::FOR_PROCESS;
use super::{Caller, Command, Isolation};
use crate::child::Running;
use crate::host::StoreData;
use crate::kernel::internal::StoreInstance;
use crate::kernel::{self, Kernel};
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
        let (began, kernel, mut pipes) = (
            Instant::now(),
            self.build_kernel(admission).map_err(|it| self.program.cannot_start(it))?,
            Pipes::default(),
        );
        let cannot_start = |source| self.program.cannot_start(source);
        self.for_each_fd(defaults, reader, &mut pipes, |number, source| {
            let connect =
                if self.uses_linux() { Process::connect_privately } else { Process::connect };
            connect(kernel.process(), number, source).map_err(cannot_start)
        })?;
        let launcher = Launcher::new(self.program.clone(), self.linking.clone());
        let (store, guest) = launcher.first(kernel, state)?;
        store.data().kernel.process().meter().set_startup(self.program.startup(began));
        Ok(Made { store, guest, pipes })
    }

    /// For a guest that is to take this process over.
    pub(crate) fn load(
        &self,
        default: &Stdio,
    ) -> Result<StoreInstance<StoreData, fn(&mut StoreData) -> &mut Kernel>, Error> {
        let needs = FdNeeds { owns_process: true, ..FdNeeds::default() };
        let admission = self.admit(needs, Caller::Blocking)?;
        let defaults = Defaults { input: default, output: default };
        let Made { store, guest, .. } = self.make(&admission, &defaults, Reader::Nobody, ())?;
        StoreInstance::new(store, guest, StoreData::kernel as _)
            .map_err(|source| self.program.cannot_start(source))
    }

    pub(super) fn spawn_process(
        &self,
        mut admission: Admission,
        defaults: &Defaults<'_>,
    ) -> Result<Child, Error> {
        // This finds what is wrong with the command, as it would there, and has the layers' states.
        let (began, kernel) = (
            Instant::now(),
            self.build_kernel(&admission).map_err(|it| self.program.cannot_start(it))?,
        );
        self.program.check_is_command()?;
        let luggage =
            Luggage::pack(&self.program, &self.layers_above_mounts(), &kernel, &self.mounts)?;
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
            args: self.settings.args.clone(),
            environment: self.settings.environment.clone(),
            directory: self.settings.directory.clone().map(Into::into),
            limits: self.settings.limits,
            numbers: fds.keys().copied().collect(),
            counters: kernel.layers().counter_files().count(),
        };
        let mut process =
            Spawned::new(&self.program, &request, (&fds, luggage), self.settings.limits.time)?;
        process.startup = self.program.startup(began);
        admission.settle(FOR_PROCESS);
        Ok(Child::new(
            Running::Subprocess(Box::new(process), admission),
            kernel.layers().clone(),
            request.limits.output,
            pipes,
        ))
    }

    /// The command's own layers, and beneath them the one for its addresses.
    fn layers_above_mounts(&self) -> LayerList {
        let mut layers = self.layers.clone();
        self.network.iter().for_each(|policy| layers.push(policy.clone()));
        layers
    }

    fn build_kernel(&self, admission: &Admission) -> Result<Kernel, kernel::Error> {
        let mut layers = self.layers_above_mounts();
        if !self.uses_linux() {
            if self.mounts.iter().any(Mount::needs_layer) {
                mount_for_wasi(&mut layers, &self.mounts, self.grants.first_preopen())
                    .map_err(kernel::Error::Layer)?;
            }
            return self.grants.kernel(&self.settings, &layers, admission);
        }
        let mut settings = self.settings.clone();
        layers.set_can_fork(self.has_own_process());
        if !self.mounts.is_empty() {
            mount_for_linux(&mut layers, &self.mounts, &mut settings.directory)
                .map_err(kernel::Error::Layer)?;
        }
        run::create(&settings, &layers, admission, [])
            .map(|(process, layers)| Kernel::new(process, layers))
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
            Interface::Wasi(_) if self.settings.directory.is_some() => Err(self.unsupported(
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
