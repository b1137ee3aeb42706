//! A guest's threads. Each is an instance of its own, over the one shared memory.

use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use thinwall_os::lock;

use crate::backend::{Failure, Loader, ThreadIndex};
use crate::exit::{Exit, StopReason};
use crate::stop::{REPEAT, StopState};

/// The highest id that wasi-threads allows. After it, indexes start again.
const LAST_INDEX: ThreadIndex = (1 << 29) - 1;

/// The thread list of one guest, and what it needs to start threads.
pub(crate) struct Threads {
    limit: u32,
    /// Makes the instances for new threads, and compiles programs for `execve`.
    pub(crate) loader: Mutex<Option<Arc<dyn Loader>>>,
    /// Whether the program has been rewritten to have threads.
    pub(crate) are_possible: AtomicBool,
    /// The first failure of any thread.
    pub(crate) failure: Mutex<Option<Failure>>,
    /// Keeps other threads from forking. It is held while an instance is made or dropped, which
    /// takes the engine's locks: a forked child would find those taken for ever.
    pub(crate) fork_lock: Mutex<()>,
    list: Mutex<ThreadList>,
    /// Notified whenever a thread's instance has gone.
    left: Condvar,
}

/// The counts of a guest's threads, and the handles to join them.
pub(crate) struct ThreadList {
    /// How many threads have not exited, as the guest counts them.
    running: u32,
    /// How many threads still have an instance.
    present: u32,
    last_index: ThreadIndex,
    handles: Vec<(ThreadIndex, JoinHandle<()>)>,
}

impl ThreadList {
    /// Forgets the other threads, which do not exist in a forked child.
    pub(crate) fn after_fork(&mut self) {
        (self.running, self.present) = (1, 1);
        mem::forget(mem::take(&mut self.handles));
    }
}

impl Threads {
    pub(crate) fn new(limit: u32) -> Self {
        let list =
            Mutex::new(ThreadList { running: 1, present: 1, last_index: 0, handles: vec![] });
        let (loader, are_possible, failure, fork_lock, left) = Default::default();
        Self { limit, loader, are_possible, failure, fork_lock, list, left }
    }

    pub(crate) fn list(&self) -> MutexGuard<'_, ThreadList> {
        lock(&self.list)
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.list().present == 1
    }

    pub(crate) fn is_full(&self) -> bool {
        self.list().running >= self.limit
    }

    /// Takes back an [`add`](Self::add) for a thread that could not be started. The caller must
    /// also call [`remove`](Self::remove).
    pub(crate) fn cancel(&self) {
        self.list().running -= 1;
    }

    pub(crate) fn keep_handle(&self, index: ThreadIndex, handle: JoinHandle<()>) {
        self.list().handles.push((index, handle));
    }

    /// Counts a thread whose instance has gone.
    pub(crate) fn remove(&self) {
        self.list().present -= 1;
        self.left.notify_all();
    }

    /// Counts a thread that exits, and returns whether it was the last. If so, the guest ends with
    /// `status`.
    pub(crate) fn exit(&self, stop: &StopState, status: i32) -> bool {
        let mut list = self.list();
        list.running = list.running.saturating_sub(1);
        let is_last = list.running == 0;
        if is_last {
            stop.record(StopReason::Exit(Exit::with_status(status)));
        }
        is_last
    }

    /// Waits until every other thread has gone. Once the guest has ended, this also interrupts
    /// them, again and again.
    pub(crate) fn wait_until_alone(&self, stop: &StopState) {
        let mut list = self.list();
        while list.present > 1 {
            list = match stop.check() {
                Ok(()) => self.left.wait(list).unwrap_or_else(PoisonError::into_inner),
                Err(_) => {
                    stop.interrupt_others();
                    self.left.wait_timeout(list, REPEAT).unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
        list.running = 1;
    }

    pub(crate) fn join_all(&self) {
        let handles = mem::take(&mut self.list().handles);
        // Joining cannot lose a panic of the guest's: each thread has caught its own.
        handles.into_iter().for_each(|(_, handle)| _ = handle.join());
    }

    /// Counts a new thread and returns its index, or `None` if the guest is at its limit.
    pub(crate) fn add(&self) -> Option<ThreadIndex> {
        let mut list = self.list();
        if list.running >= self.limit {
            return None;
        }
        list.handles.retain(|(_, handle)| !handle.is_finished());
        (list.running, list.present) = (list.running + 1, list.present + 1);
        loop {
            let index = list.last_index % LAST_INDEX + 1;
            list.last_index = index;
            if list.handles.iter().all(|(taken, _)| *taken != index) {
                return Some(index);
            }
        }
    }
}
