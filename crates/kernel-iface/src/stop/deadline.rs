//! Timeouts and timers. One thread keeps time for all guests' timeouts, and another for
//! their timers, so that no guest can hold up a timeout.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::Control;
use crate::exit::Ending;
use crate::{Exit, lock, sys};

/// A time, and a number to make it unique.
type Key = (Instant, u64);

enum Job {
    Stop(Arc<Control>),
    Call(Box<dyn FnOnce() + Send>),
}

struct Schedule {
    pending: BTreeMap<Key, Job>,
    jobs_made: u64,
    has_keeper: bool,
    /// When the keeper looks next without being woken. Most timeouts are cancelled long
    /// before then, and the next one is later, so setting it takes no syscall.
    next_look: Option<Instant>,
}

struct Clock {
    name: &'static str,
    schedule: Mutex<Schedule>,
    earlier: Condvar,
}

static TIMEOUTS: Clock = Clock::new("thinwall-timer");
static TIMERS: Clock = Clock::new("thinwall-alarm");

/// How often a guest is signalled until it has gone. Once may not be enough:
/// Linux can refuse to queue the signal, and closing a socket can block again.
pub(crate) const REPEAT: Duration = Duration::from_millis(5);

impl Clock {
    const fn new(name: &'static str) -> Self {
        let schedule =
            Schedule { pending: BTreeMap::new(), jobs_made: 0, has_keeper: false, next_look: None };
        Self { name, schedule: Mutex::new(schedule), earlier: Condvar::new() }
    }

    fn start(&'static self) -> io::Result<MutexGuard<'static, Schedule>> {
        let mut schedule = lock(&self.schedule);
        if !schedule.has_keeper {
            thread::Builder::new().name(self.name.into()).spawn(|| keep_time(self))?;
            schedule.has_keeper = true;
        }
        Ok(schedule)
    }

    fn add(&'static self, time: Instant, job: Job) -> io::Result<Key> {
        let mut schedule = self.start()?;
        schedule.jobs_made += 1;
        let key = (time, schedule.jobs_made);
        if schedule.next_look.is_none_or(|look| time < look) {
            schedule.next_look = Some(time);
            self.earlier.notify_one();
        }
        schedule.pending.insert(key, job);
        Ok(key)
    }
}

/// Call this on a thread of the host's. The keeper inherits its priority and its timer
/// slack, which a guest can change.
pub(crate) fn start_timers() -> io::Result<()> {
    TIMERS.start().map(drop)
}

/// Goes on interrupting a guest that has been stopped, if a thread can be had for it.
pub(super) fn insist(control: &Arc<Control>) {
    let _ = TIMEOUTS.add(Instant::now() + REPEAT, Job::Stop(Arc::clone(control)));
}

/// Something that happens at a set time, unless this is dropped first.
pub(crate) struct Deadline(&'static Clock, Key);

impl Deadline {
    /// Stops a guest. Returns `None` for a time that will never come.
    pub(crate) fn after(timeout: Duration, control: &Arc<Control>) -> io::Result<Option<Self>> {
        Instant::now()
            .checked_add(timeout)
            .map(|time| TIMEOUTS.add(time, Job::Stop(Arc::clone(control))))
            .map(|key| key.map(|key| Self(&TIMEOUTS, key)))
            .transpose()
    }

    /// `call` holds up every other timer, and may have started when this is dropped.
    pub(crate) fn call_at(time: Instant, call: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        TIMERS.add(time, Job::Call(Box::new(call))).map(|key| Self(&TIMERS, key))
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        lock(&self.0.schedule).pending.remove(&self.1);
    }
}

fn keep_time(clock: &Clock) {
    sys::masks::block_host_signals();
    let mut schedule = lock(&clock.schedule);
    loop {
        let now = Instant::now();
        let Some(first) = schedule.pending.first_entry().filter(|first| first.key().0 <= now)
        else {
            let first = schedule.pending.keys().next().map(|&(time, _)| time);
            // The job that it was woken for may have gone already. Its successor is not far.
            let look = schedule.next_look.filter(|look| *look > now).into_iter().chain(first).min();
            schedule.next_look = look;
            let left = look.map_or(Duration::MAX, |look| look - now);
            let woken = clock.earlier.wait_timeout(schedule, left);
            schedule = woken.unwrap_or_else(PoisonError::into_inner).0;
            continue;
        };
        match first.remove_entry() {
            ((_, number), Job::Stop(control)) => {
                if control.stop(Ending::Exit(Exit::TimedOut)) {
                    schedule.pending.insert((now + REPEAT, number), Job::Stop(control));
                }
            }
            (_, Job::Call(call)) => {
                drop(schedule);
                call();
                schedule = lock(&clock.schedule);
            }
        }
    }
}
