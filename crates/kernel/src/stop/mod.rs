//! Stopping a guest, whether it computes or is blocked: for a kill, a timeout, a fatal signal, or
//! another thread's exit.
//!
//! # The protocol
//!
//! Each guest has a [`StopState`]. Its [`StopWord`] is zero until the guest has ended, and its
//! *targets* are the threads that run the guest. To stop the guest from any thread,
//! `StopState::enforce`:
//!
//! 1. records a [`StopReason`] in the word. The first reason stands, except that of an `execve`,
//!    which gives way to an enforced [`Exit`], and is otherwise taken back afterwards;
//! 2. sets each target's *interrupt word*, and sends that thread the *stop signal*;
//! 3. has a timer thread repeat step 2 until no target is left, after 50 µs at first and every 5 ms
//!    in the end.
//!
//! A thread that ends its own guest, as by `exit_group`, records the reason, and stops the other
//! threads once it has unwound. If the guest owns its process, the thread signals them once, and
//! ends the process. A thread in `execve` signals the others every 5 ms until all have gone.
//!
//! What gets a thread out depends on where the signal finds it:
//!
//! - **In the guest's code.** The handler, in `sys::signals::preempt`, makes the thread call a
//!   function that traps. A pass adds that function; a module without it runs on.
//! - **Blocked in a syscall.** The syscall fails with `EINTR`. See `sys::signals::interrupts`.
//! - **About to make a syscall.** `sys::arch` tests the interrupt word just before. A signal that
//!   comes between the test and the syscall cancels the syscall.
//! - **Waiting in a layer or a host function.** The wait's syscall fails with `EINTR`, and
//!   [`is_stopping`] says not to retry. [`write_until_stopped`] and [`block_on`] give up then. A
//!   wait that retries regardless, such as `thread::sleep`, is not cut short.
//! - **Anywhere else in the host.** The thread goes on. A syscall's import calls
//!   [`StopWord::check`] before it returns, and unwinds. After any other import, the guest's code
//!   calls the function that traps.
//!
//! No stop is lost to a thread that is just starting: it becomes a target first, and tests the
//! stop word second. The embedder's own thread has no interrupt word, so its syscalls test the
//! stop word itself.
//!
//! A guest's own signals use the interrupt word too, with the *notify signal*. That signal has
//! `SA_RESTART`, so it leaves alone those of the host's own syscalls that Linux can restart.
//!
//! # Who stops a guest
//!
//! | For | Type |
//! |---|---|
//! | The embedder | [`KillHandle`] |
//! | A timeout, or a budget of CPU time | `Watchdog`, on a `TimerThread` |
//!
//! Both also serve a guest in a subprocess, from the host. They send its first process `SIGKILL`,
//! and the monitor, in [`run`](crate::run), kills the rest.
//!
//! A guest that has taken over the host's own process has no monitor. If it has a limit on time, a
//! `Subreaper` kills its descendants, and ends the process should the watchdog fail to.

mod future;
mod output;
mod subreaper;
#[cfg(test)]
mod tests;
mod timer_thread;
mod tree_clock;
mod watchdog;

use std::ops::Deref;
use std::panic::RefUnwindSafe;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{fmt, mem};

pub use future::block_on;
pub use output::{Interruptible, UnlockedStderr, write_until_stopped};
pub(crate) use subreaper::Subreaper;
use thinwall_os::lock;
pub(crate) use timer_thread::{Deadline, TimerThread};
pub(crate) use watchdog::{CpuClock, Watchdog};

use crate::backend::ThreadIndex;
use crate::exit::{Exit, Fatal, StopReason};
pub use crate::sys::StopWord;
use crate::sys::current::{self, InterruptWords};
use crate::sys::signals::masks::Unblocked;
pub use crate::sys::signals::preempt::{is_stopping, with_code};
use crate::sys::signals::{interrupts, masks};
use crate::sys::{self, cpu_clock};

/// The longest pause between two stop signals to a thread. A single signal may not be enough: it
/// can find the thread between the guest's code and the host's, and closing a socket can block
/// again.
pub(crate) const REPEAT: Duration = Duration::from_millis(5);
const FIRST_REPEAT: Duration = Duration::from_micros(50);

/// A running thread of a guest, as another thread sees it.
pub(crate) struct StopTarget {
    pub(crate) thread_index: ThreadIndex,
    pub(crate) thread: libc::pid_t,
    words: InterruptWords,
}

impl StopTarget {
    /// Sets the thread's interrupt word, and sends it the stop signal.
    fn interrupt(&self) {
        self.words.set(1);
        interrupts::stop(self.thread);
    }

    /// Sets the thread's interrupt word, and sends it the notify signal. If the word was set
    /// already, the thread is about to look at its signals anyway, and nothing is sent.
    fn notify(&self) {
        if !self.words.set(1) {
            interrupts::notify(self.thread);
        }
    }
}

/// Whether a guest has ended, and the threads to interrupt when it does.
#[derive(Default)]
pub struct StopState {
    word: StopWord,
    /// Whether the targets are being signalled until they have gone.
    is_repeating: AtomicBool,
    targets: Mutex<Vec<StopTarget>>,
    /// The nanoseconds of CPU time of threads that have exited. Changed only with `targets` locked.
    cpu_of_exited: AtomicU64,
    /// Kills a guest that runs in other processes.
    kill_processes: Option<Box<dyn Fn() + Send + Sync + RefUnwindSafe>>,
}

