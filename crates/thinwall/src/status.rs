//! How a guest ended.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use thinwall_kernel::stop::{Interruptible, UnlockedStderr, write_until_stopped};
use thinwall_kernel::{LayerStates, run};

use crate::kernel::Exit;
use crate::layers::{Profile, Profiler};
use crate::memory::Prepared;
use crate::{Limit, Trap, Usage};

/// The exit status of a process whose guest has timed out.
const TIMED_OUT: i32 = 124;
/// The exit status of a process whose guest has trapped.
pub(crate) const TRAPPED: i32 = 134;

/// How a guest ended: it exited, was signalled, timed out or trapped.
#[derive(Clone)]
pub struct ExitStatus {
    outcome: Result<Exit, Arc<Trap>>,
    /// Boxed, to keep [`Error`](crate::Error) small.
    pub(crate) usage: Box<Usage>,
    /// Standard output and error, in an [`Error::Ended`](crate::Error::Ended) that has no
    /// other place for them.
    pub(crate) captured: Option<Arc<[Vec<u8>; 2]>>,
}

impl ExitStatus {
    /// The status of a run of `program`, which has had this outcome.
    pub(crate) fn new(program: &Prepared, outcome: wasmtime::Result<Exit>, usage: Usage) -> Self {
        match outcome {
            Ok(exit) => Self::exited(exit, usage),
            Err(error) => Self::trapped(Trap::new(error, Some(program)), usage),
        }
    }

    pub(crate) fn exited(exit: Exit, usage: Usage) -> Self {
        Self { outcome: Ok(exit), usage: usage.into(), captured: None }
    }

    pub(crate) fn trapped(trap: Trap, mut usage: Usage) -> Self {
        if trap.code() == Some(wasmtime::Trap::StackOverflow) {
            usage.add_hit(Limit::Stack);
        }
        Self { outcome: Err(Arc::new(trap)), usage: usage.into(), captured: None }
    }

    /// Its time and its peak memory, and which limits it hit.
    pub fn usage(&self) -> Usage {
        *self.usage
    }

    /// Whether it exited with status 0, and none of its captured output was
    /// [cut off](crate::Command::max_output).
    pub fn success(&self) -> bool {
        self.code() == Some(0) && !self.usage.hit(Limit::Output)
    }

    /// Its status, if it exited.
    pub fn code(&self) -> Option<i32> {
        match self.outcome {
            Ok(Exit::Code(code)) => Some(code),
            _ => None,
        }
    }

    /// The signal that ended it, if one did. [`Child::kill`](crate::Child::kill)
    /// counts as `SIGKILL`, 9.
    pub fn signal(&self) -> Option<i32> {
        match self.outcome {
            Ok(Exit::Signal(signal)) => Some(signal),
            _ => None,
        }
    }

    /// Whether its [timeout](crate::Command::timeout) stopped it, or its
    /// [budget of CPU time](crate::Command::max_cpu).
    pub fn timed_out(&self) -> bool {
        matches!(self.outcome, Ok(Exit::TimedOut))
    }

    /// Whether a person needs to be told more than a shell would show: that the guest has trapped or
    /// timed out, has failed after a refusal or with a full scratch, or was refused a native program.
    #[doc(hidden)]
    pub fn needs_report(&self) -> bool {
        let refusals = self.usage.refusals();
        let was_hindered = !refusals.is_empty() || self.usage.hit(Limit::Scratch);
        self.code().or(self.signal()).is_none()
            || refusals.native_program().is_some()
            || was_hindered && self.code() != Some(0)
    }

    /// Says on standard error how `program` has ended. The guest may have filled that stream, so
    /// this waits no longer than the guest could have.
    #[doc(hidden)]
    pub fn report(&self, program: &str, timeout: Option<Duration>) {
        /// The shortest wait, which gives a reader that is merely behind time to catch up.
        const GRACE: Duration = Duration::from_millis(50);

        let message = format!("thinwall: {program} {self:#}\n");
        let print = || _ = write_until_stopped(&mut UnlockedStderr, message.as_bytes());
        let left = match self.timed_out() {
            true => Some(Duration::ZERO),
            false => timeout.map(|timeout| timeout.saturating_sub(self.usage.wall_time())),
        };
        match left.zip(Interruptible::new().ok()) {
            Some((left, thread)) => thread.run_for(left.max(GRACE), print),
            None => print(),
        }
    }

    /// Ends this process as the guest has ended, so that a shell sees what it would have seen of a
    /// native program.
    ///
    /// Unless this is the first process of the host's own guest, someone else reports an exit.
    /// Any other process dies of a trap's signal, and the first does if `traps_as_signals`.
    pub(crate) fn end_process(
        &self,
        program: &str,
        timeout: Option<Duration>,
        is_first: bool,
        traps_as_signals: bool,
    ) -> ! {
        if self.needs_report() && (is_first || self.code().or(self.signal()).is_none()) {
            self.report(program, timeout);
        }
        let trap = self.trap().filter(|_| traps_as_signals || !is_first);
        if let Some(signal) = self.signal().or(trap.map(Trap::signal)) {
            run::die_of(signal);
        }
        run::exit(self.code().unwrap_or(if self.timed_out() { TIMED_OUT } else { TRAPPED }))
    }

    /// Its trap, if it trapped.
    pub fn trap(&self) -> Option<&Trap> {
        self.outcome.as_ref().err().map(Arc::as_ref)
    }
}

impl fmt::Debug for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExitStatus")
            .field("outcome", &self.outcome)
            .field("usage", &self.usage)
            .finish_non_exhaustive()
    }
}

/// This names the limits that were hit, and what was refused. With `{:#}`, a trap is followed by its backtrace.
impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.outcome {
            Ok(exit) => exit.fmt(f)?,
            Err(trap) => write!(f, "trapped: {trap}")?,
        }
        let limits: Vec<_> = self.usage.limits_hit().map(|limit| limit.to_string()).collect();
        if !limits.is_empty() {
            write!(f, " (at its limit on {})", limits.join(", and on "))?;
        }
        let refusals = self.usage.refusals();
        if !refusals.is_empty() {
            write!(f, " ({refusals})")?;
        }
        let frames = self.trap().filter(|_| f.alternate()).into_iter().flat_map(Trap::backtrace);
        frames.enumerate().try_for_each(|(depth, name)| write!(f, "\n{depth:>4}: {name}"))
    }
}

/// What a guest left behind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// What it wrote to standard output, if that was captured.
    pub stdout: Vec<u8>,
    /// What it wrote to standard error, if that was captured.
    pub stderr: Vec<u8>,
    /// What its layers recorded.
    pub layers: LayerStates,
}

impl Output {
    /// Its status, which then carries what has been captured, for an [`Error`](crate::Error).
    pub(crate) fn into_status(self) -> ExitStatus {
        ExitStatus { captured: Some(Arc::new([self.stdout, self.stderr])), ..self.status }
    }

    /// The run's profile under this name, if it had a [`Profiler`].
    pub fn profile(&self, program: &str) -> Option<Profile> {
        Some(self.layers.get::<Profiler>()?.profile(program, self.status.usage()))
    }
}
