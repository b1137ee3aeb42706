//! The ways to run a command.

use std::io;
use std::os::fd::OwnedFd;

use wasmtime::Store;

use super::Command;
use crate::host::Data;
use crate::kernel::{self, Exit, Kernel};
use crate::program::Interface;
use crate::stdio::Reader;
use crate::{Child, Error, ExitStatus, Instance, Output, Stdio};

/// An instance none of whose code has run.
struct Made {
    store: Store<Data>,
    guest: wasmtime::Instance,
    /// The host's ends of the piped streams.
    pipes: [Option<OwnedFd>; 3],
}

impl Command {
    /// Starts the guest on a new thread, and returns while it runs.
    pub fn spawn(&self) -> Result<Child, Error> {
        self.start(&Stdio::null())
    }

    /// Runs the guest to its end. Any but a Linux guest runs on this thread.
    ///
    /// # Panics
    ///
    /// Passes on the panic of a host function or a layer.
    pub fn status(&self) -> Result<ExitStatus, Error> {
        if self.uses_linux() {
            // Reading the pipes keeps the guest from blocking on a full one.
            self.spawn()?.wait_copying([&mut io::sink(), &mut io::sink()])
        } else {
            Ok(self.run_here(Reader::Nobody)?.status)
        }
    }

    /// As [`status`](Self::status), and captures the output streams that were not set.
    pub fn output(&self) -> Result<Output, Error> {
        if self.uses_linux() {
            self.start(&Stdio::piped())?.wait_with_output()
        } else {
            self.run_here(Reader::Memory)
        }
    }

    /// Makes an instance whose exports you call, and runs its start function and
    /// its `_initialize`. The output streams that were not set are captured.
    pub fn instantiate(&self) -> Result<Instance, Error> {
        self.instantiate_with(())
    }

    /// As [`instantiate`](Self::instantiate), with state for the
    /// [host functions](Self::host_fn).
    pub fn instantiate_with<S: Send + 'static>(&self, state: S) -> Result<Instance<S>, Error> {
        if self.uses_linux() {
            return Err(self.unsupported("a Linux guest runs only as a command, from `_start`"));
        }
        let Made { store, guest, .. } = self.make(&Stdio::piped(), Reader::Memory, state)?;
        let mut instance = Instance::new(self.program.clone(), store, guest);
        instance.start("_initialize").map(|()| instance)
    }

    fn run_here(&self, reader: Reader) -> Result<Output, Error> {
        let Made { store, guest, .. } = self.make(&Stdio::piped(), reader, ())?;
        self.program.check_is_command()?;
        let mut instance = Instance::<()>::new(self.program.clone(), store, guest);
        let status = match instance.start("_start") {
            Ok(()) => ExitStatus::new(Ok(Exit::Code(0))),
            Err(Error::Ended(status)) => status,
            Err(error) => return Err(error),
        };
        let (stdout, stderr) = (instance.take_stdout(), instance.take_stderr());
        Ok(Output { status, stdout, stderr, layers: instance.layers().clone() })
    }

    fn start(&self, default: &Stdio) -> Result<Child, Error> {
        let Made { store, guest, pipes } = self.make(default, Reader::Child, ())?;
        let layers = store.data().kernel.layer_states();
        let running = kernel::spawn(store, guest, Data::kernel);
        Ok(Child::new(running.map_err(|source| self.program.cannot_start(source))?, layers, pipes))
    }

    /// `default` is for the output streams that were not set.
    fn make<S: Send + 'static>(
        &self,
        default: &Stdio,
        reader: Reader,
        state: S,
    ) -> Result<Made, Error> {
        self.check_grants()?;
        let cannot_start = |source| self.program.cannot_start(source);
        let mut kernel = self.kernel.build().map_err(cannot_start)?;
        let [stdout, stderr] =
            [&self.stdout, &self.stderr].map(|set| set.as_ref().unwrap_or(default));
        let mut pipes = [None, None, None];
        for ((number, stream), pipe) in (0..).zip([&self.stdin, stdout, stderr]).zip(&mut pipes) {
            let (source, hosts) = stream.open(number, reader).map_err(Error::Stdio)?;
            let connect =
                if self.uses_linux() { Kernel::connect_privately } else { Kernel::connect };
            connect(&mut kernel, number, &source).map_err(cannot_start)?;
            *pipe = hosts;
        }
        self.wasi.apply(&mut kernel).map_err(cannot_start)?;
        let (store, guest) =
            self.program.instantiate(&self.linking, kernel, state, self.max_memory)?;
        Ok(Made { store, guest, pipes })
    }

    fn check_grants(&self) -> Result<(), Error> {
        match self.program.interface() {
            Interface::Linux if self.linux.is_none() => {
                Err(Error::LinuxNotGranted { program: self.program.name() })
            }
            Interface::Linux if self.wasi.has_preopens() => Err(self
                .unsupported("mounts are for WASI guests; they would not confine a Linux guest")),
            Interface::Wasi(_) if self.has_directory => Err(self.unsupported(
                "a WASI guest has no working directory; mount the directory as \".\" or \"/\"",
            )),
            _ => Ok(()),
        }
    }

    fn unsupported(&self, reason: &str) -> Error {
        Error::Unsupported { program: self.program.name(), reason: reason.into() }
    }
}
