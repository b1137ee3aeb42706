//! What WASI 0.2 costs, beside our preview1 and wasmtime-wasi: single calls, and whole commands.
//!
//! The tables at the end come from short, alternating turns, not from criterion's samples. A
//! benchmark is named `LOAD/CONTENDER`. The filter `^stat/` measures one row, and
//! `^stat/thinwall$` sets up and runs nothing else, for a profiler.

mod calls;
mod commands;
#[path = "../wasi_io/folder.rs"]
mod folder;
mod peer;

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::sched_getcpu;
use thinwall_benches::{pin_to, quick_criterion, report};

const COMPONENT: &[u8] = include_bytes!("../../component/loads.wasm");

fn main() {
    let mut criterion = quick_criterion(Duration::from_millis(100), Duration::from_millis(400));
    // The guest for preview1 keeps a thousand descriptors open.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    // The threads of wasmtime-wasi and of the compilers inherit this.
    pin_to(sched_getcpu());

    let mut complete = true;
    let tables = [calls::measure, commands::small, commands::python]
        .map(|measure| measure(&mut criterion, &mut complete));
    criterion.final_summary();
    report(&tables, complete, env!("CARGO_TARGET_TMPDIR"));
}
