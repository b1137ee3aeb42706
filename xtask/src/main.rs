//! The repository's chores, run as `cargo xtask <COMMAND>`.

mod generated;
mod guests;
mod process;
mod toolchain;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::generated::Mode;
use crate::workspace::Workspace;

/// Thinwall's chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed .wasm files with the pinned toolchain, and lint their source
    Guests(Mode),
}

impl Task {
    fn run(self) -> Result<()> {
        let workspace = Workspace::load()?;
        match self {
            Self::Guests(mode) => guests::run(&workspace, mode),
        }
    }
}

fn main() -> ExitCode {
    match Task::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Not `{:?}`: a backtrace of xtask would bury the failure that it reports.
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
