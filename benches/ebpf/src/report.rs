//! The views of the runtimes, side by side.

use std::collections::BTreeSet;
use std::iter;

use super::table;
use super::view::{Tallies, Tally, View};

const NOTES: &str = "\
Probes inflate these times. A call of the host fires two and a syscall two more, which can cost far
more than the call itself. Counts and bytes are exact. Times are by the wall clock, summed over
the guest's threads. The kernel's is that of syscalls, waits included; a page fault is charged to
the code that takes it. The host's is that of host functions, less their syscalls.
";

const WASI_NOTES: &str = "\
Thinwall's WASI module is JIT code, which uprobes cannot reach. From outside, it is part of the time
in Wasm, its functions cannot be told apart, and the host is the interface below it. Compiling it is
part of start-up. wasmtime-wasi runs in its blocking mode, which is its fastest.
";

type Views<'a> = [(&'a str, View)];
type Column = (&'static str, fn(&Tally) -> String);

const COUNT: Column = ("count", |tally| tally.count.to_string());
const BYTES: Column = ("bytes", |tally| tally.bytes.map(|n| n.to_string()).unwrap_or_default());
const TIME: Column = ("ms", |tally| milliseconds(tally.ns));

pub(super) fn render(views: &Views<'_>, is_wasi: bool) -> String {
    let all = [COUNT, BYTES, TIME];
    let parts = [
        Some(breakdown(views)),
        tallies("WASI, with syscalls", views, |view| &view.wasi, &[COUNT, TIME]),
        tallies("Syscalls of the run", views, |view| &view.syscalls, &all),
        tallies("Other threads and programs", views, |view| &view.helper_syscalls, &all),
        Some(NOTES.to_owned()),
        is_wasi.then(|| WASI_NOTES.to_owned()),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("\n")
}

fn breakdown(views: &Views<'_>) -> String {
    let row = |label: &str, cell: &dyn Fn(&(&str, View)) -> String| {
        iter::once(label.to_owned()).chain(views.iter().map(cell)).collect()
    };
    let time = |label, ns: fn(&View) -> u64| row(label, &|(_, view)| milliseconds(ns(view)));
    table::render(&[
        row("", &|(name, _)| name.to_string()),
        time("Start-up, ms", |view| view.startup),
        time("  load", |view| view.load),
        time("  compile", |view| view.compile),
        time("  instantiate", |view| view.instantiate),
        time("  other", |view| view.startup - view.load - view.compile - view.instantiate),
        time("Run, ms", |view| view.wasm + view.host + view.kernel),
        time("  Wasm", |view| view.wasm),
        time("  host", |view| view.host),
        time("  kernel", |view| view.kernel),
        row("Calls of the host", &|(_, view)| view.host_calls.to_string()),
    ])
}

/// A table of the runtimes that have any such tallies.
fn tallies(
    title: &str,
    views: &Views<'_>,
    select: fn(&View) -> &Tallies,
    columns: &[Column],
) -> Option<String> {
    let selected = views.iter().map(|(runtime, view)| (*runtime, select(view)));
    let selected = Vec::from_iter(selected.filter(|(_, tallies)| !tallies.is_empty()));
    let names = BTreeSet::from_iter(selected.iter().flat_map(|(_, tallies)| tallies.keys()));

    let mut rows = vec![vec![String::new()], vec![title.to_owned()]];
    rows.extend(names.iter().map(|name| vec![format!("  {name}")]));
    for (runtime, tallies) in selected {
        for (index, (heading, cell)) in columns.iter().enumerate() {
            let headings = [if index == 0 { runtime } else { "" }, heading].map(str::to_owned);
            let cells = names.iter().map(|name| tallies.get(*name).map(cell).unwrap_or_default());
            for (row, cell) in rows.iter_mut().zip(headings.into_iter().chain(cells)) {
                row.push(cell);
            }
        }
    }
    (!names.is_empty()).then(|| table::render(&rows))
}

fn milliseconds(ns: u64) -> String {
    format!("{:.3}", ns as f64 / 1e6)
}
