//! Things that happen at a set time. Timeouts, budgets of CPU time and guests' own timers each
//! have one thread for all guests, so that nothing a guest does can hold up a timeout.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use thinwall_os::{PerProcess, lock};

use crate::exit::{Exit, StopReason};
use crate::stop::StopState;
use crate::sys::signals::masks;

/// A time, and a number to make it unique.
type Key = (Instant, u64);

enum Job {
    TimeOut(Arc<StopState>),
    Call(Box<dyn FnOnce() + Send>),
}

/// Which thread keeps the time.
#[derive(Clone, Copy)]
pub(crate) enum TimerThread {
    Timeouts,
    Budgets,
    Timers,
}

#[derive(Default)]
struct TimerQueue {
    schedule: Mutex<Schedule>,
    earlier: Condvar,
}

#[derive(Default)]
struct Schedule {
    pending: BTreeMap<Key, Job>,
    jobs_made: u64,
    has_thread: bool,
    /// When the thread looks next without being woken. Most timeouts are cancelled long
    /// before then, and the next one is later, so setting it takes no syscall.
    next_look: Option<Instant>,
}

impl TimerThread {
    fn queue(self) -> &'static TimerQueue {
        static QUEUES: PerProcess<[TimerQueue; 3]> = PerProcess::new();
        &QUEUES.get()[self as usize]
    }

    /// Starts its thread, which is otherwise left to its first job. Call this on a thread of the
    /// host's: the new one inherits priority and timer slack, which a guest can change.
    pub(crate) fn start(self) -> io::Result<()> {
        self.schedule().map(drop)
    }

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
        let (queue, mut schedule) = (self.queue(), self.schedule()?);
        schedule.jobs_made += 1;
        let key = (time, schedule.jobs_made);
        if schedule.next_look.is_none_or(|look| time < look) {
            schedule.next_look = Some(time);
            queue.earlier.notify_one();
        }
        schedule.pending.insert(key, job);
        Ok(Deadline { clock: self, queue, key })
    }

    /// `call` holds up this clock's other jobs, and may have started when the result is dropped.
    pub(crate) fn call_at(
        self,
        time: Instant,
        call: impl FnOnce() + Send + 'static,
    ) -> io::Result<Deadline> {
        self.add(time, Job::Call(Box::new(call)))
    }
}

/// Something that happens at a set time, unless this is dropped first.
pub(crate) struct Deadline {
    clock: TimerThread,
    queue: &'static TimerQueue,
    key: Key,
}

impl Deadline {
    /// Stops a guest. Returns `None` for a time that will never come.
    pub(super) fn after(timeout: Duration, stop: &Arc<StopState>) -> io::Result<Option<Self>> {
        let time = Instant::now().checked_add(timeout);
        time.map(|time| TimerThread::Timeouts.add(time, Job::TimeOut(Arc::clone(stop)))).transpose()
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        // A forked child leaves its parent's schedule alone, which may be locked for ever.
        if ptr::eq(self.queue, self.clock.queue()) {
            lock(&self.queue.schedule).pending.remove(&self.key);
        }
    }
}

impl TimerQueue {
    fn keep_time(&self) {
        masks::block_host_signals();
        let mut schedule = lock(&self.schedule);
        loop {
            let now = Instant::now();
            let Some(due) = schedule.pending.first_entry().filter(|it| it.key().0 <= now) else {
                let first = schedule.pending.keys().next().map(|&(time, _)| time);
                // The job that it was woken for may have gone already. Its successor is not far.
                let look = schedule.next_look.filter(|look| *look > now).into_iter().chain(first);
                schedule.next_look = look.min();
                let left = schedule.next_look.map_or(Duration::MAX, |look| look - now);
                let woken = self.earlier.wait_timeout(schedule, left);
                schedule = woken.unwrap_or_else(PoisonError::into_inner).0;
                continue;
            };
            match due.remove() {
                Job::TimeOut(stop) => {
                    // Whoever has dropped the deadline knows from then on whether it has passed.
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
