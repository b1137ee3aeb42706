//! `thinwall bench`: its options, and what they set up.

mod chart;
mod csv;
mod experiment;
mod progress;
mod results;
mod samples;
mod table;
mod turn;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use thinwall::abi::MODULE;
use thinwall::{Bounds, Command, Program, Runtime};

use self::experiment::Experiment;
use self::results::Results;
use crate::bounds::{self, Choice};
use crate::{guest, loading, report, status};

/// Times programs under each bounds-check strategy and number of threads.
///
/// Reports the median times to compile, instantiate and run, and the throughput.
/// The code has stop checks only with --timeout or --max-cpu.
/// A guest's standard streams are null, and it has to exit with status 0. If one
/// fails, the rest are still measured, and the status is that of the first failure.
#[derive(clap::Args)]
pub(crate) struct Bench {
    /// The strategies to compare
    #[arg(long, value_name = "STRATEGY,...", value_delimiter = ',', default_value = "all")]
    #[arg(value_parser = bounds::one_or_all())]
    bounds: Vec<Choice>,

    /// How many instances run at once
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1")]
    #[arg(value_parser = value_parser!(u16).range(1..=4096))]
    threads: Vec<u16>,

    /// Write the results as CSV; - is standard output, in place of the table
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,

    /// Draw the results as SVG; - is standard output, in place of the table
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,

    /// Measured turns for each strategy
    #[arg(long, value_name = "N", default_value = "10", value_parser = value_parser!(u32).range(1..))]
    iterations: u32,

    /// Turns before those, which are not measured
    #[arg(long, value_name = "N", default_value = "2")]
    warmup: u32,

    /// How long a turn keeps starting instances; with 0s, each thread runs one
    #[arg(long, value_name = "DURATION", default_value = "20ms")]
    #[arg(value_parser = humantime::parse_duration)]
    turn: Duration,

    /// How often a file is compiled for each strategy
    #[arg(long, value_name = "N", default_value = "3", value_parser = value_parser!(u32).range(1..))]
    compiles: u32,

    #[command(flatten)]
    linux: guest::Linux,

    #[command(flatten)]
    guest: guest::Options,

    #[command(flatten)]
    limits: loading::RunLimits,

    /// Map a new memory for each instance instead of reusing one
    #[arg(long)]
    no_pool: bool,

    /// Do not back large memories with huge pages
    #[arg(long)]
    no_huge_pages: bool,

    /// The modules, in binary or as text
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Arguments for every guest
    #[arg(value_name = "ARG", last = true)]
    args: Vec<OsString>,
}

impl Bench {
    pub(crate) fn execute(mut self) -> Result<ExitCode> {
        self.threads = distinct(self.threads);
        self.files = distinct(self.files);
        for file in &self.files {
            self.check(file)?;
        }
        let results = Results::new(&self)?;
        Experiment::new(&self, &self.runtimes()?, results).run()
    }

    /// Finds, without compiling, the mistakes that should not wait for a file's turn.
    fn check(&self, file: &Path) -> Result<()> {
        ensure!(
            fs::metadata(file).ok().is_none_or(|metadata| metadata.is_file()),
            "{} is not a regular file, and it has to be read once for each compilation",
            printable(file)
        );
        let inspection = self.limits.builder().inspect(file)?;
        let uses_linux = inspection.syscalls().iter().next().is_some()
            || inspection.other_imports().any(|(module, _)| module == MODULE);
        if uses_linux && !self.linux.is_granted { Err(status::needs_linux(file)) } else { Ok(()) }
    }

    /// Makes a runtime for each chosen strategy. An unavailable one is left out, unless it was
    /// named.
    fn runtimes(&self) -> Result<Vec<(Bounds, Runtime)>> {
        let chosen = self.bounds.iter().flat_map(|choice| match choice {
            Choice::All => Bounds::ALL.to_vec(),
            Choice::Named(bounds) => vec![*bounds],
        });
        let mut runtimes = Vec::new();
        for bounds in distinct(chosen) {
            match self.runtime(bounds) {
                Err(error) if !self.bounds.contains(&Choice::Named(bounds)) => {
                    report(format_args!("leaving out {bounds}: {error:#}"));
                }
                runtime => {
                    let runtime = runtime.with_context(|| format!("cannot measure {bounds}"))?;
                    runtimes.push((bounds, runtime));
                }
            }
        }
        ensure!(!runtimes.is_empty(), "no strategy is available");
        Ok(runtimes)
    }

    fn runtime(&self, bounds: Bounds) -> Result<Runtime> {
        let mut builder = self.limits.builder();
        builder.bounds(bounds).huge_pages(!self.no_huge_pages);
        builder.interruptible(self.guest.has_time_limit());
        if self.no_pool {
            builder.pool_size(0);
        }
        Ok(builder.build()?)
    }

    fn command(&self, program: &Program) -> Command {
        let mut command = program.command();
        self.guest.apply(command.args(&self.args));
        if self.linux.is_granted {
            command.linux(thinwall::Isolation::Thread);
        }
        command
    }
}

/// Drops repeats, and keeps the order.
fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

/// A file's name with nothing in it that a terminal would act on.
fn printable(file: &Path) -> String {
    // Besides control characters: those that break the line, or change the direction of text.
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let show = |c: char| if acts(c) { c.escape_default().to_string() } else { c.into() };
    file.to_string_lossy().chars().map(show).collect()
}

fn on_threads(threads: u16) -> String {
    format!("on {threads} thread{}", if threads == 1 { "" } else { "s" })
}
