//! One turn of one strategy: threads that each run instance after instance.

use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::Context;
use thinwall::{Command, ExitStatus};

use crate::status::{self, CANNOT_START};

/// The times of one instance.
pub(super) struct Run {
    pub(super) instantiate: Duration,
    pub(super) run: Duration,
}

/// The times of all the instances in one turn.
pub(super) struct Turn {
    pub(super) runs: Vec<Run>,
    /// From the common start to the end of the last run.
    pub(super) elapsed: Duration,
}

/// Why a strategy has no result.
#[derive(PartialEq)]
pub(super) struct Failure {
    pub(super) cause: String,
    /// The exit status for the command.
    pub(super) code: u8,
}

impl Failure {
    pub(super) fn never_ran(error: impl Into<anyhow::Error>) -> Self {
        Self { cause: format!("{:#}", error.into()), code: CANNOT_START }
    }

    fn ended(exit: &ExitStatus) -> Self {
        let hint = if exit.code().is_some() { "; `thinwall run` shows its output" } else { "" };
        Self { cause: format!("{exit:#}{hint}"), code: status::code(exit) }
    }
}

/// Takes one turn: every thread runs one instance, and then more until `length` has passed.
pub(super) fn take(command: &Command, threads: u16, length: Duration) -> Result<Turn, Failure> {
    // The threads wait for this to be set. A barrier would hang if a thread could not be made.
    let common_start = OnceLock::<Instant>::new();
    let failure = OnceLock::new();
    let work = || {
        let start = common_start.wait();
        let mut turn = Turn { runs: Vec::new(), elapsed: Duration::ZERO };
        while failure.get().is_none() && (turn.runs.is_empty() || turn.elapsed < length) {
            match run_once(command) {
                Ok(run) => turn.runs.push(run),
                Err(cause) => drop(failure.set(cause)),
            }
            turn.elapsed = start.elapsed();
        }
        turn
    };

    let mut whole = Turn { runs: Vec::new(), elapsed: Duration::ZERO };
    thread::scope(|scope| {
        let spawn = |_| {
            let worker = thread::Builder::new().spawn_scoped(scope, work);
            let worker = worker.context("cannot start a thread");
            worker.map_err(|error| failure.set(Failure::never_ran(error))).ok()
        };
        let workers: Vec<_> = (0..threads).map_while(spawn).collect();
        common_start.get_or_init(Instant::now);
        for worker in workers {
            let part = worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
            whole.runs.extend(part.runs);
            whole.elapsed = whole.elapsed.max(part.elapsed);
        }
    });
    failure.into_inner().map_or(Ok(whole), Err)
}

fn run_once(command: &Command) -> Result<Run, Failure> {
    let start = Instant::now();
    let mut child = command.spawn().map_err(Failure::never_ran)?;
    let spawned = Instant::now();
    let exit = child.wait().map_err(Failure::never_ran)?;
    let run = Run { instantiate: spawned - start, run: spawned.elapsed() };
    if exit.success() { Ok(run) } else { Err(Failure::ended(&exit)) }
}
