//! Lua, SQLite and zstd: natively, on stock Wasmtime, and on Thinwall with and without a timeout.
//!
//! The table at the end comes from short, alternating turns, not from criterion's samples.
//! A benchmark is named `PROGRAM/CONTENDER`, and the filter `^lua/` builds and measures one row.

mod contenders;

use std::cell::LazyCell;
use std::time::Duration;

use anyhow::{Result, ensure};
use criterion::{Criterion, SamplingMode};
use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use thinwall::{Runtime, Stdio};
use thinwall_benches::programs::{self, Build, Program};
use thinwall_benches::{Rounds, Table, geometric_mean, pin_to, report};

use crate::contenders::{NAMES, NATIVE, Runner, runners};

/// Where code lies changes its speed by more than a timeout may cost, so the figures are means over
/// several layouts. An unoptimised build only shows that the benchmark works.
const LAYOUTS: usize = if cfg!(debug_assertions) { 2 } else { 6 };
const TIME_PER_LAYOUT: Duration = Duration::from_secs(3);

/// A program that is ready to be measured.
struct Subject {
    build: Build,
    load: String,
    /// The native answer.
    expected: u64,
    /// The contenders in the first layout.
    runners: [Runner; NAMES.len()],
}

impl Subject {
    fn new(program: &'static Program) -> Result<Self> {
        let build = Build::new(program)?;
        let load = (program.load)();
        let mut runners = runners(&build, 0, &load)?;
        let subject = Self { expected: runners[NATIVE](), build, load, runners };
        subject.check_command()?;
        Ok(subject)
    }

    /// The command is not timed, but has to give the same answer.
    fn check_command(&self) -> Result<()> {
        let mut command = Runtime::new()?.load(self.build.command()?)?.command();
        let output = command.stdin(Stdio::bytes(&*self.load)).output()?;
        let expected = format!("{}\n", self.expected);
        ensure!(output.stdout == expected.as_bytes(), "the answer is {expected}, not {output:?}");
        Ok(())
    }

    fn run(&mut self, contender: usize) {
        assert_eq!(self.runners[contender](), self.expected, "{} is wrong", NAMES[contender]);
    }

    /// Each contender's seconds of CPU time in the current layout.
    fn race(&mut self) -> Result<Rounds<f64>> {
        let cores = sched_getaffinity(None)?;
        pin_to(sched_getcpu());
        // The first run takes the page faults.
        (0..NAMES.len()).for_each(|contender| self.run(contender));
        let rounds = Rounds::play(NAMES.len(), TIME_PER_LAYOUT, |_, contender| {
            let start = cpu_time();
            self.run(contender);
            (cpu_time() - start).as_secs_f64()
        });
        // The next layout compiles on all cores.
        sched_setaffinity(None, &cores)?;
        Ok(rounds)
    }

    /// The baseline's milliseconds, and the ratio of each other contender to it.
    fn figures(&mut self) -> Result<Vec<String>> {
        let mut layouts = vec![self.race()?];
        for layout in 1..LAYOUTS {
            self.runners = runners(&self.build, layout, &self.load)?;
            layouts.push(self.race()?);
        }
        let mean = |figure: &dyn Fn(&Rounds<f64>) -> f64| {
            geometric_mean(&Vec::from_iter(layouts.iter().map(figure)))
        };
        let millis = format!("{:.1}", mean(&|rounds| rounds.median(0, |time| time * 1e3)));
        let ratio = |rival| format!("{:.3}", mean(&|rounds| rounds.ratio(rival, 0, |&time| time)));
        Ok([millis].into_iter().chain((1..NAMES.len()).map(ratio)).collect())
    }
}

/// That of the whole process, so that a thread which keeps time counts too.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

/// The program's figures, unless the command line leaves any contender out.
fn measure(criterion: &mut Criterion, program: &'static Program) -> Result<Option<Vec<String>>> {
    let mut subject = LazyCell::new(|| {
        Subject::new(program).unwrap_or_else(|error| panic!("{}: {error:#}", program.name))
    });
    let mut selected = [false; NAMES.len()];
    let mut group = criterion.benchmark_group(program.name);
    group.sampling_mode(SamplingMode::Flat);
    for (contender, name) in NAMES.into_iter().enumerate() {
        group.bench_function(name, |bencher| {
            selected[contender] = true;
            let subject = &mut *subject;
            bencher.iter(|| subject.run(contender));
        });
    }
    group.finish();
    (!selected.contains(&false)).then(|| subject.figures()).transpose()
}

fn main() -> Result<()> {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(50))
        .measurement_time(Duration::from_millis(400))
        .sample_size(10)
        .nresamples(10_000)
        .configure_from_args();
    let mut table =
        Table::new("programs", ["Program", "Stock, ms"].iter().chain(&NAMES[1..]).copied());
    let mut complete = true;
    for program in programs::ALL {
        match measure(&mut criterion, program)? {
            Some(figures) => table.push([program.name.to_owned()].into_iter().chain(figures)),
            None => complete = false,
        }
    }
    criterion.final_summary();
    report(&[table], complete, env!("CARGO_TARGET_TMPDIR"));
    Ok(())
}
