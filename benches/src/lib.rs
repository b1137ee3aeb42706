//! What the benchmarks share: real programs, taking turns, keeping to a core, and reporting.

pub mod programs;
mod race;
mod table;
mod turns;

use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{Bencher, BenchmarkGroup, Criterion};
pub use race::race;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
pub use table::{Table, report};
pub use turns::{Rounds, geometric_mean, median};

/// Criterion with few samples, for a suite of many benchmarks. The command line can ask for more.
pub fn quick_criterion(warm_up: Duration, measurement: Duration) -> Criterion {
    Criterion::default()
        .warm_up_time(warm_up)
        .measurement_time(measurement)
        .sample_size(10)
        .nresamples(10_000)
        .configure_from_args()
}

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
