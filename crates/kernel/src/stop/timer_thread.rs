//! The timer threads, which run jobs at set times.
//!
//! Timeouts, budgets of CPU time and guests' own timers each have one thread for all guests, so
//! that nothing a guest does can hold up a timeout.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use thinwall_os::{PerProcess, lock};

use crate::exit::{Exit, StopReason};
use crate::stop::StopState;
use crate::sys::signals::{bit, fatal, interrupts, masks};

/// A job's place in a schedule: its time, and a number to make the key unique.
type Key = (Instant, u64);

/// What a timer thread does when the time comes.
enum Job {
    TimeOut(Arc<StopState>),
    Call(Box<dyn FnOnce() + Send>),
}

/// One of the process's three timer threads.
#[derive(Clone, Copy)]
pub(crate) enum TimerThread {
    Timeouts,
    Budgets,
    Timers,
}

/// A timer thread's schedule, and the means to wake that thread for an earlier job.
#[derive(Default)]
struct TimerQueue {
    schedule: Mutex<Schedule>,
    earlier: Condvar,
}

/// The jobs that wait for one timer thread.
#[derive(Default)]
struct Schedule {
    pending: BTreeMap<Key, Job>,
    jobs_made: u64,
    has_thread: bool,
    /// When the thread next wakes by itself. Most timeouts are cancelled long before then, and the
    /// next timeout is later still, so adding it takes no syscall.
    next_look: Option<Instant>,
}

impl TimerThread {
    fn queue(self) -> &'static TimerQueue {
        static QUEUES: PerProcess<[TimerQueue; 3]> = PerProcess::new();
        &QUEUES.get()[self as usize]
    }

    /// Starts the thread, which otherwise starts with its first job. Call this on a thread of the
    /// host's: the new thread inherits priority and timer slack, which a guest can change.
    pub(crate) fn start(self) -> io::Result<()> {
        self.schedule().map(drop)
    }

    /// Locks the schedule, and starts the thread if there is none yet.
    fn schedule(self) -> io::Result<MutexGuard<'static, Schedule>> {
        let queue = self.queue();
        let mut schedule = lock(&queue.schedule);
        if !schedule.has_thread {
            let name = ["thinwall-timer", "thinwall-budget", "thinwall-alarm"][self as usize];
            thread::Builder::new().name(name.into()).spawn(|| queue.keep_time())?;
            schedule.has_thread = true;
        }
        Ok(schedule)
    }

    fn add(self, time: Instant, job: Job) -> io::Result<Deadline> {
        let queue = self.queue();
        let mut schedule = self.schedule()?;
        schedule.jobs_made += 1;
        let key = (time, schedule.jobs_made);
        if schedule.next_look.is_none_or(|look| time < look) {
            schedule.next_look = Some(time);
            queue.earlier.notify_one();
        }
        schedule.pending.insert(key, job);
        Ok(Deadline { timer_thread: self, queue, key })
    }

    /// Has this timer thread run `call` at `time`, unless the result is dropped first.
    ///
    /// `call` holds up the thread's other jobs, and may have started when the result is dropped.
    pub(crate) fn call_at(
        self,
        time: Instant,
        call: impl FnOnce() + Send + 'static,
    ) -> io::Result<Deadline> {
        self.add(time, Job::Call(Box::new(call)))
    }
}

/// A job in a timer thread's schedule. Dropping this cancels the job.
pub(crate) struct Deadline {
    timer_thread: TimerThread,
    queue: &'static TimerQueue,
    key: Key,
}

impl Deadline {
    /// Stops a guest as timed out after `timeout`. Returns `None` for a time that will never come.
    pub(super) fn after(timeout: Duration, stop: &Arc<StopState>) -> io::Result<Option<Self>> {
        let time = Instant::now().checked_add(timeout);
        time.map(|time| TimerThread::Timeouts.add(time, Job::TimeOut(Arc::clone(stop)))).transpose()
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        // A forked child leaves its parent's schedule alone, which may be locked for ever.
        if ptr::eq(self.queue, self.timer_thread.queue()) {
            lock(&self.queue.schedule).pending.remove(&self.key);
        }
    }
}

impl TimerQueue {
    /// The body of a timer thread: sleeps until a job is due, and runs it.
    fn keep_time(&self) {
        masks::block_host_signals();
        // These are never sent to this thread, and would be a guest's if that took the process over.
        masks::change(libc::SIG_BLOCK, interrupts::both());
        // A guest could keep this thread suspended in that signal's handler, but not its own.
        masks::change(libc::SIG_BLOCK, bit(fatal::OVERDUE));
        let mut schedule = lock(&self.schedule);
        loop {
            let now = Instant::now();
            let Some(due) = schedule.pending.first_entry().filter(|it| it.key().0 <= now) else {
                let first = schedule.pending.keys().next().map(|&(time, _)| time);
                // Keep the planned time even if its job has been cancelled: the next job is not far
                // off.
                let look = schedule.next_look.filter(|look| *look > now).into_iter().chain(first);
                schedule.next_look = look.min();
                let left = schedule.next_look.map_or(Duration::MAX, |look| look - now);
                let woken = self.earlier.wait_timeout(schedule, left);
                schedule = woken.unwrap_or_else(PoisonError::into_inner).0;
                continue;
            };
            match due.remove() {
                Job::TimeOut(stop) => {
                    // Record the reason before unlocking. Whoever drops the `Deadline` then knows
                    // for certain whether it has passed.
                    stop.end(StopReason::Exit(Exit::TimedOut));
                    drop(schedule);
                    stop.enforce(StopReason::Exit(Exit::TimedOut));
                }
                Job::Call(call) => {
                    drop(schedule);
                    call();
                }
            }
            schedule = lock(&self.schedule);
        }
    }
}
