//! A guest's signals: actions, masks and what is pending.
//!
//! A guest that shares its process has only the signals that are kept here, so neither the host nor
//! another guest sees them. For a guest that owns its process, actions and masks are also set in
//! Linux, which then keeps and chooses the pending signals. Those that Linux delivers pass through
//! here on their way to a handler. Only the four signals of faults are kept here for such a guest too,
//! since traps need them. *Real* signals, masks and handlers are Linux's.

mod action;
pub(crate) mod delivery;
mod queue;
#[cfg(test)]
mod tests;
pub(crate) mod timers;
pub(crate) mod watchers;

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use action::Actions;
use queue::{CAPACITY, Queue};
pub(crate) use queue::{info, info_from_self, whole_info};
use thinwall_abi::Errno;
use thinwall_abi::consts::{SIGPIPE, SIGXFSZ};
use thinwall_abi::layout::{SIG_IGN, Sigaction, SiginfoHead, Sigset, Stack};
use thinwall_os::lock;

use self::timers::Timers;
use self::watchers::Watchers;
use crate::backend::ThreadIndex;
use crate::exit::{Exit, Fatal, StopReason};
use crate::stop::StopState;
use crate::sys::signals::{SUSPENDING, UNCATCHABLE, bit, caught, masks, sent_faults};
use crate::sys::{current, thread};

/// Everything that the lock of a [`SignalState`] protects.
#[derive(Default)]
struct State {
    actions: Actions,
    /// The signals that were sent to the whole process, for whichever thread takes them first.
    pending: Queue,
    /// One entry for each thread. [`SignalState::lock`] adds the first, so this is never seen
    /// empty.
    threads: Vec<ThreadSignals>,
    /// Whether the guest's code has the polls that run handlers.
    has_polls: bool,
    /// Whether the guest uses the value for `SIG_IGN` that Rust's `libc` has.
    is_rust: bool,
    timers: Timers,
    watchers: Watchers,
}

/// One thread's mask, pending signals and alternate stack.
#[derive(Default)]
pub(crate) struct ThreadSignals {
    thread_index: ThreadIndex,
    /// Linux's id for the thread, or 0 until the thread has been started.
    id: i32,
    blocked: Sigset,
    /// The mask to go back to, during a call such as `ppoll` that has its own.
    saved: Option<Sigset>,
    /// The mask that was last set in Linux, or `None` if the thread's real mask may differ.
    real_mask: Option<Sigset>,
    /// The signals that the thread waits for, to take them without a handler.
    pub(crate) awaited: Sigset,
    /// The process's pending signals for which this thread has been interrupted. No other thread
    /// takes them, since the interrupted call would then start again with its whole timeout.
    assigned: Sigset,
    pending: Queue,
    pub(crate) alternate_stack: Option<Stack>,
    /// The shadow stack's pointer at the last `sigaltstack`.
    pub(crate) stack_pointer: u32,
}

/// A guest's signals, locked. Dropping this acts on the signals that are due, and brings the
/// signalfds and the real mask up to date.
pub(crate) struct Signals<'a> {
    owner: &'a SignalState,
    state: MutexGuard<'a, State>,
    /// The guest's thread that holds the lock, or `None` if the holder is any other thread.
    caller: Option<ThreadIndex>,
}

/// Where a signal is sent.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Recipient {
    Process,
    Thread(ThreadIndex),
}

/// The signals of one guest.
pub(crate) struct SignalState {
    stop: Arc<StopState>,
    state: Mutex<State>,
    /// A reference to itself for the jobs of its timers, which must not keep it alive.
    this: Weak<Self>,
}

