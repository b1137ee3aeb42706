//! Admission: a run waits, before it starts, until it can be promised the descriptors that it may
//! need.
//!
//! Runs are admitted in the order in which they came. Only half of the table is promised, since a
//! busy host needs more than its reserve.
//!
//! A run can depend on one that comes later, as when the host feeds one child from the next. So a
//! promise *lapses* when the queue stands still, unless its run has a timeout and needs no other
//! run. A guest whose promise has lapsed runs on with what is promised to nobody. If there is still
//! no room, and no run has a timeout, waiting cannot help, and the waiting runs are refused.
//!
//! An instance that the embedder calls into needs admission for each call. To keep calls cheap, it
//! stays admitted between them, until another run is short of room.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::error::Error;
use crate::fd::host_locks;
use crate::fd::share::{self, Charge, FdPool, FdShare};
use crate::stop::StopState;

/// How long the queue stands still before promises lapse.
const LAPSE_AFTER: Duration = Duration::from_secs(1);

/// How long the queue stands still before runs are refused. A promise of this age lapses too,
/// unless its run ends by itself, so that a few servers cannot keep the queue slow.
const REFUSE_AFTER: Duration = Duration::from_secs(5);

/// How often a waiting run checks again. It has to poll, since nothing tells it that a file has
/// been closed, or that it has been cancelled.
const RETRY: Duration = Duration::from_millis(100);

/// Whether any run is waiting. This can be read without the pool's lock.
static HAS_QUEUE: AtomicBool = AtomicBool::new(false);

/// The values of [`Admission::state`]. A run is `IDLE` between two calls. `RESUMED` is `BUSY` for a
/// call that has not read the clock: whoever finds that state sets [`Run::began`].
const BUSY: u8 = 0;
const IDLE: u8 = 1;
const RESUMED: u8 = 2;

/// What is known, before a guest starts, of the descriptors that it will need.
#[derive(Clone, Copy, Default)]
pub struct FdNeeds {
    /// How many descriptors are opened on the guest's behalf, such as for its streams and mounts.
    pub given: u32,
    /// Whether the guest has the means to open more.
    pub opens: bool,
    /// The guest's limit on descriptors, if one has been set.
    pub max: Option<u32>,
    /// After how long the guest is stopped.
    pub timeout: Option<Duration>,
    /// Whether the guest ends without the help of a run that starts later.
    pub ends_by_itself: bool,
    /// Whether the guest will own its process.
    pub owns_process: bool,
}

/// A run's admission. Dropping it ends the promise to its share, and lets the next run start.
pub struct Admission {
    needs: FdNeeds,
    share: Arc<FdShare>,
    /// How many descriptors the run is to be promised.
    promise: u32,
    state: Arc<AtomicU8>,
    /// The descriptors that [`settle`](Self::settle) has counted.
    held: Vec<Charge>,
}

/// A call into an instance that is under way. Dropping it leaves the admission idle, or ends the
/// admission if other runs are waiting.
pub struct ActiveCall<'a>(&'a Admission);

/// The runs that have been admitted, and those that wait for admission.
pub(super) struct Queue {
    running: Vec<Run>,
    waiting: VecDeque<Thread>,
    /// When an admission last began or ended.
    last_change: Option<Instant>,
}

/// An admitted run, as the queue records it.
struct Run {
    needs: FdNeeds,
    share: Arc<FdShare>,
    state: Arc<AtomicU8>,
    began: Instant,
}

/// What happens next to a waiting run.
enum Verdict {
    Admit,
    Wait,
    Refuse,
}

impl FdNeeds {
    /// Waits until the run is admitted. `is_nested` says that a host function has started the run;
    /// it then holds up another guest, and so goes first.
    pub fn admit(
        self,
        is_nested: bool,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<Admission, Error> {
        let host_limit = share::host_limit();
        let default = share::default_share(host_limit);
        let limit = match self.max {
            _ if self.owns_process => u32::MAX,
            // The limit on its numbers keeps the guest to `max`. Behind each number can be one more
            // descriptor, such as for the guest's record locks.
            Some(max) => max.saturating_mul(2).saturating_add(self.given),
            None => default + self.given,
        };
        let admission = Admission {
            needs: self,
            share: FdShare::new(limit, host_limit, self.owns_process),
            promise: limit.min(self.given + if self.opens { default } else { 0 }),
            state: Arc::default(),
            held: Vec::new(),
        };
        match admission.promise == 0 || admission.wait(is_nested, is_cancelled) {
            true => Ok(admission),
            false => Err(Error::Descriptors { limit: host_limit }),
        }
    }
}

impl Admission {
    pub(crate) fn share(&self) -> Arc<FdShare> {
        Arc::clone(&self.share)
    }

    /// Counts `count` descriptors that the host holds for a run that has started, and changes the
    /// promise to that many. The host must open no more for the run.
    pub fn settle(&mut self, count: u32) {
        self.held.extend((0..count).map(|_| {
            self.share.force();
            Charge(Arc::clone(&self.share))
        }));
        FdPool::lock().set_promise(&self.share, count);
    }

    /// Returns the admission if later calls into the guest will need it, because they can open
    /// descriptors. Otherwise ends it.
    pub fn for_calls(self) -> Option<Self> {
        self.needs.opens.then_some(self)
    }

    /// Begins a call into `guest`. If the promise has been taken back meanwhile, this waits for
    /// admission again. If waiting cannot help, the call goes ahead without a promise: it may well
    /// open nothing.
    #[inline]
    pub fn resume(&self, guest: &StopState, is_nested: bool) -> ActiveCall<'_> {
        self.state.store(RESUMED, Relaxed);
        if !self.share.has_promise() {
            self.end();
            self.wait(is_nested, || guest.check().is_err());
        }
        ActiveCall(self)
    }

