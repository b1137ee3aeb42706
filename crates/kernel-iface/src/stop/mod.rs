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

pub(crate) use deadline::{Clock, Deadline};
pub(crate) use descendants::Descendants;
pub(crate) use family::Family;
pub use future::block_on;
pub use output::{Interruptible, UnlockedStderr, write_until_stopped};
pub(crate) use overseer::Overseer;
pub use subreaper::fork_guest;
pub use watchdog::TimeLimits;
pub(crate) use watchdog::{CpuClock, Watchdog};

use crate::exit::{Ending, Exit, Fatal};
use crate::lock;
use crate::sys::current::{self, Member};
use crate::sys::thread::Target;
use crate::sys::{self, cpu_clock};

/// The longest that a stopped guest's thread goes without a signal. One may not be enough: it can
/// find the thread between its code and the host's, and closing a socket can block again.
pub(crate) const REPEAT: Duration = Duration::from_millis(5);
const FIRST_REPEAT: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(crate) struct Control {
    /// Zero, or an [`Ending`].
    word: AtomicU32,
    /// Whether the guest is to end at once, and not just when its host call returns.
    is_stopping: AtomicBool,
    /// Whether its threads are being signalled until they have gone.
    is_repeating: AtomicBool,
    targets: Mutex<Vec<Target>>,
    /// The nanoseconds of CPU time of threads that have exited. It changes with `targets` locked.
    cpu_of_exited: AtomicU64,
    /// For a guest that runs in other processes.
    family: Option<Family>,
}

impl Control {
    pub(crate) fn of_family(family: Family) -> Self {
        Self { family: Some(family), ..Self::default() }
    }

    #[inline]
    pub(crate) fn word(&self) -> &AtomicU32 {
        &self.word
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<(), Ending> {
        match self.word.load(Ordering::Relaxed) {
            0 => Ok(()),
            word => {
                std::hint::cold_path();
                Ending::from_word(word).map_or(Ok(()), Err)
            }
        }
    }

    /// Ends the guest when its current host call returns. Only the first ending
    /// counts, and returns true. Async-signal-safe.
    pub(crate) fn record(&self, ending: Ending) -> bool {
        let first =
            self.word.compare_exchange(0, ending.to_word(), Ordering::SeqCst, Ordering::SeqCst);
        if current::member(self).is_some() {
            current::attend();
        }
        first.is_ok()
    }

    /// Takes back the ending that `execve` has stopped the other threads with.
    pub(crate) fn resume(&self) {
        self.supersede_exec(0);
        self.is_stopping.store(false, Ordering::SeqCst);
    }

    fn supersede_exec(&self, word: u32) {
        let replaced = Ending::Fatal(Fatal::Replaced).to_word();
        let _ = self.word.compare_exchange(replaced, word, Ordering::SeqCst, Ordering::SeqCst);
    }

    /// As [`record`](Self::record), but an exit is not lost to an `execve` that is under way.
    fn end(&self, ending: Ending) {
        if let Ending::Exit(_) = ending {
            self.supersede_exec(ending.to_word());
        }
        self.record(ending);
    }

    /// Ends the guest from any thread, whatever it is doing.
    pub(crate) fn stop(self: &Arc<Self>, ending: Ending) {
        self.end(ending);
        if let Some(family) = &self.family {
            family.kill();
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
        targets.iter().for_each(Target::interrupt);
        drop(targets);
        let again = move || self.interrupt_until_gone((pause + pause / 16).min(REPEAT));
        // The clock lacks its thread only if a kill comes first and none can be had. The one
        // signal then has to do.
        mem::forget(Clock::Timeouts.call_at(Instant::now() + pause, again));
    }

    /// Signals the guest's other threads once, after an ending has been recorded.
    pub(crate) fn interrupt_others(&self) {
        let own = sys::thread::id();
        self.is_stopping.store(true, Ordering::SeqCst);
        self.targets().iter().filter(|target| target.thread != own).for_each(Target::interrupt);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }

    /// Has one thread look at its signals.
    pub(crate) fn poke(&self, member: Member) {
        if current::member(self) == Some(member) {
            current::attend();
        } else if let Some(target) = self.targets().iter().find(|target| target.member == member) {
            target.poke();
        }
    }

    pub(crate) fn targets(&self) -> MutexGuard<'_, Vec<Target>> {
        lock(&self.targets)
    }

    /// Whoever sets a target must call [`check`](Self::check) afterwards, for a
    /// stop that came before.
    pub(crate) fn set_target(&self, target: Target) {
        let mut targets = self.targets();
        targets.retain(|other| other.member != target.member);
        targets.push(target);
    }

    pub(crate) fn remove_target(&self, member: Member) {
        self.targets().retain(|target| target.member != member);
    }

    /// The same for a thread that was started for the guest, and that exits.
    pub(crate) fn retire_target(&self, member: Member) {
        for target in self.targets().extract_if(.., |target| target.member == member) {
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

    pub(crate) fn family(&self) -> Option<&Family> {
        self.family.as_ref()
    }
}

/// Kills one guest, from any thread.
#[derive(Clone)]
pub struct KillHandle(pub(crate) Arc<Control>);

impl KillHandle {
    /// Ends the guest as `SIGKILL` would, unless it has ended already.
    ///
    /// This returns without waiting for it. A guest that was not rewritten to be
    /// interruptible runs on until it calls the host. So does one whose export you call
    /// outside [`supervise`](crate::supervise), and a blocked call of its is not interrupted.
    pub fn kill(&self) {
        self.0.stop(Ending::Exit(Exit::Signal(thinwall_abi::consts::SIGKILL)));
    }
}

impl fmt::Debug for KillHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KillHandle").finish_non_exhaustive()
    }
}
