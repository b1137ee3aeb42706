//! Lua, SQLite and zstd: what a timeout costs beside stock Wasmtime, and how near to native code
//! each back end gets.
//!
//! The tables at the end come from short, alternating turns, not from criterion's samples. A
//! benchmark is named `TABLE/PROGRAM/CONTENDER`, and the filter `^programs/lua/` builds and measures
//! one row.

mod contenders;
#[path = "../precompiled/mod.rs"]
mod precompiled;
mod wasmer;

use std::cell::LazyCell;
use std::time::Duration;

use anyhow::{Result, ensure};
use criterion::{Criterion, SamplingMode};
use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};
use thinwall::{Backend, Runtime, Stdio};
use thinwall_benches::programs::{self, Build, Program};
use thinwall_benches::{Rounds, Table, geometric_mean, pin_to, quick_criterion, report};

use crate::contenders::{Contender, Runner};

const TIME_PER_LAYOUT: Duration = Duration::from_secs(3);

/// One table.
struct Comparison {
    name: &'static str,
    /// The first is the baseline.
    contenders: &'static [Contender],
    /// Where code lies changes its speed by more than a timeout may cost, so the figures are means
    /// over this many layouts.
    layouts: usize,
}

const COMPARISONS: [Comparison; 2] = [
    Comparison {
        name: "programs",
        contenders: &[
            Contender::Stock,
            Contender::Native,
            Contender::Control,
            Contender::Epochs,
            Contender::Thinwall,
            Contender::Timeout,
        ],
        // An unoptimised build only shows that the benchmark works.
        layouts: if cfg!(debug_assertions) { 2 } else { 6 },
    },
    Comparison {
        name: "backends",
        contenders: &[
            Contender::Native,
            Contender::Stock,
            Contender::Wasmer,
            Contender::Backend(Backend::Rustc),
            Contender::Backend(Backend::SafeRust),
            Contender::Hardened,
        ],
        // Each takes LLVM minutes.
        layouts: 2,
    },
];

/// A program that is ready to be measured.
struct Subject {
    build: Build,
    load: String,
    /// The native answer.
    expected: u64,
}

impl Subject {
    fn new(program: &'static Program) -> Result<Self> {
        let build = Build::new(program)?;
        let subject = Self { expected: build.native(0)?.run(), build, load: (program.load)() };
        subject.check_command()?;
        Ok(subject)
    }

    /// The command has to give the same answer on Thinwall too, where it is not timed.
    fn check_command(&self) -> Result<()> {
        let mut command = Runtime::new()?.load(self.build.command()?)?.command();
        let output = command.stdin(Stdio::bytes(&*self.load)).output()?;
        let expected = format!("{}\n", self.expected);
        ensure!(output.stdout == expected.as_bytes(), "the answer is {expected}, not {output:?}");
        Ok(())
    }

    /// A runner that checks each answer, and has taken its page faults.
    fn runner(&self, contender: Contender, layout: usize) -> Result<Runner> {
        let (mut run, expected) =
            (contender.runner(&self.build, layout, &self.load)?, self.expected);
        let mut checked = move || {
            let (answer, time) = run();
            assert_eq!(answer, expected, "{} is wrong", contender.name());
            (answer, time)
        };
        checked();
        Ok(Box::new(checked))
    }
}

/// Each runner's seconds of CPU time.
fn race(runners: &mut [Runner]) -> Result<Rounds<f64>> {
    let cores = sched_getaffinity(None)?;
    pin_to(sched_getcpu());
    let rounds =
        Rounds::play(runners.len(), TIME_PER_LAYOUT, |_, at| runners[at]().1.as_secs_f64());
    // The next layout compiles on all cores.
    sched_setaffinity(None, &cores)?;
    Ok(rounds)
}

impl Comparison {
    /// The baseline's milliseconds, and the ratio of each other contender to it, unless the command
    /// line leaves any out.
    fn measure(
        &self,
        criterion: &mut Criterion,
        program: &'static Program,
    ) -> Result<Option<Vec<f64>>> {
        let failed = |error: anyhow::Error| -> ! { panic!("{}: {error:#}", program.name) };
        let subject = LazyCell::new(|| Subject::new(program).unwrap_or_else(|it| failed(it)));
        let mut runners = Vec::new();
        let mut group = criterion.benchmark_group(format!("{}/{}", self.name, program.name));
        group.sampling_mode(SamplingMode::Flat);
        for &contender in self.contenders {
            let mut runner = None;
            group.bench_function(contender.name(), |bencher| {
                let new = || subject.runner(contender, 0).unwrap_or_else(|it| failed(it));
                bencher.iter(runner.get_or_insert_with(new));
            });
            runners.extend(runner);
        }
        group.finish();
        if runners.len() < self.contenders.len() {
            return Ok(None);
        }

        let mut layouts = vec![race(&mut runners)?];
        for layout in 1..self.layouts {
            runners.clear();
            for &contender in self.contenders {
                runners.push(subject.runner(contender, layout)?);
            }
            layouts.push(race(&mut runners)?);
        }
        let figure = |rounds: &Rounds<f64>, contender| match contender {
            0 => rounds.median(0, |time| time * 1e3),
            _ => rounds.ratio(contender, 0, |&time| time),
        };
        let mean = |at| geometric_mean(&Vec::from_iter(layouts.iter().map(|it| figure(it, at))));
        Ok(Some((0..runners.len()).map(mean).collect()))
    }

    /// Clears `complete` if the command line leaves anything out.
    fn table(&self, criterion: &mut Criterion, complete: &mut bool) -> Result<Table> {
        let baseline = format!("{}, ms", self.contenders[0].name());
        let rivals = self.contenders[1..].iter().map(|contender| contender.name());
        let mut table = Table::new(self.name, ["Program", &baseline].into_iter().chain(rivals));
        let mut rows = Vec::new();
        for program in programs::ALL {
            let Some(row) = self.measure(criterion, program)? else { continue };
            let ratios = row[1..].iter().map(|ratio| format!("{ratio:.3}"));
            table.push(
                [program.name.to_owned(), format!("{:.1}", row[0])].into_iter().chain(ratios),
            );
            rows.push(row);
        }
        if rows.len() == programs::ALL.len() {
            let mean = |at: usize| geometric_mean(&Vec::from_iter(rows.iter().map(|row| row[at])));
            let means = (1..self.contenders.len()).map(|at| format!("{:.3}", mean(at)));
            table.push(["Geometric mean".into(), String::new()].into_iter().chain(means));
        } else {
            *complete = false;
        }
        Ok(table)
    }
}

fn main() -> Result<()> {
    let mut criterion = quick_criterion(Duration::from_millis(50), Duration::from_millis(400));
    for comparison in COMPARISONS {
        let mut complete = true;
        let table = comparison.table(&mut criterion, &mut complete)?;
        report(&[table], complete, env!("CARGO_TARGET_TMPDIR"));
    }
    criterion.final_summary();
    Ok(())
}
