//! Counts what one guest uses. A meter has no lock, so a forked child can go on using it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use thinwall_abi::Syscall;

use crate::limits::{
    Limit, Limits, NativeRefusal, Refusals, SharedUsage, Startup, Usage, refusals,
};
use crate::sys::cpu_clock;
use crate::sys::signals::masks::Unblocked;

/// How much of a guest's tables and exception heap does not count. A program whose
/// `malloc` has failed must still be able to `longjmp` to where it reports that.
/// The collector uses half of its heap at a time.
const FREE: u64 = 2 << 20;

/// What a guest takes memory for.
#[derive(Clone, Copy, Debug)]
pub enum MemoryKind {
    /// A linear memory.
    Linear,
    /// A table, or the heap for exceptions and GC.
    References,
}

/// A guest's limits, and its use of them.
#[derive(Default)]
pub struct Meter {
    pub(crate) limits: Limits,
    /// The bytes in use, by [`MemoryKind`].
    charged: [AtomicU64; 2],
    peak: AtomicU64,
    /// A bit for each [`Limit`] that the guest has hit.
    hits: AtomicU32,
    /// The words of its [`Refusals`].
    refusals: [AtomicU64; refusals::WORDS],
    wall_nanos: AtomicU64,
    cpu_nanos: AtomicU64,
    shared_usage: OnceLock<SharedUsage>,
    startup: OnceLock<Startup>,
}

impl Meter {
    /// A meter with these limits, and nothing used yet.
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self { limits, ..Self::default() })
    }

    /// The limits that the meter was made with.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// What the guest has used so far.
    pub fn usage(&self) -> Usage {
        Usage {
            wall_time: Duration::from_nanos(self.wall_nanos.load(Relaxed)),
            cpu_time: Duration::from_nanos(self.cpu_nanos.load(Relaxed)),
            peak_memory: self.peak.load(Relaxed),
            hits: self.hits.load(Relaxed),
            refusals: Refusals(self.refusals.each_ref().map(|word| word.load(Relaxed))),
            startup: self.startup.get().copied().unwrap_or_default(),
        }
    }

    /// Records how long the guest took to start, once it has an instance. Later calls do nothing.
    pub fn set_startup(&self, startup: Startup) {
        self.startup.get_or_init(|| startup);
    }

    /// Notes that the guest has been refused something for this limit.
    #[cold]
    pub fn hit(&self, limit: Limit) {
        if self.hits.fetch_or(limit.bit(), Relaxed) & limit.bit() == 0
            && let Some(shared_usage) = self.shared_usage.get()
        {
            shared_usage.hit(limit);
        }
    }

    /// Notes that a layer has refused a call.
    pub(crate) fn refuse_call(&self, syscall: Syscall) {
        self.refuse(syscall as usize);
    }

    /// Notes that the guest cannot execute a native program.
    pub(crate) fn refuse_native(&self, reason: NativeRefusal) {
        self.refuse(reason.bit());
    }

    fn refuse(&self, bit: usize) {
        if self.refusals[bit / 64].fetch_or(1 << (bit % 64), Relaxed) >> (bit % 64) & 1 == 0
            && let Some(shared_usage) = self.shared_usage.get()
        {
            shared_usage.refuse(bit);
        }
    }

    /// What the guest has used so far, with what its other processes have hit and been refused.
    pub(crate) fn usage_with_children(&self) -> Usage {
        let mut usage = self.usage();
        if let Some(shared) = self.shared_usage.get().map(SharedUsage::usage) {
            usage.hits |= shared.hits;
            usage.refusals.0.iter_mut().zip(shared.refusals.0).for_each(|(own, all)| *own |= all);
        }
        usage
    }

    /// Writes the peak of memory, and each later peak, hit and refusal, to a file that the host reads.
    pub(crate) fn share_usage(&self, shared_usage: SharedUsage) {
        shared_usage.raise_peak(self.peak.load(Relaxed));
        self.shared_usage.get_or_init(|| shared_usage);
    }

    pub(crate) fn shared_usage(&self) -> Option<&SharedUsage> {
        self.shared_usage.get()
    }

    /// The bytes that count against the limit on memory.
    fn counted(&self) -> u64 {
        let [linear, references] = self.charged.each_ref().map(|bytes| bytes.load(Relaxed));
        linear.saturating_add(references.saturating_sub(FREE))
    }

    /// Whether `bytes` more would fit within the limit on memory. A no is not a hit, so the kernel
    /// can ask for memory that the guest can do without.
    pub(crate) fn has_room(&self, bytes: u64) -> bool {
        self.counted().saturating_add(bytes) <= self.limit()
    }

    /// Resets the count of memory to zero, for `execve`. Refunds would not get it there: the
    /// instances of threads that a `fork` left behind are never dropped.
    pub(crate) fn forget_memory(&self) {
        self.charged.iter().for_each(|bytes| bytes.store(0, Relaxed));
    }

    /// Calls `instantiate` with the signals unblocked that a trap needs. If it makes the guest's
    /// first instance, its time counts against any limits on time. The time for a later instance is
    /// part of the run.
    pub fn instantiating<R>(&self, is_first: bool, instantiate: impl FnOnce() -> R) -> R {
        let _unblocked = Unblocked::new();
        let limits = self.limits.time;
        match is_first && limits.are_set() {
            true => self.timed(limits.cpu.is_some(), instantiate),
            false => instantiate(),
        }
    }

    /// Counts the wall time that `f` takes, and with `measures_cpu` an
    /// [estimate](cpu_clock::estimate) of its CPU time.
    pub(crate) fn timed<R>(&self, measures_cpu: bool, f: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let cpu_before = measures_cpu.then(|| cpu_clock::estimate(start));
        let result = f();
        let end = Instant::now();
        add(&self.wall_nanos, end - start);
        if let Some(before) = cpu_before {
            add(&self.cpu_nanos, cpu_clock::estimate(end).saturating_sub(before));
        }
        result
    }

    pub(crate) fn add_wall_time(&self, since: Instant) {
        add(&self.wall_nanos, since.elapsed());
    }

    /// Counts the CPU time that `f` takes on this thread.
    pub(crate) fn on_cpu<R>(&self, f: impl FnOnce() -> R) -> R {
        let before = cpu_clock::of_this_thread();
        let result = f();
        add(&self.cpu_nanos, cpu_clock::of_this_thread().saturating_sub(before));
        result
    }
}

