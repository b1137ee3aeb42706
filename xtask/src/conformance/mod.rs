//! `cargo xtask conformance`: runs other projects' prebuilt programs and test suites.
//!
//! Their files are never committed here, so each suite takes the path of a checkout, which it only
//! reads. A suite is a module, a field of [`Suites`], and a line in [`run`].

mod running;
mod spec;
mod wali;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::workspace::{self, Workspace};

/// The names of the bounds-check strategies.
const BOUNDS: [&str; 5] = ["none", "clamp", "trap", "mprotect", "uffd"];

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    suites: Suites,
    /// Run programs on this binary, instead of building one in release mode
    #[arg(long, value_name = "BIN")]
    thinwall: Option<PathBuf>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Suites {
    /// Run Lua and SQLite from this checkout of `arjunr2/WALI`
    #[arg(long, value_name = "PATH")]
    wali: Option<PathBuf>,
    /// Run the memory scripts from this checkout of https://github.com/WebAssembly/testsuite
    #[arg(long, value_name = "PATH")]
    spec: Option<PathBuf>,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    // A wrong path should be reported before a build that takes minutes.
    let wali = options.suites.wali.as_deref().map(wali::Suite::open).transpose()?;
    let spec = options.suites.spec.as_deref().map(spec::Suite::open).transpose()?;

    let mut report = Report::default();
    if let Some(suite) = wali {
        let binary = match &options.thinwall {
            Some(binary) => existing(binary)?,
            None => build(workspace)?,
        };
        suite.run(&Thinwall { binary, cache: TempDir::new()? }, &mut report);
    }
    if let Some(suite) = spec {
        suite.run(workspace, &mut report)?;
    }

    println!("\n{} passed, {} failed", report.passed, report.failed.len());
    ensure!(report.failed.is_empty(), "these cases failed:\n  {}", report.failed.join("\n  "));
    Ok(())
}

fn build(workspace: &Workspace) -> Result<PathBuf> {
    let mut cargo = workspace.cargo(&["build", "--release", "--package=thinwall-cli"]);
    workspace::build(&mut cargo, |target| {
        target["name"] == "thinwall" && target["kind"].contains("bin")
    })?
    .pop()
    .context("thinwall-cli built no binary named thinwall")
}

/// The absolute path of a file, since each case runs in a folder of its own.
fn existing(path: &Path) -> Result<PathBuf> {
    fs::canonicalize(path).with_context(|| format!("cannot find {}", path.display()))
}

/// The binary under test.
struct Thinwall {
    binary: PathBuf,
    /// Starts empty, so that no result depends on an earlier run.
    cache: TempDir,
}

impl Thinwall {
    /// `thinwall run OPTIONS FILE`, in the folder `dir`.
    fn run(&self, dir: &Path, options: &[&str], file: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(&self.binary);
        command.arg("run").args(options).arg(file);
        command.current_dir(dir).env("XDG_CACHE_HOME", self.cache.path());
        command
    }
}

#[derive(Default)]
struct Report {
    passed: usize,
    failed: Vec<String>,
}

impl Report {
    /// Runs a case, which is given an empty folder.
    fn case(&mut self, name: &str, case: impl FnOnce(&Path) -> Result<()>) {
        let start = Instant::now();
        let result = TempDir::new().map_err(Into::into).and_then(|dir| case(dir.path()));
        let seconds = start.elapsed().as_secs_f64();
        match result {
            Ok(()) => {
                println!("ok      {name} ({seconds:.2} s)");
                self.passed += 1;
            }
            Err(error) => {
                println!("FAILED  {name} ({seconds:.2} s)");
                format!("{error:#}").lines().for_each(|line| println!("          {line}"));
                self.failed.push(name.to_owned());
            }
        }
    }
}
