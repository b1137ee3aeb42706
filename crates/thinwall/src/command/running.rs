//! The ways to run a command.

use std::io::{self, Write};

use thinwall_kernel::fd::{Admission, FdNeeds};
use thinwall_kernel::run;

use super::making::{Defaults, Made};
use super::{Command, Isolation};
use crate::child::Running;
use crate::host::StoreData;
use crate::instance::Core;
use crate::kernel::{self, Exit};
use crate::stdio::Reader;
use crate::{Child, Error, ExitStatus, Instance, KillHandle, Output, Stdio, process};

/// Who waits for a run.
#[derive(Clone, Copy)]
pub(crate) enum Caller<'a> {
    Blocking,
    /// It blocks too, and wants a handle as soon as there is a guest.
    Killable(&'a dyn Fn(KillHandle)),
    #[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "there are no futures"))]
    Async(&'a dyn Waiter),
}

/// A future, as the thread that does its work sees it.
pub(crate) trait Waiter {
    /// To be called as soon as there is a guest, which is killed if the future is dropped.
    fn attach(&self, guest: KillHandle);

    /// Whether it has been dropped.
    fn has_gone(&self) -> bool;
}

impl Caller<'_> {
    pub(crate) fn hand_over(self, handle: impl FnOnce() -> KillHandle) {
        match self {
            Self::Blocking => {}
            Self::Killable(take) => take(handle()),
            Self::Async(waiter) => waiter.attach(handle()),
        }
    }

    pub(super) fn has_gone(self) -> bool {
        matches!(self, Self::Async(waiter) if waiter.has_gone())
    }
}

/// If the process is short of descriptors, each of these first waits for other guests to end.
/// That does not count towards the timeout. If waiting cannot help, the error is
/// [`Error::Descriptors`].
impl Command {
    /// Starts the guest on a new thread or in a new process, and returns while it runs.
    pub fn spawn(&self) -> Result<Child, Error> {
        self.spawn_for(Caller::Blocking)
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
        let timeout = self.settings.limits.time.timeout;
        if !self.has_own_process() {
            run::end_on_signals_as_init();
            (0..3).for_each(|number| _ = self.fds.entry(number).or_insert_with(Stdio::inherit));
            self.linux = self.linux.filter(|_| self.uses_linux());
            let needs = FdNeeds { owns_process: true, ..FdNeeds::default() };
            let output = self
                .admit(needs, Caller::Blocking)
                .and_then(|admission| self.run_in(admission, Reader::Nobody, Caller::Blocking));
            return output
                .map_or_else(|error| error, |it| process::finish(&name, &it.status, timeout));
        }
        let loaded = self.load(&Stdio::inherit());
        let program = self.program.clone();
        // The guest has copies of the descriptors, and must be able to close the files.
        drop(self);
        let finish = move |outcome, usage, _| {
            process::finish(&name, &ExitStatus::new(outcome, usage), timeout)
        };
        loaded.map_or_else(
            |error| error,
            |loaded| program.cannot_start(loaded.take_over(None, finish)),
        )
    }

    /// Makes an instance whose exports you call, and runs its start function and
    /// its `_initialize`. The output streams that were not set are captured.
    ///
    /// If the guest ends meanwhile, the error [has those captures](Error::stderr).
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
        let admission = self.admit(self.needs_of_run(Reader::Memory), caller)?;
        let mut core = self.make_core(&admission, Reader::Memory, state, caller)?;
        core.admission = admission.for_calls();
        match core.start("_initialize", false) {
            Ok(()) => Ok(Instance::new(core)),
            Err(Error::Ended(status)) => Err(Error::ended(take_output(core, status))),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn spawn_for(&self, caller: Caller<'_>) -> Result<Child, Error> {
        let admission = self.admit(self.needs(Reader::Child), caller)?;
        self.start(admission, &Stdio::null(), caller)
    }

    /// `reader` is `Memory` or `Nobody`.
    pub(crate) fn run(&self, reader: Reader, caller: Caller<'_>) -> Result<Output, Error> {
        self.run_in(self.admit(self.needs_of_run(reader), caller)?, reader, caller)
    }

    fn run_in(
        &self,
        admission: Admission,
        reader: Reader,
        caller: Caller<'_>,
    ) -> Result<Output, Error> {
        if !self.uses_linux() {
            return self.run_here(&admission, reader, caller);
        }
        let captures = reader == Reader::Memory;
        let output = if captures { Stdio::piped() } else { Stdio::null() };
        // Reading the pipes keeps the guest from blocking on a full one.
        self.start(admission, &output, caller)?
            .wait_capturing(captures.then(|| self.settings.limits.output))
    }

    /// Runs any but a Linux guest, on this thread.
    pub(crate) fn run_here(
        &self,
        admission: &Admission,
        reader: Reader,
        caller: Caller<'_>,
    ) -> Result<Output, Error> {
        let mut core = self.make_core(admission, reader, (), caller)?;
        self.program.check_is_command()?;
        let status = match core.start("_start", true) {
            Ok(()) => ExitStatus::new(Ok(Exit::Code(0)), core.data().usage()),
            Err(Error::Ended(status)) => status,
            Err(error) => return Err(error),
        };
        Ok(take_output(core, status))
    }

    fn make_core<S: Send + 'static>(
        &self,
        admission: &Admission,
        reader: Reader,
        state: S,
        caller: Caller<'_>,
    ) -> Result<Core, Error> {
        let defaults = Defaults { input: &Stdio::null(), output: &Stdio::piped() };
        let Made { store, guest, .. } = self.make(admission, &defaults, reader, state)?;
        let core = Core::new(self.program.clone(), self.linking.check_may_block(), store, guest);
        caller.hand_over(|| core.supervisor.kill_handle());
        Ok(core)
    }

    pub(super) fn check_caller(&self, caller: Caller<'_>) -> Result<(), Error> {
        match caller {
            Caller::Blocking | Caller::Killable(_) => {
                self.linking.check_may_block().map_err(|why| self.unsupported(&why))
            }
            Caller::Async(_) => Ok(()),
        }
    }

    fn start(
        &self,
        admission: Admission,
        output: &Stdio,
        caller: Caller<'_>,
    ) -> Result<Child, Error> {
        let defaults = Defaults { input: &Stdio::null(), output };
        let child = match self.has_own_process() {
            true => self.spawn_process(admission, &defaults)?,
            false => self.spawn_thread(admission, &defaults)?,
        };
        caller.hand_over(|| child.kill_handle());
        Ok(child)
    }

    fn spawn_thread(&self, admission: Admission, defaults: &Defaults<'_>) -> Result<Child, Error> {
        let Made { store, guest, pipes } = self.make(&admission, defaults, Reader::Child, ())?;
        store.data().kernel.process().keep_admission(admission);
        let layers = store.data().kernel.layers().clone();
        let guest = kernel::spawn(store, guest, StoreData::kernel)
            .map_err(|it| self.program.cannot_start(it))?;
        Ok(Child::new(Running::InProcess(guest), layers, self.settings.limits.output, pipes))
    }

    pub(super) fn has_own_process(&self) -> bool {
        self.uses_linux() && self.linux == Some(Isolation::Process)
    }
}

fn take_output(mut core: Core, status: ExitStatus) -> Output {
    let [stdout, stderr] =
        [1, 2].map(|number| core.data_mut().kernel.process().take_captured(number));
    Output { status, stdout, stderr, layers: core.layers }
}
