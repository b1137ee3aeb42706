//! What the benchmarks share: real programs, taking turns, keeping to a core, and reporting.

pub mod programs;
mod table;
mod turns;

use criterion::measurement::WallTime;
use criterion::{Bencher, BenchmarkGroup};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
pub use table::{Table, report};
pub use turns::{Rounds, geometric_mean, median};

/// Runs a benchmark if the command line selects it, and says whether it does.
pub fn bench_if_selected(
    group: &mut BenchmarkGroup<'_, WallTime>,
    name: &str,
    mut routine: impl FnMut(&mut Bencher<'_>),
) -> bool {
    let mut selected = false;
    group.bench_function(name, |bencher| {
        selected = true;
        routine(bencher);
    });
    selected
}

/// The cores on which this thread may run.
pub fn cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect()
}

/// One, all the cores, and the powers of four between them.
pub fn thread_counts() -> Vec<usize> {
    let cores = cores().len();
    let powers = std::iter::successors(Some(1), |count| Some(count * 4));
    powers.take_while(|&count| count < cores).chain([cores]).collect()
}

/// Keeps this thread, and those that it starts from now on, to one core.
pub fn pin_to(core: usize) {
    let mut only = CpuSet::new();
    only.set(core);
    sched_setaffinity(None, &only).unwrap();
}