    /// Waits in the queue, and returns whether the run has been admitted.
    fn wait(&self, is_nested: bool, is_cancelled: impl Fn() -> bool) -> bool {
        host_locks::close_unlocked();
        let me = thread::current();
        let mut pool = FdPool::lock();
        match is_nested {
            true => pool.queue.waiting.push_front(me.clone()),
            false => pool.queue.waiting.push_back(me.clone()),
        }
        let mut has_closed_unneeded = false;
        let is_admitted = loop {
            let is_first = pool.queue.waiting.front().is_some_and(|first| first.id() == me.id());
            let verdict = if is_first { pool.judge(self, is_nested) } else { Verdict::Wait };
            match verdict {
                Verdict::Admit => break true,
                Verdict::Refuse if has_closed_unneeded => break false,
                _ => HAS_QUEUE.store(true, Relaxed),
            }
            drop(pool);
            if let Verdict::Refuse = verdict {
                host_locks::close_unneeded();
                has_closed_unneeded = true;
            } else {
                thread::park_timeout(RETRY);
            }
            let is_cancelled = is_cancelled();
            pool = FdPool::lock();
            if is_cancelled {
                break false;
            }
        };

        pool.queue.leave(&me);
        if is_admitted {
            let share = self.share();
            let state = Arc::clone(&self.state);
            let began = Instant::now();
            state.store(BUSY, Relaxed);
            pool.set_promise(&share, self.promise);
            pool.queue.running.push(Run { needs: self.needs, share, state, began });
            pool.queue.last_change = Some(began);
        }
        is_admitted
    }

    /// Gives up the promise, and wakes the first run that waits.
    fn end(&self) {
        let mut pool = FdPool::lock();
        pool.set_promise(&self.share, 0);
        let Queue { running, last_change, .. } = &mut pool.queue;
        if let Some(index) = running.iter().position(|run| Arc::ptr_eq(&run.share, &self.share)) {
            running.swap_remove(index);
            *last_change = Some(Instant::now());
            pool.queue.wake_first();
        }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.held.clear();
        if self.promise > 0 {
            self.end();
        }
    }
}

impl Drop for ActiveCall<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.state.store(IDLE, Relaxed);
        if HAS_QUEUE.load(Relaxed) {
            self.0.end();
        }
    }
}

impl Queue {
    pub(super) const fn new() -> Self {
        Self { running: Vec::new(), waiting: VecDeque::new(), last_change: None }
    }

    fn leave(&mut self, thread: &Thread) {
        let place = self.waiting.iter().position(|other| other.id() == thread.id());
        self.waiting.remove(place.expect("only a thread itself leaves the queue"));
        HAS_QUEUE.store(!self.waiting.is_empty(), Relaxed);
        self.wake_first();
    }

    fn wake_first(&self) {
        self.waiting.front().inspect(|first| first.unpark());
    }

    /// For how long no admission has begun or ended.
    fn standstill(&self) -> Duration {
        self.last_change.map_or(Duration::ZERO, |time| time.elapsed())
    }
}

impl Run {
    /// Whether a timeout will end the run. A run that is long overdue does not count: a host
    /// function is holding it up.
    fn is_sure_to_end(&self) -> bool {
        let is_in_time = |it: Duration| self.began.elapsed() < it.saturating_add(REFUSE_AFTER);
        self.needs.timeout.is_some_and(is_in_time)
    }

    fn may_lapse(&self, standstill: Duration) -> bool {
        match self.needs.ends_by_itself {
            true => standstill >= REFUSE_AFTER && !self.is_sure_to_end(),
            false => standstill >= LAPSE_AFTER || self.began.elapsed() >= REFUSE_AFTER,
        }
    }
}

impl FdPool {
    /// Decides what becomes of the first run in the queue.
    fn judge(&mut self, admission: &Admission, is_nested: bool) -> Verdict {
        let host_limit = admission.share.host_limit.load(Relaxed);
        let wanted = admission.promise.saturating_sub(admission.share.open());
        // As long as waiting can help, another eighth is left for the guests without a promise.
        let fits = |pool: &mut Self| {
            (is_nested || pool.promised + admission.promise <= host_limit / 2)
                && pool.has_free(wanted + host_limit / 8, host_limit)
        };
        if fits(self) {
            return Verdict::Admit;
        }
        self.take_back_promises();
        let Queue { running, .. } = &self.queue;
        let can_wait = !running.is_empty()
            && (self.queue.standstill() < REFUSE_AFTER || running.iter().any(Run::is_sure_to_end));
        if fits(self) || !can_wait && self.has_free(wanted, host_limit) {
            Verdict::Admit
        } else if can_wait {
            Verdict::Wait
        } else {
            Verdict::Refuse
        }
    }

    /// Ends the admissions that are idle, and the promises that have lapsed.
    fn take_back_promises(&mut self) {
        let mut running = mem::take(&mut self.queue.running);
        running.retain_mut(|run| {
            let state = run.state.compare_exchange(RESUMED, BUSY, Relaxed, Relaxed);
            if state.is_ok() {
                run.began = Instant::now();
                self.queue.last_change = Some(run.began);
            } else if state == Err(IDLE) {
                self.set_promise(&run.share, 0);
            }
            state != Err(IDLE)
        });
        let standstill = self.queue.standstill();
        for run in running.iter().filter(|run| run.may_lapse(standstill)) {
            self.set_promise(&run.share, 0);
        }
        self.queue.running = running;
    }
}
