//! The order in which things are measured.
//!
//! Strategies take turns, and each round starts with the next one, so that a
//! machine that warms up or gets busy slows them all alike.

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use thinwall::{Bounds, Command, Runtime};

use super::progress::Progress;
use super::results::Results;
use super::samples::Row;
use super::turn::{self, Failure, Turn};
use super::{Bench, distinct, on_threads, printable};
use crate::report;

/// One invocation of `thinwall bench`: every file, under every strategy and number of threads.
pub(super) struct Experiment<'a> {
    options: &'a Bench,
    runtimes: &'a [(Bounds, Runtime)],
    results: Results<'a>,
    progress: Progress,
    /// The exit status of the first failure, which becomes the command's.
    first_failure: Option<u8>,
}

/// One file under one strategy.
struct Entrant<'a> {
    bounds: Bounds,
    runtime: &'a Runtime,
    command: Option<Command>,
    compiles: Vec<Duration>,
    turns: Vec<Turn>,
    failure: Option<Failure>,
}

impl<'a> Experiment<'a> {
    pub(super) fn new(
        options: &'a Bench,
        runtimes: &'a [(Bounds, Runtime)],
        results: Results<'a>,
    ) -> Self {
        let rounds = options.compiles as usize + options.threads.len() * turns(options);
        let progress = Progress::new(options.files.len().saturating_mul(rounds));
        Self { options, runtimes, results, progress, first_failure: None }
    }

    pub(super) fn run(mut self) -> Result<ExitCode> {
        let measured = self.options.files.iter().try_for_each(|file| self.measure(file));
        // The files are worth having even if a stream has failed.
        measured.and(self.results.save(true))?;
        Ok(self.first_failure.unwrap_or(0).into())
    }

    fn measure(&mut self, file: &'a Path) -> Result<()> {
        let options = self.options;
        let name = printable(file);
        let mut entrants: Vec<_> =
            self.runtimes.iter().map(|(bounds, runtime)| Entrant::new(*bounds, runtime)).collect();

        self.interleave(&name, &mut entrants, options.compiles as usize, |entrant| {
            let start = Instant::now();
            let program =
                entrant.runtime.load_checked(file, |_, _| false).map_err(Failure::never_ran)?;
            entrant.compiles.push(start.elapsed());
            entrant.command = Some(options.command(&program));
            Ok(())
        });

        for &threads in &options.threads {
            let subject = format!("{name} {}", on_threads(threads));
            self.interleave(&subject, &mut entrants, turns(options), |entrant| {
                let command = entrant.command.as_ref().expect("it compiled, or it would be out");
                entrant.turns.push(turn::take(command, threads, options.turn)?);
                Ok(())
            });
            for Entrant { bounds, compiles, turns, .. } in &mut entrants {
                let measured = &turns[options.warmup as usize..];
                self.results.add(Row::new(file, *bounds, threads, compiles, measured))?;
                turns.clear();
            }
            self.results.save(false)?;
        }
        Ok(())
    }

    /// Takes each entrant through `step` once a round, and removes those that fail.
    fn interleave(
        &mut self,
        subject: &str,
        entrants: &mut Vec<Entrant<'_>>,
        rounds: usize,
        step: impl Fn(&mut Entrant<'_>) -> Result<(), Failure>,
    ) {
        for round in 0..rounds {
            let count = entrants.len();
            for place in 0..count {
                let entrant = &mut entrants[(round + place) % count];
                self.progress.show(format_args!("{:<8} {subject}", entrant.bounds));
                entrant.failure = step(entrant).err();
            }
            self.progress.advance();
            self.report_failures(subject, entrants);
            entrants.retain(|entrant| entrant.failure.is_none());
        }
        self.progress.clear();
    }

    /// Prints each distinct failure once, so that a guest that is simply broken does not get a
    /// message for each strategy.
    fn report_failures(&mut self, subject: &str, entrants: &[Entrant<'_>]) {
        for failure in distinct(entrants.iter().filter_map(|entrant| entrant.failure.as_ref())) {
            let alike = entrants.iter().filter(|entrant| entrant.failure.as_ref() == Some(failure));
            let names: Vec<_> = alike.map(|entrant| entrant.bounds.name()).collect();
            self.progress.clear();
            report(format_args!("{subject} under {}: {}", names.join(", "), failure.cause));
            self.first_failure.get_or_insert(failure.code);
        }
    }
}

impl<'a> Entrant<'a> {
    fn new(bounds: Bounds, runtime: &'a Runtime) -> Self {
        Self { bounds, runtime, command: None, compiles: vec![], turns: vec![], failure: None }
    }
}

fn turns(options: &Bench) -> usize {
    options.warmup as usize + options.iterations as usize
}
