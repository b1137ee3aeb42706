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
mod folder;
mod native;
mod threads;

use std::cell::LazyCell;
use std::path::Path;
use std::time::Duration;

use criterion::Criterion;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::sched_getcpu;
use thinwall_benches::{Table, pin_to, quick_criterion, race, report};

use crate::contender::{Contender, STARTERS};
use crate::native::LOADS;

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
        let Some(times) = race(criterion, name, &contenders.map(Contender::name), run) else {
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
    let Some(times) = race(criterion, "start", &contenders.map(Contender::name), run) else {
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
    let (folder, mut complete) = (folder::create(), true);
    let parallel = threads::parallel(&mut criterion, folder.path(), &mut complete);
    // The threads of wasmtime-wasi inherit this, which spares it waking another core.
    pin_to(sched_getcpu());

    let calls = calls(&mut criterion, folder.path(), &mut complete);
    let start = start(&mut criterion, &mut complete);
    let threads = threads::calls(&mut criterion, folder.path(), &mut complete);
    criterion.final_summary();
    report(&[calls, start, threads, parallel], complete, env!("CARGO_TARGET_TMPDIR"));
}
