//! What the interface adds to a syscall: each call from a guest, beside the
//! same source making it natively.
//!
//! Criterion measures the two sides one after the other, and a machine drifts
//! by more than the difference in that time. So a table at the end compares
//! them in short, alternating turns.

mod linux_guest;

use std::ffi::CString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use criterion::Criterion;
use rustix::thread::sched_getcpu;
use thinwall::Runtime;
use thinwall::wasmtime::{Func, Instance, Module, Store};
use thinwall_bench_guests::{Fixture, LOADS};
use thinwall_benches::{Table, median, pin_to, report};

use self::linux_guest::Guest;

const TURNS: usize = 201;
const CALLS_PER_TURN: u32 = 2000;

/// The least that any interface on Wasmtime could add: a host function that
/// makes `getpid`, and checks nothing.
fn bare_wasmtime() -> impl FnMut(u64) -> u64 {
    let wat = r#"(module (import "" "" (func $getpid (result i32)))
        (func (export "run") (param i64)
            (loop (drop (call $getpid))
                (br_if 0 (i64.ne (i64.const 0) (local.tee 0 (i64.sub (local.get 0) (i64.const 1))))))))"#;
    let mut store = Store::<()>::default();
    let module = Module::new(store.engine(), wat::parse_str(wat).unwrap()).unwrap();
    let getpid = Func::wrap(&mut store, || rustix::process::getpid().as_raw_pid());
    let instance = Instance::new(&mut store, &module, &[getpid.into()]).unwrap();
    let run = instance.get_typed_func::<u64, ()>(&mut store, "run").unwrap();
    move |count| {
        let start = Instant::now();
        run.call(&mut store, count).unwrap();
        start.elapsed().as_nanos().try_into().unwrap()
    }
}

/// A row of the table: the medians of the two sides, and of their difference.
fn compare(
    name: &str,
    native: impl Fn(u64) -> u64,
    mut guest: impl FnMut(u64) -> u64,
) -> [String; 5] {
    let per_call = |nanos: u64| nanos as f64 / f64::from(CALLS_PER_TURN);
    let count = CALLS_PER_TURN.into();
    let (native, guest): (Vec<_>, Vec<_>) =
        (0..TURNS).map(|_| (per_call(native(count)), per_call(guest(count)))).unzip();
    let added = median(guest.iter().zip(&native).map(|(guest, native)| guest - native).collect());
    let (native, guest) = (median(native), median(guest));
    [
        name.to_owned(),
        format!("{native:.0}"),
        format!("{guest:.0}"),
        format!("{added:+.0}"),
        format!("{:.2}", guest / native),
    ]
}

fn main() {
    // The guest's thread inherits this, so both sides run on one core.
    pin_to(sched_getcpu());

    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&[0; 4096]).unwrap();
    let path = CString::new(file.path().as_os_str().as_bytes()).unwrap();
    let native = Fixture::new(&path);
    let mut guest = Guest::start(&mut Guest::command(&Runtime::new().unwrap()), file.path());

    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(500))
        .nresamples(10_000)
        .configure_from_args();
    let mut table =
        Table::new("syscalls", ["Call", "Native, ns", "Guest, ns", "Added, ns", "Ratio"]);
    let mut complete = true;
    for (load, (name, _)) in LOADS.iter().enumerate() {
        let mut selected = false;
        let mut group = criterion.benchmark_group(*name);
        group.bench_function("native", |bencher| {
            bencher.iter_custom(|count| Duration::from_nanos(native.time(load, count)));
        });
        group.bench_function("thinwall", |bencher| {
            selected = true;
            bencher.iter_custom(|count| Duration::from_nanos(guest.time(load, count)));
        });
        group.finish();
        complete &= selected;
        if selected {
            let native = |count| native.time(load, count);
            table.push(compare(name, native, |count| guest.time(load, count)));
            if *name == "getpid" {
                table.push(compare("getpid, bare Wasmtime", native, bare_wasmtime()));
            }
        }
    }
    criterion.final_summary();
    report(&[table], complete, env!("CARGO_TARGET_TMPDIR"));
}