fn add(nanos: &AtomicU64, time: Duration) {
    nanos.fetch_add(time.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
}

/// The account of a guest's memory.
impl Meter {
    fn limit(&self) -> u64 {
        self.limits.memory.unwrap_or(u64::MAX)
    }

    /// Counts memory against the limits. Returns false, and counts nothing, if it would exceed one.
    pub fn charge(&self, kind: MemoryKind, bytes: u64) -> bool {
        let add = |charged: u64| charged.checked_add(bytes);
        let is_added = self.charged[kind as usize].try_update(Relaxed, Relaxed, add).is_ok();
        let counted = self.counted();
        let references = self.charged[MemoryKind::References as usize].load(Relaxed);
        let exceeded = match self.limits.gc_heap {
            _ if !is_added || counted > self.limit() => Some(Limit::Memory),
            Some(limit) if references.saturating_sub(FREE) > limit => Some(Limit::GcHeap),
            _ => None,
        };
        if let Some(limit) = exceeded {
            self.refund(kind, if is_added { bytes } else { 0 });
            self.hit(limit);
            return false;
        }
        if self.peak.fetch_max(counted, Relaxed) < counted
            && let Some(shared_usage) = self.shared_usage.get()
        {
            shared_usage.raise_peak(counted);
        }
        true
    }

    /// Takes back a [charge](Self::charge).
    pub fn refund(&self, kind: MemoryKind, bytes: u64) {
        let subtract = |charged: u64| Some(charged.saturating_sub(bytes));
        let _ = self.charged[kind as usize].try_update(Relaxed, Relaxed, subtract);
    }
}
