//! What WASI costs: the same calls natively, on Thinwall and on wasmtime-wasi,
//! and the whole life of a small guest.
//!
//! The file loads follow "eWAPA: An eBPF-based WASI Performance Analysis
//! Framework for WebAssembly Runtimes". The tables at the end come from short,
//! alternating turns, not from criterion's samples.
//!
//! A benchmark is named `LOAD/CONTENDER`. The filter `^seek/` measures one row of
//! the table, and `^seek/thinwall$` sets up and runs nothing else, for a profiler.

mod contender;
mod native;

use std::cell::LazyCell;
use std::path::Path;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::sched_getcpu;
use thinwall_benches::{Rounds, Table, pin_to, quick_criterion, report};

use crate::contender::{Contender, STARTERS};
use crate::native::LOADS;

const SHORTEST_TURN: Duration = Duration::from_millis(1);
const TIME_PER_ROW: Duration = Duration::from_secs(2);

fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Each contender's nanoseconds for one repetition, unless the command line leaves any of them out.
/// `run(contender, count)` makes `count` repetitions.
fn race(
    criterion: &mut Criterion,
    name: &str,
    contenders: &[Contender],
    mut run: impl FnMut(usize, u32),
) -> Option<Rounds<f64>> {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    let mut all = true;
    for (index, contender) in contenders.iter().enumerate() {
        let mut selected = false;
        group.bench_function(contender.name(), |bencher| {
            if !selected {
                // A contender is set up when it first runs.
                run(index, 1);
                selected = true;
            }
            bencher.iter_custom(|count| time(|| run(index, count.try_into().unwrap())));
        });
        all &= selected;
    }
    group.finish();
    if !all {
        return None;
    }

    // The contenders are up to a thousand times apart, so no one count suits them all.
    let mut turn = |index, count| time(|| run(index, count));
    let mut counts = vec![1; contenders.len()];
    for (index, count) in counts.iter_mut().enumerate() {
        // Twice, so that one interruption does not leave a turn short.
        while (0..2).any(|_| turn(index, *count) < SHORTEST_TURN) {
            *count *= 2;
        }
    }
    Some(Rounds::play(contenders.len(), TIME_PER_ROW, |_, index| {
        turn(index, counts[index]).as_secs_f64() * 1e9 / f64::from(counts[index])
    }))
}

fn calls(criterion: &mut Criterion, folder: &Path, complete: &mut bool) -> Table {
    use Contender::{BlockingPeer, Native, Peer, Stock, Thinwall};
    let contenders = [Native, Thinwall, Stock, Peer, BlockingPeer];
    let [native, thinwall, .., blocking] = [0, 1, 2, 3, 4];

    let rivals = contenders[1..].iter().map(|contender| contender.name());
    let header = ["Load", "Native, ns"].into_iter().chain(rivals).chain(["Added, ns", "Speed-up"]);
    let mut table = Table::new("wasi-io", header);
    let mut runners = contenders.map(|contender| LazyCell::new(move || contender.runner(folder)));
    for load @ (name, _) in LOADS {
        let run = |index: usize, count| (*runners[index])(load, count);
        let Some(times) = race(criterion, name, &contenders, run) else {
            *complete = false;
            continue;
        };
        let ratio = |contender, baseline| times.ratio(contender, baseline, |&time| time);
        let nanos = times.median(native, |&time| time);
        let mut row = vec![(*name).to_owned(), format!("{nanos:.0}")];
        row.extend((1..contenders.len()).map(|rival| format!("{:.2}", ratio(rival, native))));
        row.push(format!("{:+.0}", nanos * (ratio(thinwall, native) - 1.0)));
        row.push(format!("{:.2}", ratio(blocking, thinwall)));
        table.push(row);
    }
    table
}

fn start(criterion: &mut Criterion, complete: &mut bool) -> Table {
    let contenders = STARTERS.map(|(contender, _)| contender);
    let starters = STARTERS.map(|(_, starter)| LazyCell::new(starter));
    let run = |index: usize, count| (0..count).for_each(|_| (*starters[index])());

    let mut table = Table::new("wasi-start", ["Embedding", "µs", "Ratio"]);
    let Some(times) = race(criterion, "start", &contenders, run) else {
        *complete = false;
        return table;
    };
    for (index, contender) in contenders.iter().enumerate() {
        table.push([
            contender.name().to_owned(),
            format!("{:.1}", times.median(index, |&time| time) / 1e3),
            format!("{:.2}", times.ratio(index, 0, |&time| time)),
        ]);
    }
    table
}

fn main() {
    let mut criterion = quick_criterion(Duration::from_millis(100), Duration::from_millis(400));
    // Each contender keeps a thousand descriptors open.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    // The threads of wasmtime-wasi inherit this, which spares it waking another core.
    pin_to(sched_getcpu());

    let (folder, mut complete) = (native::folder(), true);
    let calls = calls(&mut criterion, folder.path(), &mut complete);
    let start = start(&mut criterion, &mut complete);
    criterion.final_summary();
    report(&[calls, start], complete, env!("CARGO_TARGET_TMPDIR"));
}