impl SignalState {
    pub(crate) fn new(stop: Arc<StopState>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self { stop, state: Mutex::default(), this: this.clone() })
    }

    /// Locks the state, and queues the real signals that this thread has caught.
    pub(crate) fn lock(&self) -> Signals<'_> {
        let mut state = lock(&self.state);
        let caller = current::thread_index(&self.stop);
        if state.threads.is_empty() {
            state.threads.push(ThreadSignals::default());
        }
        let mut signals = Signals { owner: self, state, caller };
        if signals.state.actions.is_real {
            if let Some(info) = caller.and_then(|_| caught::take()) {
                signals.own().real_mask = None;
                let _ = signals.own().pending.push(info, true);
            }
            // A thread that has just exited still passes on what was meant for the process.
            while let Some(info) = sent_faults::take() {
                let to = match info.si_code {
                    libc::SI_TKILL => caller.map(Recipient::Thread),
                    _ => Some(Recipient::Process),
                };
                let _ = to.map(|to| signals.send(to, info));
            }
        }
        signals
    }
}

impl Signals<'_> {
    /// A thread's position in `State::threads`. That of an unknown thread is 0.
    fn position(&self, thread_index: Option<ThreadIndex>) -> usize {
        self.state
            .threads
            .iter()
            .position(|thread| Some(thread.thread_index) == thread_index)
            .unwrap_or(0)
    }

    /// The caller's thread. A call that the embedder makes counts as the first thread's.
    pub(crate) fn own(&mut self) -> &mut ThreadSignals {
        let position = self.position(self.caller);
        &mut self.state.threads[position]
    }

    pub(crate) fn own_thread(&mut self) -> Recipient {
        Recipient::Thread(self.own().thread_index)
    }

    /// The guest's thread that Linux knows by this id.
    pub(crate) fn find_thread(&mut self, id: i32) -> Option<Recipient> {
        let known = self.state.threads.iter().find(|thread| thread.id == id);
        let known = known.map(|thread| Recipient::Thread(thread.thread_index));
        known.or_else(|| (id == thread::gettid()).then(|| self.own_thread()))
    }

    pub(crate) fn action(&self, signal: i32) -> Sigaction {
        let action = self.state.actions.get(signal);
        if self.state.is_rust { action::spelled_for_rust(action) } else { action }
    }

    /// Whether the signal would suspend the guest, as `SIGTSTP` does by default.
    pub(crate) fn would_suspend(&self, signal: i32) -> bool {
        bit(signal) & SUSPENDING & self.state.actions.by_default() != 0
    }

    pub(crate) fn set_action(&mut self, signal: i32, action: Sigaction) {
        let State { actions, pending, threads, is_rust, .. } = &mut *self.state;
        actions.set(signal, if *is_rust { action::read_from_rust(action) } else { action });
        let queues = threads.iter_mut().map(|thread| &mut thread.pending).chain([pending]);
        queues.for_each(|queue| queue.discard(bit(signal) & actions.ignored()));
    }

    /// The signals that are ignored, by request or by default.
    pub(crate) fn ignored(&self) -> Sigset {
        self.state.actions.ignored()
    }

    pub(crate) fn blocked(&mut self) -> Sigset {
        self.own().blocked
    }

    pub(crate) fn block_exactly(&mut self, set: Sigset) {
        self.own().blocked = set & !UNCATCHABLE;
    }

    /// Blocks exactly these until [`end_wait`](Self::end_wait), or until a handler has run.
    pub(crate) fn wait_with(&mut self, set: Sigset) {
        let own = self.own();
        own.saved.get_or_insert(mem::replace(&mut own.blocked, set & !UNCATCHABLE));
    }

    /// Blocks each signal that has a handler until [`end_wait`](Self::end_wait), so that another
    /// thread takes it. Returns whether that changes anything.
    pub(crate) fn deflect_handled(&mut self) -> bool {
        let (blocked, handled) = (self.blocked(), self.state.actions.handled());
        let deflects = self.caller.is_some() && handled & !blocked != 0;
        if deflects {
            self.wait_with(blocked | handled);
        }
        deflects
    }

    /// Restores the mask that the caller had before [`wait_with`](Self::wait_with).
    pub(crate) fn end_wait(&mut self) {
        let own = self.own();
        own.blocked = own.saved.take().unwrap_or(own.blocked);
    }

    /// The signals that are pending for the caller, without those that Linux keeps.
    pub(crate) fn pending(&mut self) -> Sigset {
        self.own().pending.set() | self.state.pending.set()
    }

    /// Whether one of these signals waits for the caller to run its handler.
    pub(crate) fn has_caught(&mut self, set: Sigset) -> bool {
        let handled = if self.state.has_polls { self.state.actions.handled() } else { 0 };
        self.own().pending.set() & handled & set != 0
    }

    /// Queues a signal, unless it is ignored. It takes effect when `self` is dropped.
    pub(crate) fn send(&mut self, to: Recipient, info: SiginfoHead) -> Result<(), Errno> {
        let signal = bit(info.si_signo);
        let thread_index = if let Recipient::Thread(to) = to { Some(to) } else { None };
        let position = self.position(thread_index);
        let State { actions, pending, threads, watchers, .. } = &mut *self.state;
        let has_room = threads.iter().fold(pending.len(), |n, it| n + it.pending.len()) < CAPACITY;
        let thread = &mut threads[position];
        // A blocked signal waits even if it is ignored, since that may yet change.
        let is_dropped = signal & actions.ignored() & !(thread.blocked | thread.awaited) != 0;
        match thread_index {
            _ if is_dropped => {}
            Some(thread_index) if thread_index != thread.thread_index => return Err(Errno::ESRCH),
            Some(_) => thread.pending.push(info, has_room)?,
            None => pending.push(info, has_room)?,
        }
        watchers.wake_sleepers();
        Ok(())
    }

    /// Takes a pending signal in `wanted` for the caller, whether or not it is blocked.
    pub(crate) fn take(&mut self, wanted: Sigset) -> Option<SiginfoHead> {
        let info = self.own().pending.take(wanted).or_else(|| self.take_shared(wanted))?;
        self.state.timers.taken(&info);
        Some(info)
    }

    /// Takes one of `wanted` from the process's queue, unless it is assigned to another thread.
    fn take_shared(&mut self, wanted: Sigset) -> Option<SiginfoHead> {
        let assigned = self.state.threads.iter().fold(0, |all, thread| all | thread.assigned);
        let open = !assigned | self.own().assigned;
        self.state.pending.take(wanted & open)
    }

    /// Takes back from each thread the signals that have gone, or that it can no longer handle.
    fn unassign(&mut self) {
        let State { pending, threads, watchers, .. } = &mut *self.state;
        for thread in threads.iter_mut().filter(|thread| thread.assigned != 0) {
            thread.assigned &= pending.set() & !(thread.blocked | thread.awaited);
            watchers.wake_sleepers();
        }
    }

    /// Acts on the signals that are due: carries out default actions, and notifies a thread for
    /// each handler.
    fn review(&mut self) {
        let stop = &self.owner.stop;
        let first = self.position(self.caller);
        let State { actions, pending, threads, has_polls, .. } = &mut *self.state;
        let mut unclaimed = threads.iter().fold(pending.set(), |left, it| left & !it.assigned);
        // The caller comes first, so that a signal which it sends its own process is handled before
        // the call returns.
        let (before, after) = threads.split_at_mut(first);
        for thread in after.iter_mut().chain(before) {
            let open = !(thread.blocked | thread.awaited);
            thread.assigned |= unclaimed & open;
            let due = (thread.pending.set() | thread.assigned) & open;
            // Such a thread waits in Linux, which does not have the signal.
            if actions.is_real && (thread.pending.set() | unclaimed) & thread.awaited != 0 {
                stop.notify(thread.thread_index);
            }
            unclaimed &= !(open | thread.awaited);
            // Discard what is ignored, and what would suspend the guest. Only Linux can suspend it,
            // and a signal that reaches here was caught instead.
            let void = due & (actions.ignored() | SUSPENDING & actions.by_default());
            thread.pending.discard(void);
            pending.discard(void);
            thread.assigned &= !void;
            let lowest = |set: Sigset| (set != 0).then(|| set.trailing_zeros().cast_signed() + 1);
            if let Some(signal) = lowest(due & actions.by_default() & !void) {
                stop.enforce(StopReason::Exit(Exit::Signal(signal)));
            } else if let Some(signal) = lowest(due & actions.handled()) {
                match has_polls {
                    true => stop.notify(thread.thread_index),
                    false => stop.enforce(StopReason::Fatal(Fatal::SignalHandler(signal))),
                }
            }
        }
    }
}

