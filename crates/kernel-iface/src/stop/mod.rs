//! Stopping a guest.
//!
//! Whoever stops a guest records why in one word, and signals each of its threads. Every host
//! call tests the word before and after it runs. The signal interrupts a thread that is blocked,
//! and [preempts](crate::sys::preempt) one that computes.

mod deadline;
mod descendants;
mod family;
mod future;
mod output;
mod overseer;
mod process_tree;
mod subreaper;
mod watchdog;

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{fmt, mem};

pub(crate) use deadline::{Deadline, TimerThread};
pub(crate) use descendants::Descendants;
pub(crate) use family::ProcessTree;
pub use future::block_on;
pub use output::{Interruptible, UnlockedStderr, write_until_stopped};
pub(crate) use overseer::Subreaper;
pub use subreaper::fork_guest;
pub use watchdog::TimeLimits;
pub(crate) use watchdog::{CpuClock, Watchdog};

use crate::exit::{Exit, Fatal, StopReason};
use crate::lock;
use crate::sys::current::{self, ThreadIndex};
use crate::sys::thread::StopTarget;
use crate::sys::{self, cpu_clock};

/// The longest that a stopped guest's thread goes without a signal. One may not be enough: it can
/// find the thread between its code and the host's, and closing a socket can block again.
pub(crate) const REPEAT: Duration = Duration::from_millis(5);
const FIRST_REPEAT: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(crate) struct StopState {
    /// Zero, or an [`StopReason`].
    word: AtomicU32,
    /// Whether the guest is to end at once, and not just when its host call returns.
    is_stopping: AtomicBool,
    /// Whether its threads are being signalled until they have gone.
    is_repeating: AtomicBool,
    targets: Mutex<Vec<StopTarget>>,
    /// The nanoseconds of CPU time of threads that have exited. It changes with `targets` locked.
    cpu_of_exited: AtomicU64,
    /// For a guest that runs in other processes.
    tree: Option<ProcessTree>,
}

impl StopState {
    pub(crate) fn of_tree(tree: ProcessTree) -> Self {
        Self { tree: Some(tree), ..Self::default() }
    }

    #[inline]
    pub(crate) fn word(&self) -> &AtomicU32 {
        &self.word
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<(), StopReason> {
        match self.word.load(Ordering::Relaxed) {
            0 => Ok(()),
            word => {
                std::hint::cold_path();
                StopReason::from_word(word).map_or(Ok(()), Err)
            }
        }
    }

    /// Ends the guest when its current host call returns. Only the first ending
    /// counts, and returns true. Async-signal-safe.
    pub(crate) fn record(&self, reason: StopReason) -> bool {
        let first =
            self.word.compare_exchange(0, reason.to_word(), Ordering::SeqCst, Ordering::SeqCst);
        if current::thread_index(self).is_some() {
            current::set_interrupt();
        }
        first.is_ok()
    }

    /// Takes back the ending that `execve` has stopped the other threads with.
    pub(crate) fn resume(&self) {
        self.supersede_exec(0);
        self.is_stopping.store(false, Ordering::SeqCst);
    }

    fn supersede_exec(&self, word: u32) {
        let replaced = StopReason::Fatal(Fatal::Replaced).to_word();
        let _ = self.word.compare_exchange(replaced, word, Ordering::SeqCst, Ordering::SeqCst);
    }

    /// As [`record`](Self::record), but an exit is not lost to an `execve` that is under way.
    fn end(&self, reason: StopReason) {
        if let StopReason::Exit(_) = reason {
            self.supersede_exec(reason.to_word());
        }
        self.record(reason);
    }

    /// Ends the guest from any thread, whatever it is doing.
    pub(crate) fn enforce(self: &Arc<Self>, reason: StopReason) {
        self.end(reason);
        if let Some(tree) = &self.tree {
            tree.kill();
        }
        self.is_stopping.store(true, Ordering::SeqCst);
        if !self.is_repeating.swap(true, Ordering::SeqCst) {
            Arc::clone(self).interrupt_until_gone(FIRST_REPEAT);
        }
    }

    fn interrupt_until_gone(self: Arc<Self>, pause: Duration) {
        let targets = self.targets();
        if targets.is_empty() {
            return self.is_repeating.store(false, Ordering::SeqCst);
        }
        targets.iter().for_each(StopTarget::interrupt);
        drop(targets);
        let again = move || self.interrupt_until_gone((pause + pause / 16).min(REPEAT));
        // The clock lacks its thread only if a kill comes first and none can be had. The one
        // signal then has to do.
        mem::forget(TimerThread::Timeouts.call_at(Instant::now() + pause, again));
    }

    /// Signals the guest's other threads once, after an ending has been recorded.
    pub(crate) fn interrupt_others(&self) {
        let own = sys::thread::id();
        self.is_stopping.store(true, Ordering::SeqCst);
        self.targets().iter().filter(|target| target.thread != own).for_each(StopTarget::interrupt);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }

    /// Has one thread look at its signals.
    pub(crate) fn notify(&self, thread_index: ThreadIndex) {
        if current::thread_index(self) == Some(thread_index) {
            current::set_interrupt();
        } else if let Some(target) =
            self.targets().iter().find(|target| target.thread_index == thread_index)
        {
            target.notify();
        }
    }

    pub(crate) fn targets(&self) -> MutexGuard<'_, Vec<StopTarget>> {
        lock(&self.targets)
    }

    /// Whoever sets a target must call [`check`](Self::check) afterwards, for a
    /// stop that came before.
    pub(crate) fn set_target(&self, target: StopTarget) {
        let mut targets = self.targets();
        targets.retain(|other| other.thread_index != target.thread_index);
        targets.push(target);
    }

    pub(crate) fn remove_target(&self, thread_index: ThreadIndex) {
        self.targets().retain(|target| target.thread_index != thread_index);
    }

    /// The same for a thread that was started for the guest, and that exits.
    pub(crate) fn retire_target(&self, thread_index: ThreadIndex) {
        for target in self.targets().extract_if(.., |target| target.thread_index == thread_index) {
            let nanos = cpu_clock::of_thread(target.thread).as_nanos().try_into();
            self.cpu_of_exited.fetch_add(nanos.unwrap_or(0), Ordering::Relaxed);
        }
    }

    /// The sum of its threads' CPU clocks.
    fn cpu_time(&self) -> Duration {
        let targets = self.targets();
        let running = targets.iter().map(|target| cpu_clock::of_thread(target.thread));
        running.sum::<Duration>() + Duration::from_nanos(self.cpu_of_exited.load(Ordering::Relaxed))
    }

    pub(crate) fn tree(&self) -> Option<&ProcessTree> {
        self.tree.as_ref()
    }
}

/// Kills one guest, from any thread.
#[derive(Clone)]
pub struct KillHandle(pub(crate) Arc<StopState>);

impl KillHandle {
    /// Ends the guest as `SIGKILL` would, unless it has ended already.
    ///
    /// This returns without waiting for it. A guest that was not rewritten to be
    /// interruptible runs on until it calls the host. So does one whose export you call
    /// outside [`supervise`](crate::supervise), and a blocked call of its is not interrupted.
    pub fn kill(&self) {
        self.0.enforce(StopReason::Exit(Exit::Signal(thinwall_abi::consts::SIGKILL)));
    }
}

impl fmt::Debug for KillHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KillHandle").finish_non_exhaustive()
    }
}
