//! From a command to an instance, here or in another process.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use wasmtime::Store;

use super::Command;
use crate::child::Running;
use crate::host::Data;
use crate::kernel::Kernel;
use crate::kernel::internal::{Loaded, Source};
use crate::launcher::Launcher;
use crate::process::{Request, Spawned};
use crate::program::Interface;
use crate::stdio::Reader;
use crate::{Child, Error, Stdio};

/// The host's ends of the piped streams.
type Pipes = [Option<OwnedFd>; 3];

/// An instance none of whose code has run.
pub(super) struct Made {
    pub(super) store: Store<Data>,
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
        defaults: &Defaults<'_>,
        reader: Reader,
        state: S,
    ) -> Result<Made, Error> {
        let (mut kernel, mut pipes) = (self.build_kernel()?, Pipes::default());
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
        Ok(Made { store, guest, pipes })
    }

    /// For a guest that is to take this process over.
    pub(crate) fn load(&self, default: &Stdio) -> Result<Loaded, Error> {
        let Made { store, guest, .. } =
            self.make(&Defaults { input: default, output: default }, Reader::Nobody, ())?;
        Loaded::new(store, guest, Data::kernel).map_err(|source| self.program.cannot_start(source))
    }

    pub(super) fn spawn_process(&self, defaults: &Defaults<'_>) -> Result<Child, Error> {
        // This finds what is wrong with the arguments or the directory, as it would there.
        let layers = self.build_kernel()?.layer_states();
        self.program.check_is_command()?;
        if self.has_layers || !self.linking.is_empty() {
            return Err(self.unsupported(
                "layers and host functions cannot go to another process; \
                 use `Isolation::Thread`, or `Command::exec`",
            ));
        }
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
        };
        let process = Spawned::new(&self.program, &request, &fds, self.timeout)?;
        Ok(Child::new(Running::Apart(process), layers, request.limits.output, pipes))
    }

    fn build_kernel(&self) -> Result<Kernel, Error> {
        self.check_grants()?;
        let built = if self.uses_linux() {
            let mut builder = self.kernel.clone();
            for (name, value) in &self.grants.environment {
                builder.env(name, value);
            }
            builder.args(&self.grants.args).build()
        } else {
            self.kernel.build()
        };
        built.map_err(|source| self.program.cannot_start(source))
    }

    fn for_each_fd(
        &self,
        defaults: &Defaults<'_>,
        reader: Reader,
        pipes: &mut Pipes,
        mut connect: impl FnMut(u16, &Source) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let standard = (0..).zip([defaults.input, defaults.output, defaults.output]);
        let standard =
            standard.map(|(number, default)| (number, self.fds.get(&number).unwrap_or(default)));
        for (number, stream) in
            standard.chain(self.fds.range(3..).map(|(number, fd)| (*number, fd)))
        {
            let (source, hosts) = stream.open(number, reader).map_err(Error::Stdio)?;
            connect(number, &source)?;
            if let Some(pipe) = pipes.get_mut(usize::from(number)) {
                *pipe = hosts;
            }
        }
        Ok(())
    }

    fn check_grants(&self) -> Result<(), Error> {
        match self.program.interface() {
            Interface::Linux if self.linux.is_none() => {
                Err(Error::LinuxNotGranted { program: self.program.name() })
            }
            Interface::Linux if self.grants.has_preopens() => Err(self
                .unsupported("mounts are for WASI guests; they would not confine a Linux guest")),
            Interface::Wasi(_) if self.directory.is_some() => Err(self.unsupported(
                "a WASI guest has no working directory; mount the directory as \".\" or \"/\"",
            )),
            Interface::Wasi(_) if self.fds.range(3..).next().is_some() => {
                Err(self.unsupported("a WASI guest gets only its standard streams and its mounts"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn unsupported(&self, reason: &str) -> Error {
        Error::Unsupported { program: self.program.name(), reason: reason.into() }
    }
}
