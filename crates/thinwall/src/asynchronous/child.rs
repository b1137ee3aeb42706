//! A running guest, with async pipes.

use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, io};

use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::oneshot;

use super::job::{Job, WorkerPermit};
use crate::kernel::LayerStates;
use crate::run::capture::Capture;
use crate::run::child::{Handles, Waited};
use crate::{Command, Error, ExitStatus, KillHandle, Output};

/// A guest that [`Command::spawn_async`] has started: a [`Child`](crate::Child) whose
/// pipes implement tokio's `AsyncRead` and `AsyncWrite`.
///
/// Dropping it kills the guest, and does not block.
pub struct AsyncChild<S = ()> {
    /// The guest's standard input, if it is [piped](crate::Stdio::piped).
    pub stdin: Option<Sender>,
    /// The guest's standard output, if it is piped.
    pub stdout: Option<Receiver>,
    /// The guest's standard error, if it is piped.
    pub stderr: Option<Receiver>,
    id: Option<u32>,
    handles: Handles,
    /// The work of starting the guest and waiting for it, on a worker.
    job: Job<Result<(Waited, S), Error>>,
    /// How the guest has ended, and the state of its host functions.
    ended: Option<(Waited, S)>,
}

impl<S: Send + 'static> AsyncChild<S> {
    pub(super) async fn spawn(command: Command, state: S) -> Result<Self, Error> {
        let (report, started) = oneshot::channel();
        let job = WorkerPermit::wait(command.program.runtime()).await?.start(move |caller| {
            let mut child = command.spawn_for(state, caller)?;
            // The command may have the last copies of the guest's streams, which would keep them
            // open.
            drop(command);
            let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
            let _ = report.send((pipes, child.id(), child.handles.clone()));
            Ok((child.join(), child.into_state()))
        });
        let Ok(((stdin, stdout, stderr), id, handles)) = started.await else {
            return Err(job.await.map(drop).expect_err("a guest that starts is reported"));
        };
        let stdin = stdin.map(|pipe| Sender::from_owned_fd(pipe.into()));
        let [stdout, stderr] =
            [stdout, stderr].map(|pipe| pipe.map(OwnedFd::from).map(Receiver::from_owned_fd));
        Ok(Self {
            stdin: stdin.transpose().map_err(Error::stdio)?,
            stdout: stdout.transpose().map_err(Error::stdio)?,
            stderr: stderr.transpose().map_err(Error::stdio)?,
            id,
            handles,
            job,
            ended: None,
        })
    }

    /// Kills the guest, as [`Child::kill`](crate::Child::kill) does.
    pub fn kill(&self) {
        self.handles.kill.kill();
    }

    /// A handle with which any thread or task can kill the guest.
    pub fn kill_handle(&self) -> KillHandle {
        self.handles.kill.clone()
    }

    /// Sends the guest a signal, as [`Child::signal`](crate::Child::signal) does.
    pub fn signal(&self, signal: i32) -> io::Result<()> {
        self.handles.signaller.send(signal)
    }

    /// The id of the guest's process, if it has [its own](crate::Isolation::Process). Once
    /// the guest has ended, the id can be another process's, even before you have waited.
    pub fn id(&self) -> Option<u32> {
        self.id.filter(|_| self.ended.is_none())
    }

    /// What the guest's layers have recorded so far.
    pub fn layers(&self) -> &LayerStates {
        &self.handles.layers
    }

    /// Closes [`stdin`](Self::stdin), and waits for the guest to end. Dropping this
    /// future leaves the guest running.
    ///
    /// # Panics
    ///
    /// Passes on the panic of a host function or a layer.
    pub async fn wait(&mut self) -> Result<ExitStatus, Error> {
        self.stdin = None;
        poll_fn(|context| self.poll_status(context)).await
    }

    /// Waits for the guest, and returns its state, as [`Child::into_state`](crate::Child::into_state)
    /// does.
    pub async fn into_state(mut self) -> S {
        (self.stdout, self.stderr) = (None, None);
        // The state is here even if the status is lost.
        let _ = self.wait().await;
        self.ended.expect("it has been waited for").1
    }

    /// The guest's status, if it has ended.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>, Error> {
        match self.poll_status(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(status) => status.map(Some),
            Poll::Pending => Ok(None),
        }
    }

    /// As [`wait`](Self::wait), and reads the piped output streams meanwhile, up to
    /// [their limit](Command::max_output).
    pub async fn wait_with_output(mut self) -> Result<Output, Error> {
        self.stdin = None;
        let mut pipes = [self.stdout.take(), self.stderr.take()];
        let mut captures = Capture::pair(Some(self.handles.max_output));
        let status = poll_fn(|context| {
            let status = self.poll_status(context);
            for (slot, capture) in pipes.iter_mut().zip(&mut captures) {
                match slot {
                    Some(pipe) if status.is_ready() => capture.read_rest(pipe)?,
                    Some(pipe) if poll_end(pipe, capture, context)?.is_ready() => *slot = None,
                    _ => {}
                }
            }
            status.map(Ok)
        });
        let status = status.await.map_err(Error::stdio)??;
        Ok(Output::new(status, captures, self.handles.layers))
    }

    fn poll_status(&mut self, context: &mut Context<'_>) -> Poll<Result<ExitStatus, Error>> {
        let ended = match self.ended.take() {
            Some(ended) => ended,
            None => ready!(Pin::new(&mut self.job).poll(context)).expect("the guest has started"),
        };
        Poll::Ready(self.ended.insert(ended).0.clone().map_err(|reason| Error::Wait { reason }))
    }
}

/// Reads what a pipe has into `to`. It is ready when the pipe is to be closed: at its end, or at
/// the limit on output.
fn poll_end(pipe: &Receiver, to: &mut Capture, context: &mut Context<'_>) -> Poll<io::Result<()>> {
    // Yield after 16 reads. Readiness does not count against tokio's budget for the task, and a
    // guest may write fast enough to keep the pipe ready.
    for _ in 0..16 {
        ready!(pipe.poll_read_ready(context))?;
        match pipe.try_io(|| to.read(pipe)) {
            Ok(0) => return Poll::Ready(Ok(())),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                return Poll::Ready(Err(error));
            }
            _ => {}
        }
    }
    context.waker().wake_by_ref();
    Poll::Pending
}

impl<S> fmt::Debug for AsyncChild<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncChild")
            .field("id", &self.id)
            .field("status", &self.ended.as_ref().map(|(status, _)| status))
            .finish_non_exhaustive()
    }
}
