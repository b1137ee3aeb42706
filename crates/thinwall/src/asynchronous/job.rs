//! Blocking work on a guest, as a future that kills the guest if it is dropped.

use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};
use std::{mem, thread};

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::workers::Worker;
use crate::waiter::{RunCaller, Waiter};
use crate::{Error, KillHandle, Runtime, host};

/// A thread, and one of the runtime's permits to use it.
pub(super) struct WorkerPermit {
    worker: Worker,
    permit: OwnedSemaphorePermit,
}

/// The future of some work that runs on another thread. Dropping it kills the work's guest.
pub(crate) struct Job<R> {
    result: oneshot::Receiver<thread::Result<R>>,
    kill_on_drop: Arc<KillOnDrop>,
}

/// What a [`Job`] shares with its work, so that dropping the job can reach the guest.
#[derive(Default)]
struct KillOnDrop(Mutex<KillState>);

/// The state of a [`KillOnDrop`].
#[derive(Default)]
enum KillState {
    /// There is no guest yet, or the job has finished.
    #[default]
    Nothing,
    Guest(KillHandle),
    /// The future has gone, maybe before there was a guest.
    Dropped,
}

impl WorkerPermit {
    pub(super) async fn wait(runtime: &Runtime) -> Result<Self, Error> {
        let permit = Arc::clone(&runtime.permits).acquire_owned().await;
        let permit = permit.expect("the semaphore is never closed");
        Ok(Self { worker: Worker::get().map_err(Error::thread)?, permit })
    }

    /// Runs `work` on the thread. The permit lasts until `work` returns, even if the job is dropped
    /// before.
    pub(super) fn start<R: Send + 'static>(
        self,
        work: impl FnOnce(RunCaller<'_>) -> R + Send + 'static,
    ) -> Job<R> {
        let Self { worker, permit } = self;
        let (job, work) = Job::new(move |caller| {
            let _permit = permit;
            work(caller)
        });
        worker.run(work);
        job
    }
}

impl<R: Send + 'static> Job<R> {
    /// Returns a job, and the closure that another thread has to run to complete it.
    pub(crate) fn new(
        work: impl FnOnce(RunCaller<'_>) -> R + Send + 'static,
    ) -> (Self, impl FnOnce() + Send + 'static) {
        let (report, result) = oneshot::channel();
        let kill_on_drop = Arc::<KillOnDrop>::default();
        let job = Self { result, kill_on_drop: Arc::clone(&kill_on_drop) };
        let executor = Handle::try_current().ok();
        let is_nested = host::is_in_host_fn();
        let run = move || {
            let _running = host::InHostFn::set(is_nested);
            let _entered = executor.as_ref().map(Handle::enter);
            let work = || work(RunCaller::Async(&*kill_on_drop));
            let _ = report.send(panic::catch_unwind(AssertUnwindSafe(work)));
        };
        (job, run)
    }

    /// Has the job kill `guest`, which exists already, if the job is dropped.
    pub(super) fn attach(self, guest: KillHandle) -> Self {
        self.kill_on_drop.attach(guest);
        self
    }
}

impl KillOnDrop {
    fn state(&self) -> MutexGuard<'_, KillState> {
        thinwall_os::lock(&self.0)
    }
}

impl Waiter for KillOnDrop {
    fn has_gone(&self) -> bool {
        matches!(*self.state(), KillState::Dropped)
    }

    fn attach(&self, guest: KillHandle) {
        match &mut *self.state() {
            KillState::Dropped => guest.kill(),
            state => *state = KillState::Guest(guest),
        }
    }
}

impl<R> Future for Job<R> {
    type Output = R;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<R> {
        let result = ready!(Pin::new(&mut self.result).poll(context));
        // An instance outlives its call, so dropping a finished job must not kill it.
        *self.kill_on_drop.state() = KillState::Nothing;
        let result = result.expect("a worker reports even a panic");
        Poll::Ready(result.unwrap_or_else(|panic| panic::resume_unwind(panic)))
    }
}

impl<R> Drop for Job<R> {
    fn drop(&mut self) {
        if let KillState::Guest(guest) =
            mem::replace(&mut *self.kill_on_drop.state(), KillState::Dropped)
        {
            guest.kill();
        }
    }
}
