//! The ways to run a command.

use std::io::{self, Write};

use super::making::{Defaults, Made};
use super::{Command, Isolation};
use crate::child::Running;
use crate::host::Data;
use crate::kernel::{self, Exit, internal};
use crate::stdio::Reader;
use crate::{Child, Error, ExitStatus, Instance, Output, Stdio, process};

impl Command {
    /// Starts the guest on a new thread or in a new process, and returns while it runs.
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

    /// Runs the guest in place of this program, and returns only if it cannot be started.
    ///
    /// The standard streams that were not set are inherited. Under [`Isolation::Process`]
    /// the guest keeps this process's id, and also inherits every other descriptor that
    /// an executed program would. End your other threads first: they are not stopped, and
    /// would be missing in a child that the guest forks.
    ///
    /// The process ends as the guest does, and runs no destructors. After a timeout its
    /// status is 124, and after a trap 134, with a message on standard error.
    pub fn exec(mut self) -> Error {
        let (name, _) = (self.program.name(), io::stdout().flush());
        if !self.has_own_process() {
            (0..3).for_each(|number| _ = self.fds.entry(number).or_insert_with(Stdio::inherit));
            return self
                .status()
                .map_or_else(|error| error, |status| process::finish(&name, &status));
        }
        let (program, loaded) = (self.program.clone(), self.load(&Stdio::inherit()));
        // The guest has copies of the descriptors, and must be able to close the files.
        drop(self);
        let finish = move |outcome, _| process::finish(&name, &ExitStatus::new(outcome));
        loaded.map_or_else(
            |error| error,
            |loaded| program.cannot_start(internal::take_over(loaded, true, Box::new(finish))),
        )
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
        let defaults = Defaults { input: &Stdio::null(), output: &Stdio::piped() };
        let Made { store, guest, .. } = self.make(&defaults, Reader::Memory, state)?;
        let mut instance = Instance::new(self.program.clone(), store, guest);
        instance.start("_initialize").map(|()| instance)
    }

    fn run_here(&self, reader: Reader) -> Result<Output, Error> {
        let defaults = Defaults { input: &Stdio::null(), output: &Stdio::piped() };
        let Made { store, guest, .. } = self.make(&defaults, reader, ())?;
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

    fn start(&self, output: &Stdio) -> Result<Child, Error> {
        let defaults = Defaults { input: &Stdio::null(), output };
        if self.has_own_process() {
            return self.spawn_process(&defaults);
        }
        let Made { store, guest, pipes } = self.make(&defaults, Reader::Child, ())?;
        let layers = store.data().kernel.layer_states();
        let guest = kernel::spawn(store, guest, Data::kernel)
            .map_err(|it| self.program.cannot_start(it))?;
        Ok(Child::new(Running::Here(guest), layers, pipes))
    }

    fn has_own_process(&self) -> bool {
        self.uses_linux() && self.linux == Some(Isolation::Process)
    }
}
