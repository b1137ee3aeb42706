//! What wasi-threads costs a call, and what a second thread gains.

use std::cell::LazyCell;
use std::path::Path;

use criterion::Criterion;
use thinwall::Mount;
use thinwall_benches::{Table, race};

use crate::contender::{Contender, command};
use crate::native::LOADS;

/// The loads of threads.wat. Each has a name, an export, and a count for one repetition.
const PARALLEL: [(&str, &str, u32); 3] =
    [("compute", "compute", 20_000_000), ("seek", "seek", 100_000), ("spawn-join", "compute", 1)];

/// The loads of `wasi-io`, in a plain guest and in one with two threads.
pub(crate) fn calls(criterion: &mut Criterion, folder: &Path, complete: &mut bool) -> Table {
    let contenders = [Contender::Thinwall, Contender::Threaded];
    let mut table =
        Table::new("wasi-threads", ["Load", "Plain, ns", "With threads, ns", "Added, ns"]);
    let mut runners = contenders.map(|contender| LazyCell::new(move || contender.runner(folder)));
    for load @ (name, _) in LOADS {
        let run = |index: usize, count| (*runners[index])(load, count);
        let names = contenders.map(Contender::name);
        let Some(times) = race(criterion, &format!("threads-{name}"), &names, run) else {
            *complete = false;
            continue;
        };
        let [plain, threaded] =
            [0, 1].map(|index| format!("{:.0}", times.median(index, |&time| time)));
        let added = format!("{:+.0}", times.difference(1, 0, |&time| time));
        table.push([(*name).to_owned(), plain, threaded, added]);
    }
    table
}

/// One thread, and two that each do as much. This needs two cores.
pub(crate) fn parallel(criterion: &mut Criterion, folder: &Path, complete: &mut bool) -> Table {
    let mut table = Table::new("wasi-parallel", ["Load", "One thread, µs", "Two threads, µs"]);
    let mut instance = LazyCell::new(|| {
        command(include_str!("threads.wat")).mount(Mount::dir(folder, "/")).instantiate().unwrap()
    });
    for (name, export, work) in PARALLEL {
        let run = |index: usize, count| {
            (0..count).for_each(|_| instance.call(export, ([1, 2][index], work)).unwrap());
        };
        let Some(times) = race(criterion, &format!("threads-two-{name}"), &["one", "two"], run)
        else {
            *complete = false;
            continue;
        };
        let [one, two] =
            [0, 1].map(|index| format!("{:.0}", times.median(index, |&time| time) / 1e3));
        table.push([name.to_owned(), one, two]);
    }
    table
}
