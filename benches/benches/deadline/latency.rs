//! Guests that never finish: how long after the deadline the embedder has the status.

use std::time::{Duration, Instant};

use criterion::Criterion;
use thinwall::{Command, Isolation, Runtime};
use thinwall_benches::Table;

const TIMEOUT: Duration = Duration::from_millis(2);
const SAMPLES: usize = 1000;

const WASI: &str = r#"(import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
    (func $sleep (i64.store (i32.const 88) (i64.const 3600_000_000_000))
        (drop (call $poll (i32.const 64) (i32.const 128) (i32.const 1) (i32.const 16))))"#;
const LINUX: &str = r#"(import "wali" "SYS_pause" (func $sleep))"#;

/// Makes one attempt, and returns how late it has ended.
type Attempt = Box<dyn Fn() -> Duration>;

fn lateness(wait: impl FnOnce()) -> Duration {
    let start = Instant::now();
    wait();
    start.elapsed().saturating_sub(TIMEOUT)
}

fn attempt(command: Command, isolation: Option<Isolation>) -> Attempt {
    Box::new(move || match isolation {
        // A process's clock starts once it has been set up, which is when `spawn` returns.
        Some(Isolation::Process) => {
            let mut child = command.spawn().unwrap();
            lateness(|| assert!(child.wait().unwrap().timed_out()))
        }
        _ => lateness(|| assert!(command.status().unwrap().timed_out())),
    })
}

pub(crate) fn table(criterion: &mut Criterion, complete: &mut bool) -> Table {
    let runtime = Runtime::new().unwrap();
    let mut attempts: Vec<(String, Attempt)> =
        vec![("A native sleep".into(), Box::new(|| lateness(|| std::thread::sleep(TIMEOUT))))];
    for (kind, fields, isolation) in [
        ("WASI", WASI, None),
        ("Linux thread", LINUX, Some(Isolation::Thread)),
        ("Linux process", LINUX, Some(Isolation::Process)),
    ] {
        for (state, main) in [("computing", "(loop (br 0))"), ("blocked", "(call $sleep)")] {
            let module = format!(
                r#"(module {fields} (memory (export "memory") 1) (func (export "_start") {main}))"#
            );
            let mut command = runtime.load_bytes(module).unwrap().command();
            command.timeout(TIMEOUT).linux(isolation.unwrap_or(Isolation::Thread));
            attempts.push((format!("{kind}, {state}"), attempt(command, isolation)));
        }
    }

    let mut group = criterion.benchmark_group("latency");
    attempts.retain(|(name, attempt)| {
        let mut selected = false;
        group.bench_function(name, |bencher| {
            selected = true;
            bencher.iter(attempt);
        });
        *complete &= selected;
        selected
    });
    group.finish();

    // They take turns, so that a stall of the machine can hit any of them.
    let mut samples = vec![Vec::new(); attempts.len()];
    for _ in 0..SAMPLES {
        samples
            .iter_mut()
            .zip(&attempts)
            .for_each(|(samples, (_, attempt))| samples.push(attempt()));
    }
    let mut table =
        Table::new("deadline-latency", ["Guest", "Median, ms", "99th percentile, ms", "Worst, ms"]);
    for ((name, _), mut samples) in attempts.into_iter().zip(samples) {
        samples.sort();
        let millis = [SAMPLES / 2, SAMPLES * 99 / 100, SAMPLES - 1]
            .map(|rank| format!("{:.2}", samples[rank].as_secs_f64() * 1e3));
        table.push([name].into_iter().chain(millis));
    }
    table
}
