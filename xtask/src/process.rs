//! Running the tools that the chores need.

use std::fmt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The error of a job that lacks a tool, as opposed to one that ran and found a fault.
#[derive(Debug)]
pub struct Unavailable(pub String);

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unavailable {}

/// Ways to run a [`Command`] whose errors name it.
pub trait CommandExt {
    /// Runs the command with its output shown, and fails if it does.
    fn run(&mut self) -> Result<()>;

    /// As `run`, but returns the standard output.
    fn read(&mut self) -> Result<String>;

    /// Whether the command exists and succeeds. Its output is hidden.
    fn works(&mut self) -> bool;

    /// Runs a command that has an alternative, so that a failure is only reported.
    fn attempt(&mut self) -> bool {
        self.run().inspect_err(|error| eprintln!("note: {error:#}")).is_ok()
    }
}

impl CommandExt for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot start `{}`", spell(self)))?;
        ensure!(status.success(), "`{}` failed ({status})", spell(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot start `{}`", spell(self)))?;
        ensure!(output.status.success(), "`{}` failed ({})", spell(self), output.status);
        Ok(String::from_utf8(output.stdout)?)
    }

    fn works(&mut self) -> bool {
        self.output().is_ok_and(|output| output.status.success())
    }
}

/// A command line for messages, without the environment that `Debug` prints.
fn spell(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    let words = program.into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}
