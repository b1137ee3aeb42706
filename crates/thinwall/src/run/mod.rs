//! The ways to run a command.

pub(crate) mod capture;
pub(crate) mod child;
pub(crate) mod instance;
mod snapshot;

use std::io::{self, Write};

use thinwall_kernel::fd::{Admission, FdNeeds};
use wasmtime::Val;

use self::child::{Child, Running};
use self::instance::{INITIALIZE, Instance, InstanceCore};
use crate::command::Command;
use crate::error::Error;
use crate::guest::{self, NewGuest, Streams};
use crate::host::StoreData;
use crate::kernel::{self, Exit, KillHandle};
use crate::status::{ExitStatus, Output};
use crate::stdio::{Reader, Stdio};
use crate::subprocess::GuestProcess;
use crate::waiter::RunCaller;

/// If the process is short of descriptors, each of these first waits for other guests to end.
/// That does not count towards the timeout. If waiting cannot help, the error is
/// [`Error::Descriptors`].
impl Command {
    /// Starts the guest on a new thread or in a new process, and returns while it runs.
    pub fn spawn(&self) -> Result<Child, Error> {
        self.spawn_with(())
    }

    /// As [`spawn`](Self::spawn), with state for the [host functions](Self::host_fn).
    /// [`Child::into_state`] gives it back.
    pub fn spawn_with<S: Send + 'static>(&self, state: S) -> Result<Child<S>, Error> {
        self.spawn_for(state, RunCaller::Blocking)
    }

    /// Runs the guest to its end. Any but a Linux guest runs on this thread, unless it has a
    /// process of its own. Any threads that it starts have ended when this returns.
    ///
    /// # Panics
    ///
    /// Passes on the panic of a host function or a layer.
    pub fn status(&self) -> Result<ExitStatus, Error> {
        Ok(self.status_with(())?.0)
    }

    /// As [`status`](Self::status), with state as for [`output_with`](Self::output_with).
    pub fn status_with<S: Send + 'static>(&self, state: S) -> Result<(ExitStatus, S), Error> {
        let (output, state) = self.run(Reader::Nobody, state, RunCaller::Blocking)?;
        Ok((output.status, state))
    }

    /// As [`status`](Self::status), and captures the output streams that were not set.
    pub fn output(&self) -> Result<Output, Error> {
        Ok(self.output_with(())?.0)
    }

    /// As [`output`](Self::output), with state for the [host functions](Self::host_fn). You get the
    /// state back however the guest has ended, also after a trap or a timeout.
    ///
    /// ```
    /// use thinwall::{Host, Runtime};
    ///
    /// let program = Runtime::new()?.load_bytes(r#"(module
    ///     (import "env" "progress" (func $progress (param i32)))
    ///     (func (export "_start") (call $progress (i32.const 40)) unreachable))"#)?;
    ///
    /// let progress = |host: &mut Host<'_, u32>, percent: u32| Ok(*host.state() = percent);
    /// let (output, percent) = program.command().host_fn("env", "progress", progress).output_with(0_u32)?;
    /// assert!(output.status.trap().is_some());
    /// assert_eq!(percent, 40);
    /// # Ok::<(), thinwall::Error>(())
    /// ```
    pub fn output_with<S: Send + 'static>(&self, state: S) -> Result<(Output, S), Error> {
        self.run(Reader::Memory, state, RunCaller::Blocking)
    }

    /// For `thinwall run --invoke`: runs a reactor's `_initialize` and its export `name` as one run.
    /// Also returns the results, of which there are none unless the export has returned. `started`
    /// gets a handle before any of the guest's code runs.
    #[doc(hidden)]
    pub fn invoke_export(
        &self,
        name: &str,
        args: &[Val],
        started: impl Fn(KillHandle),
    ) -> Result<(Output, Vec<Val>), Error> {
        let caller = RunCaller::Killable(&started);
        let admission = self.admit_reactor(Reader::Nobody, caller)?;
        let mut core = self.make_core(&admission, Reader::Nobody, (), caller)?;
        let mut results = Vec::new();
        let outcome = core.invoke(name, args, &mut results);
        Ok((finish::<()>(core, outcome)?.0, results))
    }

    /// Runs the guest in place of this program, and returns only if it cannot be started.
    ///
    /// The standard streams that were not set are inherited. Under
    /// [`Isolation::Process`](crate::Isolation::Process) the guest keeps this process's id, and
    /// also inherits every other descriptor that an executed program would. End your other threads
    /// first: they are not stopped, and would be missing in a child that the guest forks.
    ///
    /// The process ends as the guest does, and runs no destructors. After a timeout its
    /// status is 124, and after a trap 134 unless [`traps_as_signals`](Self::traps_as_signals) is
    /// set, with a message on standard error. If there is a
    /// timeout, the guest's children are killed when it ends.
    pub fn exec(mut self) -> Error {
        let _ = io::stdout().flush();
        let name = self.program.name();
        let timeout = self.settings.limits.time.timeout;
        let as_signals = self.traps_as_signals;
        // Any other guest has this process to itself without taking it over.
        self.linux = self.linux.filter(|_| self.uses_linux());
        if !self.has_own_process() {
            thinwall_kernel::run::end_on_signals_as_init();
            (0..3).for_each(|number| _ = self.fds.entry(number).or_insert_with(Stdio::inherit));
            let needs = FdNeeds { owns_process: true, ..FdNeeds::default() };
            let output = guest::admit(&self, needs, RunCaller::Blocking).and_then(|admission| {
                self.run_in(admission, Reader::Nobody, (), RunCaller::Blocking)
            });
            return output.map_or_else(
                |error| error,
                |(it, ())| it.status.end_process(&name, timeout, true, as_signals),
            );
        }
        let program = self.program.clone();
        let ending = program.clone();
        let finish = move |outcome, usage, is_fork: bool| {
            ExitStatus::new(ending.prepared(), outcome, usage)
                .end_process(&name, timeout, !is_fork, as_signals)
        };
        match guest::instantiate_for_takeover(self, Stdio::inherit()) {
            Ok(instance) => program.cannot_start(instance.take_over(None, finish)),
            Err(error) => error,
        }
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
        self.instantiate_for(state, RunCaller::Blocking)
    }

    pub(crate) fn instantiate_for<S: Send + 'static>(
        &self,
        state: S,
        caller: RunCaller<'_>,
    ) -> Result<Instance<S>, Error> {
        let admission = self.admit_reactor(Reader::Memory, caller)?;
        let mut core = self.make_core(&admission, Reader::Memory, state, caller)?;
        core.admission = admission.for_calls();
        core.allow_snapshots(self);
        match core.start(INITIALIZE, false) {
            Ok(()) => Ok(Instance::new(core)),
            Err(Error::Ended(status)) => Err(Error::ended(take_output::<S>(core, status).0)),
            Err(error) => Err(error),
        }
    }

    /// Waits for the admission of a guest whose exports are to be called.
    fn admit_reactor(&self, reader: Reader, caller: RunCaller<'_>) -> Result<Admission, Error> {
        if self.uses_linux() {
            return Err(self.unsupported("a Linux guest runs only as a command, from `_start`"));
        }
        self.check_runs_here("an `Instance`")?;
        guest::admit(self, guest::needs_of_run(self, reader), caller)
    }

    pub(crate) fn spawn_for<S: Send + 'static>(
        &self,
        state: S,
        caller: RunCaller<'_>,
    ) -> Result<Child<S>, Error> {
        let admission = guest::admit(self, guest::needs_of_child(self, Reader::Child), caller)?;
        self.start(admission, Stdio::null(), state, caller)
    }

    /// Waits for admission, and runs the guest to its end. `reader` is `Memory` or `Nobody`.
    pub(crate) fn run<S: Send + 'static>(
        &self,
        reader: Reader,
        state: S,
        caller: RunCaller<'_>,
    ) -> Result<(Output, S), Error> {
        let admission = guest::admit(self, guest::needs_of_run(self, reader), caller)?;
        self.run_in(admission, reader, state, caller)
    }

    /// Runs a guest that has been admitted to its end.
    fn run_in<S: Send + 'static>(
        &self,
        admission: Admission,
        reader: Reader,
        state: S,
        caller: RunCaller<'_>,
    ) -> Result<(Output, S), Error> {
        if !self.uses_linux() && !self.has_own_process() {
            return self.run_on_this_thread(&admission, reader, state, caller);
        }
        let captures = reader == Reader::Memory;
        let output = if captures { Stdio::piped() } else { Stdio::null() };
        let mut child = self.start(admission, output, state, caller)?;
        // Reading the pipes keeps the guest from blocking on a full one.
        let output = child.wait_capturing(captures.then_some(self.settings.limits.output))?;
        Ok((output, child.into_state()))
    }

    /// Runs any but a Linux guest, on this thread.
    pub(crate) fn run_on_this_thread<S: Send + 'static>(
        &self,
        admission: &Admission,
        reader: Reader,
        state: S,
        caller: RunCaller<'_>,
    ) -> Result<(Output, S), Error> {
        let mut core = self.make_core(admission, reader, state, caller)?;
        self.program.check_is_command()?;
        let outcome = core.start("_start", true);
        finish(core, outcome)
    }

    /// Instantiates a guest that is to run on the calling thread, and gives `caller` its kill
    /// handle.
    fn make_core<S: Send + 'static>(
        &self,
        admission: &Admission,
        reader: Reader,
        state: S,
        caller: RunCaller<'_>,
    ) -> Result<InstanceCore, Error> {
        let streams = Streams { input: Stdio::null(), output: Stdio::piped(), reader };
        let NewGuest { store, instance, .. } =
            guest::instantiate(self, admission, &streams, state)?;
        let core = InstanceCore::new(
            self.program.clone(),
            self.linking.check_may_block(),
            store,
            instance,
        );
        caller.hand_over(|| core.supervisor.kill_handle());
        Ok(core)
    }

    /// Starts a child. `output` is for the output streams that were not set.
    fn start<S: Send + 'static>(
        &self,
        admission: Admission,
        output: Stdio,
        state: S,
        caller: RunCaller<'_>,
    ) -> Result<Child<S>, Error> {
        let streams = Streams { input: Stdio::null(), output, reader: Reader::Child };
        let (running, state, layers, pipes) = if self.has_own_process() {
            let (process, layers, pipes) = GuestProcess::spawn(self, admission, &streams)?;
            (Running::Subprocess(Box::new(process)), Some(state), layers, pipes)
        } else {
            let NewGuest { store, instance, pipes } =
                guest::instantiate(self, &admission, &streams, state)?;
            store.data().kernel.process().keep_admission(admission);
            let layers = store.data().kernel.layers().clone();
            let guest = kernel::spawn(store, instance, StoreData::kernel)
                .map_err(|source| self.program.cannot_start(source))?;
            (Running::InProcess(guest, self.program.clone()), None, layers, pipes)
        };
        let child = Child::new(running, state, layers, self.settings.limits.output, pipes);
        caller.hand_over(|| child.kill_handle());
        Ok(child)
    }
}

/// The output and the state of a guest whose whole run has had this outcome.
fn finish<S: 'static>(
    core: InstanceCore,
    outcome: Result<(), Error>,
) -> Result<(Output, S), Error> {
    let status = match outcome {
        Ok(()) => ExitStatus::exited(Exit::Code(0), core.data().usage()),
        Err(Error::Ended(status)) => status,
        Err(error) => return Err(error),
    };
    Ok(take_output(core, status))
}

fn take_output<S: 'static>(mut core: InstanceCore, status: ExitStatus) -> (Output, S) {
    let [stdout, stderr] =
        [1, 2].map(|number| core.data_mut().kernel.process().take_captured(number));
    (Output { status, stdout, stderr, layers: core.layers }, core.store.into_data().into_state())
}
