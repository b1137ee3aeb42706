//! The binaries that run guests: ours, and the one that it is compared with.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;
use xtask::workspace::Workspace;

use super::existing;
use super::running::run_long;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Backend {
    Cranelift,
    Rustc,
    SafeRust,
}

impl Backend {
    pub(super) fn name(self) -> &'static str {
        ["cranelift", "rustc", "safe-rust"][self as usize]
    }
}

/// The binary under test.
pub(super) struct Thinwall {
    binary: PathBuf,
    /// Starts empty, so that no result depends on an earlier run.
    cache: TempDir,
}

impl Thinwall {
    pub(super) fn new(workspace: &Workspace, given: Option<&Path>) -> Result<Self> {
        let binary = given.map_or_else(|| workspace.release_binary("thinwall"), existing)?;
        Ok(Self { binary, cache: TempDir::new()? })
    }

    /// `thinwall run OPTIONS FILE`, in the folder `dir`.
    pub(super) fn run(&self, dir: &Path, options: &[&str], file: impl AsRef<OsStr>) -> Command {
        let mut command = self.subcommand("run");
        command.current_dir(dir).args(options).arg(file);
        command
    }

    /// The same with `thinwall boot`, under emulation.
    pub(super) fn boot(&self, dir: &Path, options: &[&str], file: impl AsRef<OsStr>) -> Command {
        let mut command = self.subcommand("boot");
        command.current_dir(dir).arg("--accel=tcg").args(options).arg(file);
        command
    }

    /// Returns the file to run: the module itself for Cranelift, or else code that is compiled into
    /// the folder `dir`. That needs `--allow-precompiled`, and the same strategy.
    pub(super) fn prepare(
        &self,
        backend: Backend,
        bounds: &str,
        module: &Path,
        dir: &Path,
    ) -> Result<PathBuf> {
        if backend == Backend::Cranelift {
            return Ok(module.into());
        }
        let (mut compile, code) = (self.subcommand("compile"), dir.join("guest.bin"));
        compile.args(["--backend", backend.name(), "--bounds", bounds, "-o"]).args([&code, module]);
        run_long(&mut compile, "")?.exits(0)?;
        Ok(code)
    }

    pub(super) fn subcommand(&self, name: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.env("XDG_CACHE_HOME", self.cache.path()).arg(name);
        command
    }
}

/// Stock wasmtime-wasi, behind the same command line.
pub(super) struct Peer {
    binary: PathBuf,
}

impl Peer {
    pub(super) fn new(workspace: &Workspace, given: Option<&Path>) -> Result<Self> {
        Ok(Self { binary: given.map_or_else(|| workspace.release_binary("wasi-peer"), existing)? })
    }

    /// `wasi-peer run OPTIONS FILE`, in the folder `dir`.
    pub(super) fn run(&self, dir: &Path, options: &[&str], file: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(&self.binary);
        command.current_dir(dir).arg("run").args(options).arg(file);
        command
    }
}
