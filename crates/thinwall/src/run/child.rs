//! A running guest.

use std::fmt;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;

use crate::host::StoreData;
use crate::kernel::{Guest, LayerStates, Signaller};
use crate::program::Program;
use crate::run::capture::{self, Capture};
use crate::status::Output;
use crate::subprocess::GuestProcess;
use crate::{Error, ExitStatus, KillHandle};

/// A guest that [`Command::spawn`](crate::Command::spawn) has started.
///
/// Dropping it kills the guest, which would otherwise live on inside your
/// process with no way to reach it.
#[derive(Debug)]
pub struct Child<S = ()> {
    /// The guest's standard input, if it is [piped](crate::Stdio::piped).
    pub stdin: Option<PipeWriter>,
    /// The guest's standard output, if it is piped.
    pub stdout: Option<PipeReader>,
    /// The guest's standard error, if it is piped.
    pub stderr: Option<PipeReader>,
    /// The guest, until it has been waited for. Exactly one of this and `status` is set.
    guest: Option<Running>,
    status: Option<Waited>,
    /// The state of the host functions. A guest in this process has it until it has been waited for.
    state: Option<S>,
    pub(crate) handles: Handles,
}

/// A guest's status, or the reason for an [`Error::Wait`].
pub(crate) type Waited = Result<ExitStatus, String>;

/// All that a child needs of its guest, except the means to wait for it. An async child has a copy.
#[derive(Clone, Debug)]
pub(crate) struct Handles {
    pub(crate) kill: KillHandle,
    pub(crate) signaller: Signaller,
    pub(crate) layers: LayerStates,
    pub(crate) max_output: usize,
}

/// A guest that has not been waited for, on a thread of this process or in a subprocess.
pub(crate) enum Running {
    InProcess(Guest<StoreData>, Program),
    Subprocess(Box<GuestProcess>),
}

impl Running {
    fn is_finished(&self) -> bool {
        match self {
            Self::InProcess(guest, _) => guest.is_finished(),
            Self::Subprocess(process) => process.subprocess.is_finished(),
        }
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InProcess(guest, _) => guest.fmt(f),
            Self::Subprocess(process) => {
                f.debug_tuple("Process").field(&process.subprocess.id()).finish()
            }
        }
    }
}

impl<S: 'static> Child<S> {
    pub(crate) fn new(
        guest: Running,
        state: Option<S>,
        layers: LayerStates,
        max_output: usize,
        [stdin, stdout, stderr]: [Option<OwnedFd>; 3],
    ) -> Self {
        let (stdin, stdout, stderr) =
            (stdin.map(Into::into), stdout.map(Into::into), stderr.map(Into::into));
        let (kill, signaller) = match &guest {
            Running::InProcess(guest, _) => (guest.kill_handle(), guest.signaller()),
            Running::Subprocess(process) => {
                (process.subprocess.kill_handle(), process.subprocess.signaller())
            }
        };
        let handles = Handles { kill, signaller, layers, max_output };
        Self { stdin, stdout, stderr, guest: Some(guest), status: None, state, handles }
    }

    /// Ends the guest as `SIGKILL` would, with its threads and its children, and does not
    /// wait for it.
    pub fn kill(&self) {
        self.handles.kill.kill();
    }

    /// Sends a Linux guest a signal, such as 15 for `SIGTERM`. It does nothing to a
    /// guest that has ended. Any other guest has no handlers, so the default action is taken.
    ///
    /// # Errors
    ///
    /// If the number is no signal's, or the signal would stop a guest that shares
    /// your process.
    pub fn signal(&self, signal: i32) -> io::Result<()> {
        self.handles.signaller.send(signal)
    }

    /// A handle with which another thread can [signal](Self::signal) the guest while this one
    /// waits.
    pub fn signaller(&self) -> Signaller {
        self.handles.signaller.clone()
    }

    /// The id of the guest's process, if it has [its own](crate::Isolation::Process) and
    /// has not been waited for.
    pub fn id(&self) -> Option<u32> {
        match &self.guest {
            Some(Running::Subprocess(process)) => Some(process.subprocess.id()),
            _ => None,
        }
    }

    /// A handle with which another thread can kill the guest while this one waits.
    pub fn kill_handle(&self) -> KillHandle {
        self.handles.kill.clone()
    }

    /// What the guest's layers have recorded so far.
    pub fn layers(&self) -> &LayerStates {
        &self.handles.layers
    }

    /// Closes [`stdin`](Self::stdin), and waits for the guest to end.
    ///
    /// # Errors
    ///
    /// [`Error::Wait`], only for a guest in a process of its own.
    ///
    /// # Panics
    ///
    /// Passes on the panic of a layer.
    pub fn wait(&mut self) -> Result<ExitStatus, Error> {
        self.join().map_err(|reason| Error::Wait { reason })
    }

    /// As [`wait`](Self::wait), with an error that can be cloned.
    pub(crate) fn join(&mut self) -> Waited {
        self.stdin = None;
        match self.guest.take() {
            Some(Running::InProcess(guest, program)) => {
                let (outcome, store) = guest.join();
                self.status =
                    Some(Ok(ExitStatus::new(program.prepared(), outcome, store.data().usage())));
                self.state = Some(store.into_data().into_state());
            }
            Some(Running::Subprocess(process)) => self.status = Some(process.wait()),
            None => {}
        }
        self.status.clone().expect("a layer panicked in this guest")
    }

    /// Waits for the guest as [`wait`](Self::wait) does, and returns the state that was given to
    /// [`spawn_with`](crate::Command::spawn_with). Piped output that you have not taken is closed.
    pub fn into_state(mut self) -> S {
        (self.stdout, self.stderr) = (None, None);
        // The state is here even if the status is lost.
        let _ = self.join();
        self.state.take().expect("the guest has been waited for")
    }

    /// The guest's status, if it has ended.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>, Error> {
        self.guest.as_ref().is_none_or(Running::is_finished).then(|| self.wait()).transpose()
    }

    /// As [`wait`](Self::wait), and reads the piped output streams meanwhile, up to
    /// [their limit](crate::Command::max_output).
    pub fn wait_with_output(mut self) -> Result<Output, Error> {
        let limit = self.handles.max_output;
        self.wait_capturing(Some(limit))
    }

    /// Waits for the guest, and captures up to `limit` bytes of each piped output stream. Without a
    /// limit, the output is read and dropped.
    pub(crate) fn wait_capturing(&mut self, limit: Option<usize>) -> Result<Output, Error> {
        self.stdin = None;
        let pipes = [self.stdout.take(), self.stderr.take()];
        let mut captures = Capture::pair(limit);
        let has_ended = || self.guest.as_ref().is_none_or(Running::is_finished);
        capture::read_both(pipes, &mut captures, has_ended).map_err(Error::stdio)?;
        Ok(Output::new(self.wait()?, captures, self.handles.layers.clone()))
    }
}

impl<S> Drop for Child<S> {
    fn drop(&mut self) {
        self.handles.kill.kill();
    }
}
