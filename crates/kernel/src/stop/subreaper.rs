//! Enforces a timeout from inside, for a guest that has taken over its host's process.
//!
//! The guest keeps the process's id, so no monitor can be put above it. The process becomes a
//! subreaper itself, and kills its descendants however it ends. A watchdog still stops the guest;
//! the timers here are for when it cannot.

use std::io;
use std::time::{Duration, Instant};

use rustix::process;

use crate::stop::REPEAT;
use crate::sys::children;
use crate::sys::descendants::Descendants;
use crate::sys::signals::fatal;

/// How long after the timeout a process that is still running is ended by a signal.
const GRACE: Duration = Duration::from_secs(2);

/// This process as a subreaper: the descendants to kill, and the timers that back up its watchdog.
pub(crate) struct Subreaper {
    descendants: &'static Descendants,
    /// The ids of Linux's timers. They continue this process at the timeout, in case `SIGSTOP` has
    /// suspended it. Later they end it, in case it is suspended again each time before it notices.
    timers: [i32; 4],
    /// When the first of them fires, or a moment before.
    deadline: Option<Instant>,
}

impl Subreaper {
    pub(crate) fn new(timeout: Duration) -> io::Result<Self> {
        process::set_child_subreaper(Some(process::getpid()))?;
        let descendants = fatal::kill_first(Descendants::from_now_on());
        let deadline = Instant::now().checked_add(timeout);
        let overdue = timeout.saturating_add(GRACE);
        let timers = [
            children::signal_after(libc::SIGCONT, timeout, REPEAT)?,
            children::signal_after(fatal::OVERDUE, overdue, Duration::ZERO)?,
            // A `SIGSTOP` that discards a pending `SIGCONT` also ends that timer's repeats.
            children::signal_after(libc::SIGCONT, overdue.saturating_add(REPEAT), REPEAT)?,
            children::signal_after(libc::SIGKILL, overdue.saturating_add(GRACE), Duration::ZERO)?,
        ];
        Ok(Self { descendants, timers, deadline })
    }

    pub(crate) fn is_past_deadline(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Whether `id` is one of these timers, which the guest must not touch.
    pub(crate) fn has_timer(&self, id: i32) -> bool {
        self.timers.contains(&id)
    }

    pub(crate) fn kill_descendants(&self) {
        self.descendants.kill();
    }
}
