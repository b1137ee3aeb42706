//! [`Function`], which is either a pure function or a WASI program.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use thinwall_kernel::limits::TimeLimits;

use super::{Set, files};
use crate::guest::pure::Pure;
use crate::program::Interface;
use crate::waiter::RunCaller;
use crate::{Command, Error, KillHandle};

/// A program that is run anew for each call, made by [`Command::function`]. Clones are cheap,
/// and any number of threads can call it at once.
///
/// # Pure functions
///
/// A module that imports nothing but its memory, and speaks the ABI of
/// [Dandelion](https://github.com/eth-easl/dandelion). Its memory has 128 MiB, or whatever you set
/// as [`max_memory`](Command::max_memory), and cannot grow. The part beyond the module's initial
/// size holds the inputs and its heap.
///
/// # WASI programs
///
/// An input is the file `/in/SET/ITEM`, with the names of [`Set::file_names`]. Each file that the
/// program leaves beneath `/out/SET` is an output, with the key 0. If there are sets named `stdio`,
/// the input `stdin` and the outputs `stdout` and `stderr` are those streams. All else is as the
/// command says.
#[derive(Clone)]
pub struct Function(Arc<Inner>);

struct Inner {
    command: Command,
    outputs: Vec<String>,
    /// The pure function, or `None` for a WASI program.
    pure: Option<Pure>,
}

impl Command {
    /// Makes a [`Function`] of this command, which returns sets with these names.
    ///
    /// The timeout and the limits apply to each call, and [`max_output`](Self::max_output) to
    /// all of its outputs together.
    pub fn function(
        &self,
        outputs: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Function, Error> {
        let outputs: Vec<String> = outputs.into_iter().map(Into::into).collect();
        let pure = match self.program.interface() {
            Interface::Linux => return Err(self.unsupported("a Linux guest cannot be a function")),
            Interface::Wasi(_) => files::check_names(self, outputs.iter()).map(|()| None)?,
            Interface::Nothing => Some(Pure::new(self)?),
        };
        self.check_runs_here("a function")?;
        crate::guest::check(self)?;
        self.program.check_is_command()?;
        Ok(Function(Arc::new(Inner { command: self.clone(), outputs, pure })))
    }
}

impl Function {
    /// Runs the function on this thread, and returns a set for each of its outputs, in order.
    ///
    /// # Errors
    ///
    /// [`Error::Ended`] if it traps, times out or exits with a status other than 0, and
    /// [`Error::Outputs`] if what it returns is not in its memory or is too large. Later calls are
    /// not affected.
    pub fn invoke(&self, inputs: &[Set]) -> Result<Vec<Set>, Error> {
        self.invoke_within(inputs, None, RunCaller::Blocking)
    }

    /// As [`invoke`](Self::invoke), and gives `started` a handle with which another thread can end
    /// the call.
    pub fn invoke_with_kill_handle(
        &self,
        inputs: &[Set],
        started: impl Fn(KillHandle),
    ) -> Result<Vec<Set>, Error> {
        self.invoke_within(inputs, None, RunCaller::Killable(&started))
    }

    /// Runs the function with `limit` or the command's timeout, whichever is shorter.
    pub(super) fn invoke_within(
        &self,
        inputs: &[Set],
        limit: Option<Duration>,
        caller: RunCaller<'_>,
    ) -> Result<Vec<Set>, Error> {
        let Inner { command, outputs, pure } = &*self.0;
        let limits = command.settings.limits.time;
        let timeout = limits.timeout.into_iter().chain(limit).min();
        match pure {
            Some(pure) => {
                pure.invoke(command, (inputs, outputs), TimeLimits { timeout, ..limits }, caller)
            }
            None => files::invoke(command.clone(), (inputs, outputs), timeout, caller),
        }
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { command, outputs, .. } = &*self.0;
        f.debug_struct("Function")
            .field("program", &command.program)
            .field("outputs", outputs)
            .finish()
    }
}
