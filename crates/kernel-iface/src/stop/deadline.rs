//! Timeouts and timers. One thread keeps time for every guest in the process.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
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
}

static SCHEDULE: Mutex<Schedule> =
    Mutex::new(Schedule { pending: BTreeMap::new(), jobs_made: 0, has_keeper: false });
static EARLIER: Condvar = Condvar::new();

/// How often a guest is signalled until it has gone. Once may not be enough:
/// Linux can refuse to queue the signal, and closing a socket can block again.
pub(crate) const REPEAT: Duration = Duration::from_millis(5);

fn schedule(time: Instant, job: Job) -> io::Result<Key> {
    let mut schedule = lock(&SCHEDULE);
    if !schedule.has_keeper {
        thread::Builder::new().name("thinwall-timer".into()).spawn(keep_time)?;
        schedule.has_keeper = true;
    }
    schedule.jobs_made += 1;
    let key = (time, schedule.jobs_made);
    if schedule.pending.first_key_value().is_none_or(|(first, _)| key < *first) {
        EARLIER.notify_one();
    }
    schedule.pending.insert(key, job);
    Ok(key)
}

/// Goes on interrupting a guest that has been stopped, if a thread can be had for it.
pub(super) fn insist(control: &Arc<Control>) {
    let _ = schedule(Instant::now() + REPEAT, Job::Stop(Arc::clone(control)));
}

/// Something that happens at a set time, unless this is dropped first.
pub(crate) struct Deadline(Key);

impl Deadline {
    /// Stops a guest. Returns `None` for a time that will never come.
    pub(crate) fn after(timeout: Duration, control: &Arc<Control>) -> io::Result<Option<Self>> {
        Instant::now()
            .checked_add(timeout)
            .map(|time| schedule(time, Job::Stop(Arc::clone(control))).map(Self))
            .transpose()
    }

    /// `call` holds up every other deadline, and may have started when this is dropped.
    pub(crate) fn call_at(time: Instant, call: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        schedule(time, Job::Call(Box::new(call))).map(Self)
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        lock(&SCHEDULE).pending.remove(&self.0);
    }
}

fn keep_time() {
    sys::masks::block_host_signals();
    let mut schedule = lock(&SCHEDULE);
    loop {
        let Some(first) = schedule.pending.first_entry() else {
            schedule = EARLIER.wait(schedule).unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        let now = Instant::now();
        if let Some(left) = first.key().0.checked_duration_since(now) {
            schedule =
                EARLIER.wait_timeout(schedule, left).unwrap_or_else(PoisonError::into_inner).0;
            continue;
        }
        match first.remove_entry() {
            ((_, number), Job::Stop(control)) => {
                if control.stop(Ending::Exit(Exit::TimedOut)) {
                    schedule.pending.insert((now + REPEAT, number), Job::Stop(control));
                }
            }
            (_, Job::Call(call)) => {
                drop(schedule);
                call();
                schedule = lock(&SCHEDULE);
            }
        }
    }
}
