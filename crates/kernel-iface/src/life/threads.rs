//! A guest's threads. Each is an instance of its own, over the one shared memory.

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use thinwall_abi::Errno;

use super::{EntryPoint, Failure, Loaded, Loader};
use crate::exit::StopReason;
use crate::kernel::{Process, ThreadKind};
use crate::stop::{REPEAT, StopState};
use crate::sys::current::ThreadIndex;
use crate::{Exit, Kernel, Limit, lock, sys};

pub(crate) struct Threads {
    limit: u32,
    pub(crate) loader: Mutex<Option<Arc<dyn Loader>>>,
    /// Whether the program has been rewritten to have threads.
    pub(super) are_possible: AtomicBool,
    /// The first, from whichever thread.
    pub(super) failure: Mutex<Option<Failure>>,
    /// Held while an instance is made or dropped, which takes Wasmtime's locks. A
    /// forked child would find those taken for ever.
    pub(crate) fork_lock: Mutex<()>,
    list: Mutex<ThreadList>,
    left: Condvar,
}

pub(crate) struct ThreadList {
    /// Those that have not exited, as the guest counts them.
    running: u32,
    /// Those that still have an instance.
    present: u32,
    last_index: ThreadIndex,
    handles: Vec<JoinHandle<()>>,
}

impl ThreadList {
    /// The other threads do not exist in a forked child.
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

    /// Counts a thread that exits. The last one ends the guest, and gets true.
    pub(crate) fn exit(&self, stop: &StopState, status: i32) -> bool {
        let mut list = self.list();
        list.running = list.running.saturating_sub(1);
        let is_last = list.running == 0;
        if is_last {
            stop.record(StopReason::Exit(Exit::with_status(status)));
        }
        is_last
    }

    /// Waits for every other thread to have gone. Once the guest has ended, they are
    /// interrupted until they have.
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

    pub(super) fn join_all(&self) {
        let handles = mem::take(&mut self.list().handles);
        // A thread has caught any panic of the guest's.
        handles.into_iter().for_each(|handle| _ = handle.join());
    }

    fn admit(&self) -> Option<ThreadIndex> {
        let mut list = self.list();
        if list.running >= self.limit {
            return None;
        }
        list.handles.retain(|handle| !handle.is_finished());
        (list.running, list.present) = (list.running + 1, list.present + 1);
        list.last_index = list.last_index.checked_add(1).unwrap_or(1);
        Some(list.last_index)
    }
}

/// Starts a thread in this slot of the guest's table, and returns its id.
pub(crate) fn spawn(
    process: &Arc<Process>,
    kind: ThreadKind,
    slot: i32,
    arg: i32,
) -> Result<i32, Errno> {
    let threads = &process.threads;
    let is_possible = threads.are_possible.load(Ordering::Relaxed) && kind != ThreadKind::Borrowed;
    let loader = lock(&threads.loader).clone().filter(|_| is_possible).ok_or(Errno::ENOSYS)?;
    let thread_index = process.mappings.admit_thread().then(|| threads.admit()).flatten();
    let Some(thread_index) = thread_index else {
        process.meter.hit(Limit::Threads);
        return Err(Errno::EAGAIN);
    };
    let fork_lock = lock(&threads.fork_lock);
    // Threads that were queued at the gate must not delay the guest's end.
    let loaded =
        process.stop.check().ok().and_then(|()| loader.instantiate(Kernel::of(process)).ok());
    let mut signals = process.signals();
    signals.add_thread(thread_index);
    if process.owns_process() {
        // The new thread inherits the real mask.
        signals.hold_real();
    }

    let (own_id, entry) =
        (Arc::new(AtomicI32::new(0)), EntryPoint::Thread { thread_index, slot, arg });
    let started = loaded.and_then(|mut loaded| {
        loaded.0.prepare(kind);
        let (process, own_id) = (Arc::clone(process), Arc::clone(&own_id));
        let builder = thread::Builder::new().stack_size(loaded.0.stack_size());
        let run = move || {
            own_id.store(sys::thread::id(), Ordering::Release);
            super::exec_loop(&process, loaded, entry);
        };
        builder.name("thinwall-guest".into()).spawn(run).ok()
    });
    let Some(handle) = started else {
        drop((signals, fork_lock));
        threads.list().running -= 1;
        leave(process, thread_index, None);
        return Err(Errno::EAGAIN);
    };
    let id = sys::thread::id_of(&handle).unwrap_or_else(|| own_id.load(Ordering::Acquire));
    signals.name_thread(thread_index, id);
    drop(signals);
    threads.list().handles.push(handle);
    Ok(id)
}

/// The last thing that a thread does, unless it is the one to end the guest.
pub(super) fn leave(process: &Process, thread_index: ThreadIndex, loaded: Option<Loaded>) {
    process.signals().remove_thread(thread_index);
    let fork_lock = lock(&process.threads.fork_lock);
    drop(loaded);
    process.stop.retire_target(thread_index);
    process.threads.list().present -= 1;
    drop(fork_lock);
    process.threads.left.notify_all();
}
