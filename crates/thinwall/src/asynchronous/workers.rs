//! The threads that async guests run on.
//!
//! tokio's blocking pool would not do: guests that block would fill it, and hold up
//! the embedder's files and name lookups.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, ThreadId};
use std::time::Duration;

use thinwall_os::PerProcess;

/// How long a thread waits for another job before it ends.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

type Work = Box<dyn FnOnce() + Send>;

/// A thread that is waiting for one job.
pub(super) struct Worker(Sender<Work>);

/// Locks the list of idle workers. The last is taken first, so that threads which are not needed
/// can end.
fn idle() -> MutexGuard<'static, Vec<(ThreadId, Worker)>> {
    static IDLE: PerProcess<Mutex<Vec<(ThreadId, Worker)>>> = PerProcess::new();
    thinwall_os::lock(IDLE.get())
}

impl Worker {
    /// Takes an idle worker, or else starts a thread.
    pub(super) fn get() -> io::Result<Self> {
        if let Some((_, worker)) = idle().pop() {
            return Ok(worker);
        }
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().name("thinwall-worker".into()).spawn(|| serve(receiver))?;
        Ok(Self(sender))
    }

    pub(super) fn run(self, work: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(work)).expect("a worker waits for as long as it can be sent work");
    }
}

/// The body of a worker's thread: runs jobs until none has come for [`IDLE_TIMEOUT`].
fn serve(first: Receiver<Work>) {
    let id = thread::current().id();
    let mut next = first.recv();
    while let Ok(work) = next {
        work();
        let (sender, receiver) = mpsc::channel();
        idle().push((id, Worker(sender)));
        next = receiver.recv_timeout(IDLE_TIMEOUT).or_else(|_| {
            // Someone may have just taken this worker, and then its job is on the way.
            idle().retain(|(other, _)| *other != id);
            receiver.recv()
        });
    }
}
