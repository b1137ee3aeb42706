//! Calls that wait for a worker.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::{io, thread};

use super::lock;

type Work = Box<dyn FnOnce() + Send>;

/// A queue of work, with the threads that run it. Those workers end when this is dropped.
pub(super) struct Queue(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The work that has not started, by its number in the order of arrival.
    waiting: BTreeMap<u64, Work>,
    arrivals: u64,
    /// How many workers are waiting for work.
    idle: usize,
    is_closed: bool,
}

/// A place in the queue. Dropping it takes the work out, unless that has started.
pub(super) struct Ticket<'a>(&'a Queue, u64);

impl Queue {
    pub(super) fn start(workers: usize) -> io::Result<Self> {
        let queue = Self(Arc::default());
        for _ in 0..workers {
            let shared = Arc::clone(&queue.0);
            thread::Builder::new().name("thinwall-function".into()).spawn(move || {
                while let Some(work) = shared.next() {
                    work();
                }
            })?;
        }
        Ok(queue)
    }

    pub(super) fn push(&self, work: Work) -> Ticket<'_> {
        let mut state = lock(&self.0.state);
        state.arrivals += 1;
        let number = state.arrivals;
        let has_idle = state.idle > 0;
        state.waiting.insert(number, work);
        drop(state);
        // Notifying costs a syscall, even if nobody waits.
        if has_idle {
            self.0.changed.notify_one();
        }
        Ticket(self, number)
    }
}

impl Shared {
    /// Waits for work. Returns `None` once the queue is closed and empty.
    fn next(&self) -> Option<Work> {
        let mut state = lock(&self.state);
        state.idle += 1;
        let woken = self.changed.wait_while(state, |it| it.waiting.is_empty() && !it.is_closed);
        let mut state = woken.unwrap_or_else(PoisonError::into_inner);
        state.idle -= 1;
        state.waiting.pop_first().map(|(_, work)| work)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        // The binding has the work dropped after the lock is released.
        let _unlocked_first = lock(&self.0.0.state).waiting.remove(&self.1);
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        lock(&self.0.state).is_closed = true;
        self.0.changed.notify_all();
    }
}