impl Deref for StopState {
    type Target = StopWord;

    #[inline]
    fn deref(&self) -> &StopWord {
        &self.word
    }
}

impl StopState {
    /// The host's stop state for a guest in a subprocess. `kill` ends that guest's processes.
    pub(crate) fn of_processes(kill: impl Fn() + Send + Sync + RefUnwindSafe + 'static) -> Self {
        Self { kill_processes: Some(Box::new(kill)), ..Self::default() }
    }

    /// A handle with which any thread can kill the guest.
    pub fn kill_handle(self: &Arc<Self>) -> KillHandle {
        KillHandle(Arc::clone(self))
    }

    /// Takes back the stop reason with which `execve` has stopped the guest's threads.
    pub(crate) fn resume(&self) {
        // In this order, a kill or a timeout that comes at any moment stays in force.
        self.set_stopping(false);
        if !self.replace(Some(StopReason::Fatal(Fatal::Replaced)), None) {
            self.set_stopping(true);
        }
    }

    /// Records a reason as [`record`](StopWord::record) does, except that an exit replaces the
    /// reason of an `execve` that is under way.
    fn end(&self, reason: StopReason) {
        if let StopReason::Exit(_) = reason {
            self.replace(Some(StopReason::Fatal(Fatal::Replaced)), Some(reason));
        }
        self.record(reason);
    }

    /// Ends the guest from any thread, whatever it is doing.
    pub(crate) fn enforce(self: &Arc<Self>, reason: StopReason) {
        self.end(reason);
        if let Some(kill) = &self.kill_processes {
            kill();
        }
        self.set_stopping(true);
        if !self.is_repeating.swap(true, Ordering::SeqCst) {
            Arc::clone(self).interrupt_until_gone(FIRST_REPEAT);
        }
    }

    /// Interrupts every target, and does so again after ever longer pauses until none is left.
    fn interrupt_until_gone(self: Arc<Self>, pause: Duration) {
        let targets = self.targets();
        if targets.is_empty() {
            return self.is_repeating.store(false, Ordering::SeqCst);
        }
        targets.iter().for_each(StopTarget::interrupt);
        drop(targets);
        let again = move || self.interrupt_until_gone((pause + pause / 16).min(REPEAT));
        // This fails only if the timer thread has not been started yet, and cannot be. The one
        // signal then has to do.
        mem::forget(TimerThread::Timeouts.call_at(Instant::now() + pause, again));
    }

    /// Signals the guest's other threads once, after a stop reason has been recorded.
    pub(crate) fn interrupt_others(&self) {
        let own = sys::thread::gettid();
        self.set_stopping(true);
        self.targets().iter().filter(|target| target.thread != own).for_each(StopTarget::interrupt);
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

    /// Makes this thread a target. The caller must call [`check`](StopWord::check) afterwards, to
    /// notice a stop that came before.
    pub(crate) fn set_target(&self, thread_index: ThreadIndex, words: InterruptWords) {
        let target = StopTarget { thread_index, thread: sys::thread::gettid(), words };
        let mut targets = self.targets();
        targets.retain(|other| other.thread_index != target.thread_index);
        targets.push(target);
    }

    pub(crate) fn remove_target(&self, thread_index: ThreadIndex) {
        self.targets().retain(|target| target.thread_index != thread_index);
    }

    /// Removes the target of an exiting thread that was started for the guest, and keeps count of
    /// the CPU time that the thread has used.
    pub(crate) fn retire_target(&self, thread_index: ThreadIndex) {
        for target in self.targets().extract_if(.., |target| target.thread_index == thread_index) {
            let nanos = cpu_clock::of_thread(target.thread).as_nanos().try_into();
            self.cpu_of_exited.fetch_add(nanos.unwrap_or(0), Ordering::Relaxed);
        }
    }

    /// The CPU time of the guest's threads, including those that have exited.
    fn cpu_time(&self) -> Duration {
        let targets = self.targets();
        let running = targets.iter().map(|target| cpu_clock::of_thread(target.thread));
        running.sum::<Duration>() + Duration::from_nanos(self.cpu_of_exited.load(Ordering::Relaxed))
    }

    /// Calls `f` with this thread, which is the embedder's, as a target. Afterwards the thread has
    /// its old signal mask, and no stop signal is on its way.
    pub(crate) fn visit<R>(&self, f: impl FnOnce() -> R) -> R {
        struct Leave<'a>(&'a StopState);

        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.remove_target(0);
                // Any syscall lets a signal that is still on its way arrive now, and
                // not in one of the embedder's own.
                if self.0.is_stopping() {
                    masks::pending();
                }
            }
        }

        let _unblocked = Unblocked::new();
        let _leave = Leave(self);
        self.set_target(0, InterruptWords::NONE);
        f()
    }
}

/// Kills one guest, from any thread.
#[derive(Clone)]
pub struct KillHandle(Arc<StopState>);

impl KillHandle {
    /// Ends the guest as `SIGKILL` would, unless it has ended already.
    ///
    /// This returns without waiting for it. A guest that was not rewritten to be
    /// interruptible runs on until it calls the host. So does one whose export you call
    /// outside `supervise`, and that guest's blocked syscalls are not interrupted either.
    pub fn kill(&self) {
        self.0.enforce(StopReason::Exit(Exit::Signal(thinwall_abi::consts::SIGKILL)));
    }
}

impl fmt::Debug for KillHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KillHandle").finish_non_exhaustive()
    }
}
