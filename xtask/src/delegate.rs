//! Commands that are packages of their own.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use xtask::workspace::{self, Workspace};

/// Accepts any arguments, even `--help`, since the package parses them.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// The command's options, which `--help` lists
    #[arg(allow_hyphen_values = true)]
    args: Vec<OsString>,
}

/// Replaces this process with the package's binary.
pub(crate) fn run(package: &str) -> Result<()> {
    exec(workspace::cargo().args(["run", "--quiet", "--package", package, "--"]))
}

/// The same for a package that depends on Thinwall. Selecting only that package would change
/// Wasmtime's features, and build it again.
pub(crate) fn run_with_thinwall(workspace: &Workspace, package: &str) -> Result<()> {
    exec(&mut Command::new(workspace.test_program("--bin", package)?))
}

/// Executes `program` with the arguments after our own command.
fn exec(program: &mut Command) -> Result<()> {
    // Not those in `Args`, from which clap has dropped a leading `--`.
    let args = env::args_os().skip(2);
    // Stay in the current directory: the arguments can be relative paths.
    let error = program.args(args).exec();
    Err(error).with_context(|| format!("cannot start {}", program.get_program().display()))
}
