//! A fresh instance for each call, beside Wasmtime's tuned pooling allocator and a native call.

mod contenders;
mod load;
mod peer;

use std::thread;
use std::time::{Duration, Instant};

use criterion::BenchmarkId;
use thinwall_benches::{Rounds, Table, cores, pin_to, quick_criterion, report, thread_counts};

use self::contenders::{Call, NAMES, PRESIZED, Start, THINWALL};
use self::load::Load;

const TURN: Duration = Duration::from_millis(10);
const TIME_PER_ROW: Duration = Duration::from_millis(1500);

/// Calls per second, for one turn on this thread.
fn rate(call: &Call<'_>) -> f64 {
    let (start, mut calls) = (Instant::now(), 0);
    while start.elapsed() < TURN {
        call();
        calls += 1;
    }
    f64::from(calls) / start.elapsed().as_secs_f64()
}

/// The same on each of these cores at once.
fn rate_on(cores: &[usize], call: &Call<'_>) -> f64 {
    thread::scope(|scope| {
        let start = |&core| {
            scope.spawn(move || {
                pin_to(core);
                // A thread's first call sets up its stacks.
                call();
                rate(call)
            })
        };
        Vec::from_iter(cores.iter().map(start)).into_iter().map(|it| it.join().unwrap()).sum()
    })
}

/// A cell for each contender, which is empty if it has not run.
fn cells(count: usize, cell: impl Fn(usize) -> String) -> impl Iterator<Item = String> {
    (0..NAMES.len()).map(move |at| if at < count { cell(at) } else { String::new() })
}

fn main() {
    let mut criterion = quick_criterion(Duration::from_millis(50), Duration::from_millis(300));
    let header = ["Load", "Start"].into_iter().chain(NAMES).chain(["thinwall ÷ presized"]);
    let mut latency = Table::new("functions", header);
    let header =
        ["Load", "Threads", "pooling, calls/s"].into_iter().chain(NAMES.into_iter().skip(1));
    let (mut throughput, mut complete) = (Table::new("functions-throughput", header), true);

    for load in [1, 16, 64, 128]
        .map(Load::matmul)
        .into_iter()
        .chain([Load::working_set(), Load::large_data()])
    {
        for (start, label) in Start::ALL {
            let (calls, mut selected) = (start.contenders(&load), false);
            let mut group = criterion.benchmark_group(&load.name);
            for (name, call) in NAMES.iter().zip(&calls) {
                group.bench_function(BenchmarkId::new(label, name), |bencher| {
                    selected = true;
                    bencher.iter(call);
                });
            }
            group.finish();
            complete &= selected;
            if !selected {
                continue;
            }
            let rounds = Rounds::play(calls.len(), TIME_PER_ROW, |_, at| 1e6 / rate(&calls[at]));
            let micros = |at| match rounds.median(at, |time| *time) {
                time @ 100.0.. => format!("{time:.0}"),
                time => format!("{time:.1}"),
            };
            let ratio = format!("{:.2}", rounds.ratio(THINWALL, PRESIZED, |time| *time));
            let row = [load.name.clone(), label.into()].into_iter();
            latency.push(row.chain(cells(calls.len(), micros)).chain([ratio]));

            for threads in thread_counts().into_iter().filter(|_| start == Start::Hot) {
                let rounds = Rounds::play(calls.len(), TIME_PER_ROW, |_, at| {
                    rate_on(&cores()[..threads], &calls[at])
                });
                let figure = |at| match at {
                    0 => format!("{:.0}", rounds.median(0, |rate| *rate)),
                    _ => format!("{:.2}", rounds.ratio(at, 0, |rate| *rate)),
                };
                throughput.push(
                    [load.name.clone(), threads.to_string()]
                        .into_iter()
                        .chain(cells(calls.len(), figure)),
                );
            }
        }
    }
    criterion.final_summary();
    report(&[latency, throughput], complete, env!("CARGO_TARGET_TMPDIR"));
}
