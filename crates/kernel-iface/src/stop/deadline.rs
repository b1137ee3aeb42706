//! Timeouts. One thread keeps time for every guest in the process.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::Control;
use crate::{Exit, lock, sys};

/// A time, and the address of a control to make it unique.
type Key = (Instant, usize);

struct Schedule {
    pending: BTreeMap<Key, Arc<Control>>,
    has_keeper: bool,
}

static SCHEDULE: Mutex<Schedule> =
    Mutex::new(Schedule { pending: BTreeMap::new(), has_keeper: false });
static EARLIER: Condvar = Condvar::new();

/// How often a guest is signalled until it has gone. Once may not be enough:
/// Linux can refuse to queue the signal, and closing a socket can block again.
const REPEAT: Duration = Duration::from_millis(5);

fn schedule(time: Instant, control: &Arc<Control>) -> io::Result<Key> {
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
    Ok(key)
}

/// Goes on interrupting a guest that has been stopped, if a thread can be had for it.
pub(super) fn insist(control: &Arc<Control>) {
    let _ = schedule(Instant::now() + REPEAT, control);
}

/// Stops a guest at a set time, unless it is dropped first.
pub(crate) struct Deadline(Key);

impl Deadline {
    /// Returns `None` for a time that will never come.
    pub(crate) fn after(timeout: Duration, control: &Arc<Control>) -> io::Result<Option<Self>> {
        Instant::now()
            .checked_add(timeout)
            .map(|time| schedule(time, control).map(Self))
            .transpose()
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
        let now = Instant::now();
        if let Some(left) = first.key().0.checked_duration_since(now) {
            schedule =
                EARLIER.wait_timeout(schedule, left).unwrap_or_else(PoisonError::into_inner).0;
            continue;
        }
        let ((_, address), control) = first.remove_entry();
        if control.stop(Exit::TimedOut) {
            schedule.pending.insert((now + REPEAT, address), control);
        }
    }
}
