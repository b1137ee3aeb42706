//! The binaries that run guests: ours, and the one that it is compared with.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;
use xtask::workspace::Workspace;

use super::existing;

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
