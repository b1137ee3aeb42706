//! Commands that are packages of their own.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};
use xtask::workspace;

/// Accepts any arguments, even `--help`, since the package parses them.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// The command's options, which `--help` lists
    #[arg(allow_hyphen_values = true)]
    args: Vec<OsString>,
}

/// Replaces this process with the package's binary, which gets the arguments after the command.
pub(crate) fn run(package: &str) -> Result<()> {
    // Not those in `Args`, from which clap has dropped a leading `--`.
    let args = env::args_os().skip(2);
    // Stay in the current directory: the arguments can be relative paths.
    let mut cargo = workspace::cargo();
    cargo.args(["run", "--quiet", "--package", package, "--"]).args(args);
    Err(cargo.exec()).context("cannot start Cargo")
}
