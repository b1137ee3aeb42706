//! Timeouts. One thread keeps time for every guest in the process.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::Control;
use crate::{Exit, lock, sys};

struct Schedule {
    /// By time, and then by the address of the control, which makes the key unique.
    pending: BTreeMap<(Instant, usize), Arc<Control>>,
    has_keeper: bool,
}

static SCHEDULE: Mutex<Schedule> =
    Mutex::new(Schedule { pending: BTreeMap::new(), has_keeper: false });
static EARLIER: Condvar = Condvar::new();

/// Stops a guest at a set time, unless it is dropped first.
pub(crate) struct Deadline((Instant, usize));

impl Deadline {
    /// Returns `None` for a time that will never come.
    pub(crate) fn after(timeout: Duration, control: &Arc<Control>) -> io::Result<Option<Self>> {
        let Some(time) = Instant::now().checked_add(timeout) else { return Ok(None) };
        let key = (time, Arc::as_ptr(control).addr());
        let mut schedule = lock(&SCHEDULE);
        if !schedule.has_keeper {
            thread::Builder::new().name("thinwall-timer".into()).spawn(keep_time)?;
            schedule.has_keeper = true;
        }
        if schedule.pending.first_key_value().is_none_or(|(first, _)| key < *first) {
            EARLIER.notify_one();
        }
        schedule.pending.insert(key, Arc::clone(control));
        Ok(Some(Self(key)))
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        lock(&SCHEDULE).pending.remove(&self.0);
    }
}

fn keep_time() {
    sys::thread::block_host_signals();
    let mut schedule = lock(&SCHEDULE);
    loop {
        let Some(first) = schedule.pending.first_entry() else {
            schedule = EARLIER.wait(schedule).unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        let left = first.key().0.saturating_duration_since(Instant::now());
        if left.is_zero() {
            first.remove().stop(Exit::TimedOut);
        } else {
            schedule =
                EARLIER.wait_timeout(schedule, left).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
