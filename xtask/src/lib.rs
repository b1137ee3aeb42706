//! What the commands of `cargo xtask` share, including those that are packages of their own.

pub mod packages;
pub mod process;
pub mod server;
pub mod workspace;

use std::process::ExitCode;

use anyhow::Result;

use crate::workspace::Workspace;

/// Runs a command in the workspace around the current directory, and prints its error.
pub fn run(command: impl FnOnce(&Workspace) -> Result<()>) -> ExitCode {
    match Workspace::load().and_then(|workspace| command(&workspace)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Not `{:?}`: a backtrace of xtask would bury the failure that it reports.
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
