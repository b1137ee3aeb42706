//! A guest's threads. Each is an instance of its own, over the one shared memory.

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use thinwall_abi::Errno;

use super::{Entry, Failure, Loaded, Loader};
use crate::exit::Ending;
use crate::kernel::{Process, Thread};
use crate::stop::{Control, REPEAT};
use crate::sys::current::Member;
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
    pub(crate) gate: Mutex<()>,
    roll: Mutex<Roll>,
    left: Condvar,
}

pub(crate) struct Roll {
    /// Those that have not exited, as the guest counts them.
    running: u32,
    /// Those that still have an instance.
    present: u32,
    members_made: Member,
    handles: Vec<JoinHandle<()>>,
}

impl Roll {
    /// The other threads do not exist in a forked child.
    pub(crate) fn after_fork(&mut self) {
        (self.running, self.present) = (1, 1);
        mem::forget(mem::take(&mut self.handles));
    }
}

impl Threads {
    pub(crate) fn new(limit: u32) -> Self {
        let roll = Mutex::new(Roll { running: 1, present: 1, members_made: 0, handles: vec![] });
        let (loader, are_possible, failure, gate, left) = Default::default();
        Self { limit, loader, are_possible, failure, gate, roll, left }
    }

    pub(crate) fn roll(&self) -> MutexGuard<'_, Roll> {
        lock(&self.roll)
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.roll().present == 1
    }

    /// Counts a thread that exits. The last one ends the guest, and gets true.
    pub(crate) fn exit(&self, control: &Control, status: i32) -> bool {
        let mut roll = self.roll();
        roll.running = roll.running.saturating_sub(1);
        let is_last = roll.running == 0;
        if is_last {
            control.record(Ending::Exit(Exit::with_status(status)));
        }
        is_last
    }

    /// Waits for every other thread to have gone. Once the guest has ended, they are
    /// interrupted until they have.
    pub(crate) fn wait_until_alone(&self, control: &Control) {
        let mut roll = self.roll();
        while roll.present > 1 {
            roll = match control.check() {
                Ok(()) => self.left.wait(roll).unwrap_or_else(PoisonError::into_inner),
                Err(_) => {
                    control.interrupt_others();
                    self.left.wait_timeout(roll, REPEAT).unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
        roll.running = 1;
    }

    pub(super) fn join_all(&self) {
        let handles = mem::take(&mut self.roll().handles);
        // A thread has caught any panic of the guest's.
        handles.into_iter().for_each(|handle| _ = handle.join());
    }

    fn admit(&self) -> Option<Member> {
        let mut roll = self.roll();
        if roll.running >= self.limit {
            return None;
        }
        roll.handles.retain(|handle| !handle.is_finished());
        (roll.running, roll.present) = (roll.running + 1, roll.present + 1);
        roll.members_made = roll.members_made.checked_add(1).unwrap_or(1);
        Some(roll.members_made)
    }
}

/// Starts a thread in this slot of the guest's table, and returns its id.
pub(crate) fn spawn(
    process: &Arc<Process>,
    kind: Thread,
    slot: i32,
    arg: i32,
) -> Result<i32, Errno> {
    let threads = &process.threads;
    let is_possible = threads.are_possible.load(Ordering::Relaxed) && kind != Thread::Borrowed;
    let loader = lock(&threads.loader).clone().filter(|_| is_possible).ok_or(Errno::ENOSYS)?;
    let member = process.mappings.admit_thread().then(|| threads.admit()).flatten();
    let Some(member) = member else {
        process.meter.hit(Limit::Threads);
        return Err(Errno::EAGAIN);
    };
    let gate = lock(&threads.gate);
    // Threads that were queued at the gate must not delay the guest's end.
    let loaded =
        process.control.check().ok().and_then(|()| loader.instantiate(Kernel::of(process)).ok());
    let mut signals = process.signals();
    signals.add_thread(member);
    if process.is_whole() {
        // The new thread inherits the real mask.
        signals.hold_real();
    }

    let (own_id, entry) = (Arc::new(AtomicI32::new(0)), Entry::Thread { member, slot, arg });
    let started = loaded.and_then(|mut loaded| {
        loaded.0.prepare(kind);
        let (process, own_id) = (Arc::clone(process), Arc::clone(&own_id));
        let builder = thread::Builder::new().stack_size(loaded.0.stack_size());
        let run = move || {
            own_id.store(sys::thread::id(), Ordering::Release);
            super::carry_on(&process, loaded, entry);
        };
        builder.name("thinwall-guest".into()).spawn(run).ok()
    });
    let Some(handle) = started else {
        drop((signals, gate));
        threads.roll().running -= 1;
        leave(process, member, None);
        return Err(Errno::EAGAIN);
    };
    let id = sys::thread::id_of(&handle).unwrap_or_else(|| own_id.load(Ordering::Acquire));
    signals.name_thread(member, id);
    drop(signals);
    threads.roll().handles.push(handle);
    Ok(id)
}

/// The last thing that a thread does, unless it is the one to end the guest.
pub(super) fn leave(process: &Process, member: Member, loaded: Option<Loaded>) {
    process.signals().remove_thread(member);
    let gate = lock(&process.threads.gate);
    drop(loaded);
    process.control.retire_target(member);
    process.threads.roll().present -= 1;
    drop(gate);
    process.threads.left.notify_all();
}
