//! Short-lived instances on more and more threads: instantiate, grow to 1 MiB,
//! run and drop, under each bounds strategy and with Wasmtime's own allocators.
//!
//! This is modelled on the experiment in section 4.1.1 of "Leaps and Bounds", where
//! `mprotect` scales badly because it takes the lock on the process's mappings.
//! The tables at the end come from short, alternating turns, not from criterion's samples.

mod allocator;
mod load;
#[path = "../setup/mod.rs"]
mod setup;
mod worker;

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, SamplingMode};
use thinwall_benches::{Rounds, Table, quick_criterion, report, thread_counts};

use crate::allocator::Allocator;
use crate::load::Load;
use crate::worker::{Turn, Worker};

const TURN: Duration = Duration::from_millis(15);
const TIME_PER_LOAD: Duration = Duration::from_secs(10);

/// Has criterion measure the workers, and returns how many the command line selects.
fn sample(criterion: &mut Criterion, load: Load, workers: &mut [Worker]) -> usize {
    let mut group = criterion.benchmark_group(load.name);
    group.sampling_mode(SamplingMode::Flat);
    let mut count = 0;
    for worker in workers {
        let mut selected = false;
        let id = BenchmarkId::new(worker.allocator.to_string(), worker.threads);
        group.bench_function(id, |bencher| {
            selected = true;
            // Threads that ran a fixed count would finish apart, and the last would meet no
            // contention. So an iteration is a turn, reported as the time between instances.
            bencher.iter_custom(|turns| {
                let seconds = (0..turns).map(|_| worker.turn(TURN).instances_per_second.recip());
                Duration::from_secs_f64(seconds.sum())
            });
        });
        count += usize::from(selected);
    }
    group.finish();
    count
}

/// One load's turns. All thread counts play in the same rounds, so speed-ups are paired too.
struct Results {
    load: Load,
    contenders: Vec<(Allocator, usize)>,
    turns: Rounds<Turn>,
}

impl Results {
    fn measure(load: Load, workers: &mut [Worker]) -> Self {
        let contenders = workers.iter().map(|worker| (worker.allocator, worker.threads)).collect();
        let turns = Rounds::play(workers.len(), TIME_PER_LOAD, |_, at| workers[at].turn(TURN));
        Self { load, contenders, turns }
    }

    fn index(&self, contender: (Allocator, usize)) -> usize {
        self.contenders.iter().position(|&known| known == contender).unwrap()
    }

    fn throughput_ratio(&self, of: (Allocator, usize), to: (Allocator, usize)) -> String {
        let ratio =
            self.turns.ratio(self.index(of), self.index(to), |turn| turn.instances_per_second);
        format!("{ratio:.2}")
    }
}

fn details(results: &[Results]) -> Table {
    let header = [
        "Load",
        "Allocator",
        "Threads",
        "Instances/s",
        "Speed-up",
        "CPU, %",
        "Switches/s",
        "Live, KiB",
        "Idle, KiB",
    ];
    let mut table = Table::new("scaling-details", header);
    for results in results {
        for (at, &(allocator, threads)) in results.contenders.iter().enumerate() {
            let median =
                |figure: fn(&Turn) -> f64| format!("{:.0}", results.turns.median(at, figure));
            table.push([
                results.load.name.to_owned(),
                allocator.to_string(),
                threads.to_string(),
                median(|turn| turn.instances_per_second),
                results.throughput_ratio((allocator, threads), (allocator, 1)),
                median(|turn| 100.0 * turn.busy_cores),
                median(|turn| turn.switches_per_second),
                median(|turn| turn.live_kib),
                median(|turn| turn.idle_kib),
            ]);
        }
    }
    table
}

/// Throughput as a multiple of tuned pooling's.
fn headline(results: &[Results], allocators: &[Allocator]) -> Table {
    let rivals = || allocators.iter().filter(|&&allocator| allocator != Allocator::Pooling);
    let header = ["Load", "Threads", "Pooling, µs"].map(str::to_owned);
    let mut table =
        Table::new("scaling", header.into_iter().chain(rivals().map(Allocator::to_string)));
    for results in results {
        for threads in thread_counts() {
            let pooling = (Allocator::Pooling, threads);
            let rate =
                results.turns.median(results.index(pooling), |turn| turn.instances_per_second);
            let micros = format!("{:.1}", 1e6 * threads as f64 / rate);
            let ratios = rivals().map(|&rival| results.throughput_ratio((rival, threads), pooling));
            table.push(
                [results.load.name.to_owned(), threads.to_string(), micros]
                    .into_iter()
                    .chain(ratios),
            );
        }
    }
    table
}

fn main() {
    worker::serve_if_asked();
    let mut criterion = quick_criterion(Duration::from_millis(30), Duration::from_millis(400));

    let mut allocators = Allocator::all();
    allocators.retain(|allocator| {
        allocator
            .configure(1)
            .inspect_err(|error| eprintln!("skipping {allocator}: {error}"))
            .is_ok()
    });
    let mut complete = allocators == Allocator::all();
    let mut results = Vec::new();
    for load in Load::ALL {
        let mut workers = Vec::new();
        for &allocator in &allocators {
            let start = |threads| Worker::start(allocator, load, threads);
            workers.extend(thread_counts().into_iter().map(start));
        }
        let selected = sample(&mut criterion, load, &mut workers);
        complete &= selected == workers.len();
        if selected > 0 {
            results.push(Results::measure(load, &mut workers));
        }
    }
    criterion.final_summary();
    let tables = [details(&results), headline(&results, &allocators)];
    report(&tables, complete, env!("CARGO_TARGET_TMPDIR"));
}
