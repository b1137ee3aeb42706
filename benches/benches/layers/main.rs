//! What a layer adds to a call, beside the same guest without one.

#[path = "../linux_guest/mod.rs"]
mod linux_guest;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use criterion::Criterion;
use rustix::thread::sched_getcpu;
use thinwall::layers::Profiler;
use thinwall::{Call, Command, Errno, Layer, Next, Runtime, Syscall, SyscallSet};
use thinwall_bench_guests::LOADS;
use thinwall_benches::{Rounds, Table, bench_if_selected, pin_to, report};

use self::linux_guest::Guest;

const CALLS_PER_TURN: u32 = 2000;
const TIME_PER_CALL: Duration = Duration::from_secs(3);

/// Those of the Linux guest, and then those of WASI.
const CALLS: [&str; 8] =
    ["getpid", "read", "lseek", "fstat", "writev", "stat", "fd_write", "fd_seek"];

/// The syscalls that those become.
const SYSCALLS: [Syscall; 7] = {
    use Syscall::*;
    [getpid, read, lseek, fstat, writev, newfstatat, write]
};

type AddLayers = for<'a> fn(&Runtime, &'a mut Command) -> &'a mut Command;

/// The first is the baseline. The second is the same again, and so shows the noise.
const STACKS: [(&str, AddLayers); 7] = [
    ("No layer", |_, command| command),
    ("None again", |_, command| command),
    ("Not asked for", |_, command| command.layer(Passes([Syscall::socket].into()))),
    ("Passed on", |_, command| command.layer(Passes(SYSCALLS.into()))),
    ("By four", |_, command| (0..4).fold(command, |it, _| it.layer(Passes(SYSCALLS.into())))),
    ("Profiler", |_, command| command.layer(Profiler::new())),
    ("Wasm layer", |runtime, command| command.layer(runtime.load_layer_bytes(passes()).unwrap())),
];

struct Passes(SyscallSet);

impl Layer for Passes {
    type State = ();

    fn syscalls(&self) -> SyscallSet {
        self.0
    }

    fn call(&self, (): &(), call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        next.run(call)
    }
}

/// The same as a module.
fn passes() -> String {
    let import = |syscall: Syscall| {
        let params = syscall.kinds().iter().map(|it| if it.is_wide() { "i64 " } else { "i32 " });
        let ty = format!("(param {}) (result i64)", params.collect::<String>());
        let args: String = (0..syscall.kinds().len()).map(|n| format!("(local.get {n})")).collect();
        (
            format!(r#"(import "wali.guest" "SYS_{syscall}" (func ${syscall} {ty}))"#),
            format!(r#"(func (export "wali#SYS_{syscall}") {ty} (call ${syscall} {args}))"#),
        )
    };
    let (imports, exports): (String, String) = SYSCALLS.into_iter().map(import).unzip();
    format!(r#"(module {imports} {exports} (memory (export "memory") 1))"#)
}

/// Both guests, under one stack.
struct Contender {
    linux: Guest,
    wasi: thinwall::Instance,
}

impl Contender {
    fn new(runtime: &Runtime, add: AddLayers, file: &Path) -> Self {
        let linux = Guest::start(add(runtime, &mut Guest::command(runtime)), file);
        let mut wasi = runtime.load_bytes(include_bytes!("guest.wat")).unwrap().command();
        wasi.stdin(File::open(file).unwrap()).stdout(File::create("/dev/null").unwrap());
        Self { linux, wasi: add(runtime, &mut wasi).instantiate().unwrap() }
    }

    fn time(&mut self, call: &str, count: u64) -> Duration {
        if let Some(load) = LOADS.iter().position(|(name, _)| *name == call) {
            return Duration::from_nanos(self.linux.time(load, count));
        }
        let start = Instant::now();
        self.wasi.call::<u32, ()>(call, count.try_into().unwrap()).unwrap();
        start.elapsed()
    }
}

fn main() {
    // The guests' threads inherit this.
    pin_to(sched_getcpu());

    let (runtime, mut file) = (Runtime::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
    file.write_all(&[0; 4096]).unwrap();
    let mut contenders = STACKS.map(|(_, add)| Contender::new(&runtime, add, file.path()));

    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(300))
        .nresamples(10_000)
        .configure_from_args();
    let mut table = Table::new("layers", ["Call"].into_iter().chain(STACKS.map(|(name, _)| name)));
    let mut complete = true;
    for call in CALLS {
        let (mut group, mut selected) = (criterion.benchmark_group(call), false);
        for ((name, _), contender) in STACKS.iter().zip(&mut contenders) {
            selected |= bench_if_selected(&mut group, name, |bencher| {
                bencher.iter_custom(|count| contender.time(call, count));
            });
        }
        group.finish();
        complete &= selected;
        if selected {
            let rounds = Rounds::play(STACKS.len(), TIME_PER_CALL, |_, stack| {
                let time = contenders[stack].time(call, CALLS_PER_TURN.into());
                time.as_secs_f64() * 1e9 / f64::from(CALLS_PER_TURN)
            });
            let added = |stack| format!("{:+.0}", rounds.difference(stack, 0, |time| *time));
            let first = [call.into(), format!("{:.0}", rounds.median(0, |time| *time))];
            table.push(first.into_iter().chain((1..STACKS.len()).map(added)));
        }
    }
    criterion.final_summary();
    report(&[table], complete, env!("CARGO_TARGET_TMPDIR"));
}
