//! The layer that measures where a guest's time goes, after the method of "eWAPA: An eBPF-based
//! WASI Performance Analysis Framework for WebAssembly Runtimes".

mod findings;
mod histogram;
#[cfg(feature = "html")]
mod page;
mod report;

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use findings::Finding;
pub use report::{Breakdown, Profile, StartupTimes, Statistics};
use thinwall_kernel::{Call, Counters, Errno, FunctionCall, Layer, Next, Setup, Syscall, Usage};

use self::histogram::BUCKETS;

/// How many functions of WASI there is room for.
const FUNCTIONS: usize = 96;
/// How many words hold a function's name, which is padded with NULs.
const NAME: usize = 16;
/// A row of counters for each syscall, and then one for each function.
const ROWS: usize = Syscall::ALL.len() + FUNCTIONS;

// The indices of a row's totals. Times are in nanoseconds.
const COUNT: usize = 0;
const ERRORS: usize = 1;
const BYTES: usize = 2;
const TIME: usize = 3;
const KERNEL: usize = 4;
const LONGEST: usize = 5;
/// For a function, the syscalls that it made; for a syscall, the guest's time before it.
const OTHER: usize = 6;
/// How many words a row's totals take.
const TOTALS: usize = 8;

/// Counts and times every syscall, and every call of WASI.
///
/// Its [`Samples`] make a [`Profile`], as `thinwall`'s `Output::profile` does for you. The profiler
/// sees the calls that earlier layers pass on, and counts the time of all layers in
/// [`Breakdown::interface`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Profiler;

impl Profiler {
    /// Makes the layer.
    pub fn new() -> Self {
        Self
    }
}

/// What a [`Profiler`] has measured in one run, in all of the guest's threads and processes.
#[derive(Debug, Default)]
pub struct Samples {
    /// The totals of each syscall and then of each function, then their histograms, and then the
    /// name of each function that has been called.
    words: Counters,
    /// The syscalls, bytes and time in Linux since the last function of WASI returned, which count
    /// towards the next one. A guest that has such functions has only one thread.
    pending: [AtomicU64; 3],
}

#[inline]
fn nanos(time: Duration) -> u64 {
    time.as_secs().wrapping_mul(1_000_000_000).wrapping_add(time.subsec_nanos().into())
}

/// One call that has returned.
struct Sample {
    has_failed: bool,
    bytes: u64,
    time: u64,
    kernel: u64,
    /// See [`OTHER`].
    other: u64,
}

impl Samples {
    #[inline]
    fn totals(&self, row: usize) -> &[AtomicU64; TOTALS] {
        &self.words.as_chunks().0[row]
    }

    #[inline]
    fn histogram(&self, row: usize) -> &[AtomicU64] {
        &self.words[ROWS * TOTALS + row * BUCKETS..][..BUCKETS]
    }

    #[inline]
    fn add(&self, row: usize, Sample { has_failed, bytes, time, kernel, other }: Sample) {
        let totals = self.totals(row);
        for (field, value) in [
            (ERRORS, has_failed.into()),
            (BYTES, bytes),
            (TIME, time),
            (KERNEL, kernel),
            (OTHER, other),
        ] {
            if value != 0 {
                totals[field].fetch_add(value, Relaxed);
            }
        }
        if time > totals[LONGEST].load(Relaxed) {
            totals[LONGEST].fetch_max(time, Relaxed);
        }
        self.histogram(row)[histogram::bucket(time)].fetch_add(1, Relaxed);
    }

    fn name(&self, function: usize) -> &[AtomicU64] {
        &self.words[ROWS * (TOTALS + BUCKETS) + function * NAME..][..NAME]
    }

