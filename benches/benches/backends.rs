//! The back ends on the kernels, with SIMD and without, and what a call across the boundary costs.
//!
//! The tables at the end come from short, alternating turns, not from criterion's samples.

mod precompiled;

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use rustix::thread::sched_getcpu;
use thinwall::{Backend, Host, Instance, Runtime};
use thinwall_bench_kernels::{Heap, KERNELS};
use thinwall_benches::{
    Rounds, Table, bench_if_selected, geometric_mean, pin_to, quick_criterion, report,
};

use crate::precompiled::precompiled;

const SCALAR: &[u8] = include_bytes!("../kernels/kernels.wasm");
const SIMD: &[u8] = include_bytes!("../kernels/kernels-simd.wasm");

const CALLS: u32 = 10_000;

/// Each export but the last makes as many calls as its parameter says.
const CALLER: &str = r#"(module
    (import "host" "nothing" (func $nothing))
    (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "path_open"
        (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
    (memory (export "memory") 1)
    (func (export "host function") (param $left i32)
        (loop (call $nothing) (br_if 0 (local.tee $left (i32.sub (local.get $left) (i32.const 1))))))
    (func (export "WASI, 4 arguments") (param $left i32)
        (loop (drop (call $write (i32.const 99) (i32.const 0) (i32.const 0) (i32.const 0)))
            (br_if 0 (local.tee $left (i32.sub (local.get $left) (i32.const 1))))))
    (func (export "WASI, 9 arguments") (param $left i32)
        (loop (drop (call $open (i32.const 99) (i32.const 0) (i32.const 0) (i32.const 0)
                (i32.const 0) (i64.const 0) (i64.const 0) (i32.const 0) (i32.const 0)))
            (br_if 0 (local.tee $left (i32.sub (local.get $left) (i32.const 1))))))
    (func (export "export") (param i32)))"#;

const TIME_PER_ROW: Duration = Duration::from_millis(700);

/// An instance on each back end, with a timeout if `timeout` is given.
fn instances(wasm: &[u8], timeout: Option<Duration>) -> Vec<Instance> {
    let instance = |&backend: &Backend| {
        let program = precompiled(Runtime::builder().huge_pages(false), backend, wasm).unwrap();
        let mut command = program.command();
        command.host_fn("host", "nothing", |_: &mut Host<'_>| Ok(()));
        timeout.inspect(|timeout| _ = command.timeout(*timeout));
        command.instantiate().unwrap()
    };
    Backend::ALL.iter().map(instance).collect()
}

/// Each back end's seconds for `turn`, unless the command line leaves any out.
fn race(
    criterion: &mut Criterion,
    name: &str,
    instances: &mut [Instance],
    turn: impl Fn(&mut Instance),
) -> Option<Rounds<f64>> {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    let mut all = true;
    for (backend, instance) in Backend::ALL.iter().zip(&mut *instances) {
        all &= bench_if_selected(&mut group, backend.name(), |it| it.iter(|| turn(instance)));
    }
    group.finish();
    let timed = |_, backend: usize| {
        let start = Instant::now();
        turn(&mut instances[backend]);
        start.elapsed().as_secs_f64()
    };
    all.then(|| Rounds::play(Backend::ALL.len(), TIME_PER_ROW, timed))
}

/// Clears `complete` if the command line leaves anything out, as `calls` does.
fn kernels(
    criterion: &mut Criterion,
    builds: &mut [Vec<Instance>; 2],
    complete: &mut bool,
) -> Table {
    let header = [
        "Kernel",
        "cranelift, ms",
        "rustc",
        "safe-rust",
        "With SIMD: cranelift, ms",
        "rustc",
        "safe-rust",
    ];
    let (mut table, mut rows) = (Table::new("backends-kernels", header), Vec::new());
    for (index, kernel) in (0u32..).zip(KERNELS) {
        let expected = (kernel.run)(Heap::new(&mut Box::new_uninit_slice(Heap::SIZE)));
        let turn =
            |it: &mut Instance| assert_eq!(it.call::<_, u64>("run", index).unwrap(), expected);
        let mut row = Vec::new();
        for (instances, build) in builds.iter_mut().zip(["scalar", "simd"]) {
            if let Some(times) =
                race(criterion, &format!("{}/{build}", kernel.name), instances, turn)
            {
                row.push(times.median(0, |time| time * 1e3));
                row.extend([1, 2].map(|backend| times.ratio(backend, 0, |&time| time)));
            }
        }
        if row.len() == header.len() - 1 {
            table.push(
                [kernel.name.into()].into_iter().chain(row.iter().map(|it| format!("{it:.2}"))),
            );
            rows.push(row);
        }
    }
    *complete &= rows.len() == KERNELS.len();
    if !rows.is_empty() {
        let mean = |at: usize| geometric_mean(&Vec::from_iter(rows.iter().map(|row| row[at])));
        let means = (0..header.len() - 1).map(|at| format!("{:.2}", mean(at)));
        table.push(["Geometric mean".into()].into_iter().chain(means));
    }
    table
}

fn calls(criterion: &mut Criterion, instances: &mut [Instance], complete: &mut bool) -> Table {
    let names = Backend::ALL.iter().map(|backend| backend.name());
    let mut table = Table::new("backends-calls", ["Call, ns"].into_iter().chain(names));
    for name in ["host function", "WASI, 4 arguments", "WASI, 9 arguments", "export"] {
        let (outer, inner) = if name == "export" { (CALLS, 1) } else { (1, CALLS) };
        let turn = |it: &mut Instance| (0..outer).for_each(|_| it.call(name, inner).unwrap());
        let Some(times) = race(criterion, name, instances, turn) else {
            *complete = false;
            continue;
        };
        let nanos = |at| format!("{:.0}", times.median(at, |time| time * 1e9 / f64::from(CALLS)));
        table.push([name.into()].into_iter().chain((0..instances.len()).map(nanos)));
    }
    table
}

fn main() {
    let mut criterion = quick_criterion(Duration::from_millis(20), Duration::from_millis(100));
    // Compiling comes first, while it still has every core.
    let mut builds = [SCALAR, SIMD].map(|wasm| instances(wasm, Some(Duration::from_secs(60))));
    let (mut callers, mut complete) = (instances(CALLER.as_bytes(), None), true);
    pin_to(sched_getcpu());

    let kernels = kernels(&mut criterion, &mut builds, &mut complete);
    let calls = calls(&mut criterion, &mut callers, &mut complete);
    criterion.final_summary();
    report(&[kernels, calls], complete, env!("CARGO_TARGET_TMPDIR"));
}