/// The changes that come when threads and processes start and end.
impl Signals<'_> {
    /// Starts to use real signals, for a guest that takes over the process. The guest inherits the
    /// ignored signals, and the mask `blocked`.
    pub(crate) fn inherit(&mut self, blocked: Sigset) {
        self.state.actions.inherit();
        self.block_exactly(blocked);
    }

    /// Lets a write to a closed pipe, or beyond the limit on a file's size, fail without a signal.
    pub(crate) fn ignore_write_signals(&mut self) {
        for signal in [SIGPIPE, SIGXFSZ] {
            self.state.actions.set(signal, action::plain_action(SIG_IGN));
        }
    }

    /// Registers the calling thread, which is about to run the guest's code.
    pub(crate) fn start(&mut self, has_polls: bool, is_rust: bool) {
        self.state.has_polls = has_polls;
        self.state.is_rust = is_rust;
        (self.own().id, self.own().real_mask) = (thread::gettid(), None);
    }

    /// Adds a thread with every signal blocked: it must take none until its C library has set up
    /// its stack.
    pub(crate) fn add_thread(&mut self, thread_index: ThreadIndex) {
        self.state.threads.push(ThreadSignals {
            thread_index,
            blocked: !UNCATCHABLE,
            ..ThreadSignals::default()
        });
    }

    /// Records Linux's id for a thread.
    pub(crate) fn name_thread(&mut self, thread_index: ThreadIndex, id: i32) {
        let threads = self.state.threads.iter_mut();
        threads
            .filter(|thread| thread.thread_index == thread_index)
            .for_each(|thread| thread.id = id);
    }

    pub(crate) fn remove_thread(&mut self, thread_index: ThreadIndex) {
        if self.state.threads.len() > 1 {
            self.state.threads.retain(|thread| thread.thread_index != thread_index);
            // Another thread may wait for a signal that was assigned to this thread.
            self.state.watchers.wake_sleepers();
        }
    }

    /// Blocks every real signal but the reserved ones on this thread, until `self` is dropped.
    pub(crate) fn hold_real(&mut self) {
        masks::block_host_signals();
        self.own().real_mask = None;
    }

    /// Takes signal 33 back from glibc, which installs a handler for it with a process's first
    /// thread. Call this after the host may have started one.
    pub(crate) fn after_host_thread(&self) {
        self.state.actions.set_real(33);
    }

    /// Resets the state in a forked child: the caller is its only thread, and nothing is pending.
    pub(crate) fn after_fork(&mut self) {
        // Allocating would cost the child several page faults.
        let position = self.position(self.caller);
        self.state.threads.swap(0, position);
        self.state.threads.truncate(1);
        let own = self.own();
        (own.id, own.pending) = (thread::gettid(), Queue::default());
        self.state.pending = Queue::default();
        caught::take();
    }

    pub(crate) fn after_exec(&mut self) {
        self.state.actions.forget_handlers();
        self.state.threads.iter_mut().for_each(|thread| thread.alternate_stack = None);
    }

    /// Stops the timers, and whatever else could outlive the guest.
    pub(crate) fn end(&mut self) {
        (self.state.timers, self.state.watchers) = Default::default();
    }
}

impl Drop for Signals<'_> {
    fn drop(&mut self) {
        self.unassign();
        let State { pending, threads, .. } = &*self.state;
        if threads.iter().fold(pending.set(), |all, thread| all | thread.pending.set()) != 0 {
            self.review();
        }
        let State { pending, threads, watchers, .. } = &mut *self.state;
        let all = || threads.iter().fold(pending.set(), |all, thread| all | thread.pending.set());
        watchers.update(all);

        if self.caller.is_some() && self.state.actions.is_real {
            let deadly = if self.state.has_polls { 0 } else { self.state.actions.by_default() };
            let own = self.own();
            sent_faults::set_deadly(deadly & !(own.blocked | own.awaited));
            if own.real_mask.replace(own.blocked) != Some(own.blocked) {
                masks::set(own.blocked);
            }
        }
    }
}