    #[cold]
    fn set_name(&self, function: usize, name: &str) {
        for (word, bytes) in self.name(function).iter().zip(name.as_bytes().chunks(8)) {
            word.store(bytes.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)), Relaxed);
        }
    }

    fn read_name(&self, function: usize) -> String {
        let bytes = self.name(function).iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
        String::from_utf8_lossy(&Vec::from_iter(bytes.take_while(|byte| *byte != 0))).into()
    }

    /// Counts a call of a function of WASI, with the syscalls that are pending.
    fn add_function(&self, FunctionCall { name, index, time, result, .. }: FunctionCall<'_>) {
        let [other, bytes, kernel] = self.pending.each_ref().map(|word| {
            let value = word.load(Relaxed);
            word.store(0, Relaxed);
            value
        });
        if index < FUNCTIONS {
            let row = Syscall::ALL.len() + index;
            if self.totals(row)[COUNT].load(Relaxed) == 0 {
                self.set_name(index, name);
            }
            let has_failed = result.is_some_and(|it| it != 0);
            self.totals(row)[COUNT].fetch_add(1, Relaxed);
            self.add(row, Sample { has_failed, bytes, time: nanos(time), kernel, other });
        }
    }

    /// A row's statistics and its [`OTHER`] total, or `None` if it has counted no call.
    fn statistics(&self, row: usize) -> Option<(Statistics, u64)> {
        let totals =
            self.words.as_chunks::<TOTALS>().0.get(row)?.each_ref().map(|it| it.load(Relaxed));
        let time = |field: usize| Duration::from_nanos(totals[field]);
        let longest = totals[LONGEST];
        (totals[COUNT] > 0).then(|| {
            let counts: Vec<_> = self.histogram(row).iter().map(|it| it.load(Relaxed)).collect();
            let percentile = |percent| {
                Duration::from_nanos(histogram::percentile(&counts, percent).min(longest))
            };
            let statistics = Statistics {
                count: totals[COUNT],
                errors: totals[ERRORS],
                bytes: totals[BYTES],
                syscalls: (row >= Syscall::ALL.len()).then_some(totals[OTHER]),
                total: time(TIME),
                kernel: time(KERNEL),
                p50: percentile(50),
                p90: percentile(90),
                p99: percentile(99),
                max: time(LONGEST),
            };
            (statistics, totals[OTHER])
        })
    }

    /// The profile so far, given the run's [`Usage`] and a name for the program.
    pub fn profile(&self, program: &str, usage: Usage) -> Profile {
        let mut profile = Profile::new(program, usage.startup());
        let mut between_calls = Duration::ZERO;
        for (row, syscall) in Syscall::ALL.iter().enumerate() {
            if let Some((statistics, before)) = self.statistics(row) {
                between_calls += Duration::from_nanos(before);
                profile.syscalls.insert(syscall.name().into(), statistics);
            }
        }
        for function in 0..FUNCTIONS {
            let found = self.statistics(Syscall::ALL.len() + function);
            profile
                .wasi
                .extend(found.map(|(statistics, _)| (self.read_name(function), statistics)));
        }

        let syscalls = profile.syscalls.values();
        let wall = usage.wall_time();
        let (in_syscalls, kernel) =
            (syscalls.clone().map(|it| it.total).sum(), syscalls.map(|it| it.kernel).sum());
        let wasi =
            profile.wasi.values().map(|it| it.total).sum::<Duration>().saturating_sub(in_syscalls);
        // With several threads, only the time between their calls tells how long they computed.
        let guest = wall.saturating_sub(in_syscalls + wasi).max(between_calls.saturating_sub(wasi));
        profile.time =
            Breakdown { wall, guest, wasi, interface: in_syscalls.saturating_sub(kernel), kernel };
        profile.findings = findings::of(&profile);
        profile
    }
}

impl Layer for Profiler {
    type State = Samples;

    fn start(&self, samples: &mut Samples, setup: &mut Setup<'_>) -> io::Result<()> {
        setup.time_calls();
        setup
            .counters(ROWS * (TOTALS + BUCKETS) + FUNCTIONS * NAME)
            .map(|words| samples.words = words)
    }

    fn call(&self, samples: &Samples, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        let syscall = call.syscall();
        // Counted first, as by strace: a call may never return.
        samples.totals(syscall as usize)[COUNT].fetch_add(1, Relaxed);
        let result = next.run(call);
        let times = call.times();
        if (syscall, result) == (Syscall::fork, Ok(0)) {
            return result;
        }
        let moves_data = call.transfer_len().is_some() || syscall == Syscall::getdents64;
        let bytes = result.map_or(0, |count| if moves_data { count.unsigned_abs() } else { 0 });
        let (kernel, other) = (nanos(times.kernel), nanos(times.before));
        let time = nanos(times.interface) + kernel;
        samples.add(
            syscall as usize,
            Sample { has_failed: result.is_err(), bytes, time, kernel, other },
        );
        for (word, more) in samples.pending.iter().zip([1, bytes, kernel]) {
            word.store(word.load(Relaxed).wrapping_add(more), Relaxed);
        }
        // If the guest has ended, the function of WASI that made this call will not return.
        if let Some(function) = call.exit().and_then(|_| call.function()) {
            samples.add_function(function);
        }
        result
    }

    fn returned(&self, samples: &Samples, function: FunctionCall<'_>) {
        samples.add_function(function);
    }
}
