//! The threads that a guest starts while its first thread is the embedder's.

use std::sync::{Arc, Mutex};

use thinwall_os::lock;

use crate::backend::{Outcome, Unwind};
use crate::error::Error;
use crate::limits::TimeLimits;
use crate::process::Process;
use crate::run::threads::{end_guest, exit_outcome, process_outcome};
use crate::stop::{CpuClock, Watchdog};

/// The threads of a guest that runs under a [`Supervisor`](super::Supervisor), other than the
/// calling one. They live on between calls. Dropping this ends them, and waits for that.
pub struct OtherThreads {
    process: Arc<Process>,
    /// Keeps the threads to their limit while no call is under way.
    between_calls: Mutex<Option<Watchdog>>,
}

impl OtherThreads {
    /// Takes charge of the threads that this guest will start.
    pub fn new(process: Arc<Process>) -> Self {
        Self { process, between_calls: Mutex::default() }
    }

    /// Notes that a call begins, whose limits on time cover all threads.
    pub fn begin_call(&self) {
        *lock(&self.between_calls) = None;
    }

    /// Notes that a call has returned. Until the next, the threads may compute for as long as a
    /// call could, so that a guest cannot escape its limits on time by starting one.
    pub fn end_call(&self) -> Result<(), Error> {
        let Process { stop, meter, threads, .. } = &*self.process;
        let TimeLimits { timeout, cpu } = meter.limits.time;
        let limits = TimeLimits { timeout: None, cpu: timeout.into_iter().chain(cpu).min() };
        if limits.are_set() && !threads.is_alone() {
            let watchdog = Watchdog::start(limits, CpuClock::Threads, stop, meter)
                .inspect_err(|_| stop.kill_handle().kill())
                .map_err(Error::resource("start the thread that keeps time"))?;
            *lock(&self.between_calls) = Some(watchdog);
        }
        Ok(())
    }

    /// Ends the guest, given what its last call returned, and waits for its threads.
    pub fn end(&self, result: Result<(), Unwind>) -> Outcome {
        let process = &*self.process;
        end_guest(process, exit_outcome(&process.stop, result));
        process.threads.wait_until_alone(&process.stop);
        process.threads.join_all();
        process_outcome(process)
    }
}

impl Drop for OtherThreads {
    fn drop(&mut self) {
        let _ = self.end(Ok(()));
    }
}
