//! The ways to run a command.

use std::io::{self, Write};

use super::making::{Defaults, Made};
use super::{Command, Isolation};
use crate::child::Running;
use crate::host::Data;
use crate::instance::Core;
use crate::kernel::{self, Exit, internal};
use crate::stdio::Reader;
use crate::{Child, Error, ExitStatus, Instance, KillHandle, Output, Stdio, process};

/// Who waits for a run.
#[derive(Clone, Copy)]
pub(crate) enum Caller<'a> {
    Blocking,
    /// A future, which needs a handle as soon as there is a guest.
    #[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "there are no futures"))]
    Async(&'a dyn Fn(KillHandle)),
}

impl Caller<'_> {
    pub(crate) fn hand_over(self, handle: impl FnOnce() -> KillHandle) {
        if let Self::Async(take) = self {
            take(handle());
        }
    }
}

impl Command {
    /// Starts the guest on a new thread or in a new process, and returns while it runs.
    pub fn spawn(&self) -> Result<Child, Error> {
        self.start(&Stdio::null(), Caller::Blocking)
    }

    /// Runs the guest to its end. Any but a Linux guest runs on this thread.
    ///
    /// # Panics
    ///
    /// Passes on the panic of a host function or a layer.
    pub fn status(&self) -> Result<ExitStatus, Error> {
        Ok(self.run(Reader::Nobody, Caller::Blocking)?.status)
    }

    /// As [`status`](Self::status), and captures the output streams that were not set.
    pub fn output(&self) -> Result<Output, Error> {
        self.run(Reader::Memory, Caller::Blocking)
    }

    /// Runs the guest in place of this program, and returns only if it cannot be started.
    ///
    /// The standard streams that were not set are inherited. Under [`Isolation::Process`]
    /// the guest keeps this process's id, and also inherits every other descriptor that
    /// an executed program would. End your other threads first: they are not stopped, and
    /// would be missing in a child that the guest forks.
    ///
    /// The process ends as the guest does, and runs no destructors. After a timeout its
    /// status is 124, and after a trap 134, with a message on standard error. If there is a
    /// timeout, the guest's children are killed when it ends.
    pub fn exec(mut self) -> Error {
        let (name, _) = (self.program.name(), io::stdout().flush());
        if !self.has_own_process() {
            internal::end_on_signals_as_init();
            (0..3).for_each(|number| _ = self.fds.entry(number).or_insert_with(Stdio::inherit));
            return self
                .status()
                .map_or_else(|error| error, |status| process::finish(&name, &status));
        }
        let loaded =
            self.check_caller(Caller::Blocking).and_then(|()| self.load(&Stdio::inherit()));
        let program = self.program.clone();
        // The guest has copies of the descriptors, and must be able to close the files.
        drop(self);
        let finish =
            move |outcome, usage, _| process::finish(&name, &ExitStatus::new(outcome, usage));
        loaded.map_or_else(
            |error| error,
            |loaded| program.cannot_start(internal::take_over(loaded, None, Box::new(finish))),
        )
    }

    /// Makes an instance whose exports you call, and runs its start function and
    /// its `_initialize`. The output streams that were not set are captured.
    ///
    /// If the guest ends meanwhile, those captures go with it. To see what it says then, set
    /// [`stderr`](Self::stderr).
    pub fn instantiate(&self) -> Result<Instance, Error> {
        self.instantiate_with(())
    }

    /// As [`instantiate`](Self::instantiate), with state for the
    /// [host functions](Self::host_fn).
    pub fn instantiate_with<S: Send + 'static>(&self, state: S) -> Result<Instance<S>, Error> {
        self.instantiate_for(state, Caller::Blocking)
    }

    pub(crate) fn instantiate_for<S: Send + 'static>(
        &self,
        state: S,
        caller: Caller<'_>,
    ) -> Result<Instance<S>, Error> {
        if self.uses_linux() {
            return Err(self.unsupported("a Linux guest runs only as a command, from `_start`"));
        }
        let mut core = self.make_core(Reader::Memory, state, caller)?;
        core.start("_initialize", false).map(|()| Instance::new(core))
    }

    /// `reader` is `Memory` or `Nobody`.
    pub(crate) fn run(&self, reader: Reader, caller: Caller<'_>) -> Result<Output, Error> {
        if self.uses_linux() {
            let captures = reader == Reader::Memory;
            let child =
                self.start(&if captures { Stdio::piped() } else { Stdio::null() }, caller)?;
            // Reading the pipes keeps the guest from blocking on a full one.
            return child.wait_capturing(captures.then(|| self.kernel.get_limits().output));
        }
        let mut core = self.make_core(reader, (), caller)?;
        self.program.check_is_command()?;
        let status = match core.start("_start", true) {
            Ok(()) => ExitStatus::new(Ok(Exit::Code(0)), core.data().usage()),
            Err(Error::Ended(status)) => status,
            Err(error) => return Err(error),
        };
        let [stdout, stderr] = [1, 2].map(|number| core.data_mut().kernel.take_captured(number));
        Ok(Output { status, stdout, stderr, layers: core.layers })
    }

    fn make_core<S: Send + 'static>(
        &self,
        reader: Reader,
        state: S,
        caller: Caller<'_>,
    ) -> Result<Core, Error> {
        self.check_caller(caller)?;
        let defaults = Defaults { input: &Stdio::null(), output: &Stdio::piped() };
        let Made { store, guest, .. } = self.make(&defaults, reader, state)?;
        let core = Core::new(self.program.clone(), self.linking.check_may_block(), store, guest);
        caller.hand_over(|| core.supervisor.kill_handle());
        Ok(core)
    }

    fn check_caller(&self, caller: Caller<'_>) -> Result<(), Error> {
        match caller {
            Caller::Blocking => {
                self.linking.check_may_block().map_err(|why| self.unsupported(&why))
            }
            Caller::Async(_) => Ok(()),
        }
    }

    pub(crate) fn start(&self, output: &Stdio, caller: Caller<'_>) -> Result<Child, Error> {
        self.check_caller(caller)?;
        let defaults = Defaults { input: &Stdio::null(), output };
        let child = match self.has_own_process() {
            true => self.spawn_process(&defaults)?,
            false => self.spawn_thread(&defaults)?,
        };
        caller.hand_over(|| child.kill_handle());
        Ok(child)
    }

    fn spawn_thread(&self, defaults: &Defaults<'_>) -> Result<Child, Error> {
        let Made { store, guest, pipes } = self.make(defaults, Reader::Child, ())?;
        let layers = store.data().kernel.layers().clone();
        let guest = kernel::spawn(store, guest, Data::kernel)
            .map_err(|it| self.program.cannot_start(it))?;
        Ok(Child::new(Running::Here(guest), layers, self.kernel.get_limits().output, pipes))
    }

    pub(super) fn has_own_process(&self) -> bool {
        self.uses_linux() && self.linux == Some(Isolation::Process)
    }
}
