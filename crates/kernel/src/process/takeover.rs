//! The state of a guest that owns its process, and how that process ends.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use crate::backend::Outcome;
use crate::exit::{Exit, StopReason};
use crate::limits::Usage;
use crate::process::Process;
use crate::stop::{REPEAT, Subreaper};
use crate::sys::own_processes::OwnProcesses;
use crate::sys::process as real;
use crate::sys::process::OwnProcess;

/// The embedder's function that ends the real process. It is given how the guest ended, what the
/// guest used, and whether this is a child that the guest forked.
pub type Finish = Box<dyn Fn(Outcome, Usage, bool) + Send + Sync>;

/// The extra state of a guest that owns its process.
pub(crate) struct Takeover {
    pub(crate) own: OwnProcess,
    pub(crate) finish: Finish,
    pub(crate) started: Instant,
    /// Whether the guest has neither layers nor mounts.
    pub(crate) is_unrestricted: bool,
    /// Set if the guest is confined, and so reaches no other processes.
    pub(crate) tree: Option<OwnProcesses>,
    /// Set if this process enforces a limit on time itself. For a subprocess, the host does that.
    pub(crate) subreaper: Option<Subreaper>,
}

impl Process {
    /// Whether the guest has taken over the real process.
    #[inline]
    pub(crate) fn owns_process(&self) -> bool {
        self.takeover.get().is_some()
    }

    /// Whether the guest could have a native program do whatever Linux allows its user, so that
    /// refusing it a privileged call would protect nothing. Any layer may be there to prevent that.
    pub(crate) fn is_unrestricted(&self) -> bool {
        self.takeover.get().is_some_and(|takeover| takeover.is_unrestricted)
    }

    /// The means to act on the real process, if the guest owns it.
    pub(crate) fn own(&self) -> Option<OwnProcess> {
        self.takeover.get().map(|takeover| takeover.own)
    }

    /// The processes that a confined guest can reach, if it owns its process.
    pub(crate) fn own_processes(&self) -> Option<&OwnProcesses> {
        self.takeover.get()?.tree.as_ref()
    }

    /// The subreaper, if this process enforces the guest's timeout from inside. A forked child does
    /// not.
    pub(crate) fn subreaper(&self) -> Option<&Subreaper> {
        self.takeover.get()?.subreaper.as_ref().filter(|_| !self.is_fork.load(Ordering::Relaxed))
    }

    /// Whether the timeout of that subreaper has passed. A forked child knows this too.
    pub(crate) fn is_past_deadline(&self) -> bool {
        self.takeover
            .get()
            .and_then(|it| it.subreaper.as_ref())
            .is_some_and(Subreaper::is_past_deadline)
    }

    /// Ends a forked child that has just exited, if it need not be unwound first. Unwinding touches
    /// as many new pages as all the rest of a short life.
    pub(crate) fn finish_early(&self) {
        if self.is_fork.load(Ordering::Relaxed)
            // No layer has to see the call end, and no objects have to be removed.
            && self.is_unrestricted()
            && self.robust_lists.is_empty()
            && let Err(StopReason::Exit(Exit::Code(code))) = self.stop.check()
        {
            real::exit(code);
        }
    }

    /// Calls `f`, which cannot be interrupted. If the guest is stopped meanwhile, the process ends.
    pub(crate) fn finishing_if_stopped<R>(&self, f: impl FnOnce() -> R) -> R {
        // Only a watchdog or another thread would stop it.
        if self.subreaper().is_none() && self.threads.is_alone() {
            return f();
        }
        let (running, has_returned) = mpsc::channel::<()>();
        let watch = move || {
            while has_returned.recv_timeout(REPEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
                if let Err(StopReason::Exit(exit)) = self.stop.check() {
                    self.finish(Ok(exit));
                }
            }
        };
        thread::scope(|scope| {
            let _running = running;
            // Without that thread, the subreaper's timer still ends the process.
            let _ = thread::Builder::new().spawn_scoped(scope, watch);
            f()
        })
    }

    /// Ends the real process with the guest's outcome. Before that, the guest's stderr becomes the
    /// real one, and a subreaper kills its descendants.
    pub(crate) fn finish(&self, outcome: Outcome) -> ! {
        if let (Some(own), Ok(stream)) = (self.own(), self.fds.pin(2)) {
            let _ = own.dup3(2, stream.as_fd(), false);
        }
        if let Some(subreaper) = self.subreaper() {
            subreaper.kill_descendants();
        }
        if let Some(tree) = self.own_processes() {
            self.ipc
                .remove_all(|| tree.survey(None).iter().filter(|(_, is_own)| *is_own).count() == 1);
        }
        if let Some(Takeover { finish, started, .. }) = self.takeover.get() {
            let is_fork = self.is_fork.load(Ordering::Relaxed);
            if let Some(shared_usage) = self.meter.shared_usage().filter(|_| !is_fork) {
                shared_usage.set_wall_time(started.elapsed());
            }
            self.meter.add_wall_time(*started);
            let usage = if is_fork { self.meter.usage() } else { self.meter.usage_with_children() };
            finish(outcome, usage, is_fork);
        }
        real::exit(libc::EXIT_FAILURE)
    }
}
