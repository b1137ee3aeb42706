//! A private copy of the binary to be probed.
//!
//! A uprobe belongs to a file, so on the original it would slow down everyone who runs that. The
//! copy's random name also lets the script recognise the process as it starts, before its first
//! instruction, and whether or not strace is its parent.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

pub(super) struct Subject {
    original: PathBuf,
    dir: TempDir,
    name: String,
}

impl Subject {
    pub(super) fn copy(original: &Path) -> Result<Self> {
        // Linux keeps 15 bytes of a process's name.
        let dir = tempfile::Builder::new().prefix("ebpf_").rand_bytes(10).tempdir()?;
        let name = dir.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let subject = Self { original: original.to_owned(), dir, name };
        fs::copy(original, subject.path())
            .with_context(|| format!("cannot copy {}", original.display()))?;
        Ok(subject)
    }

    pub(super) fn original(&self) -> &Path {
        &self.original
    }

    /// The folder of the copy, which has room for the files of a trace.
    pub(super) fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn path(&self) -> PathBuf {
        self.dir().join(&self.name)
    }
}
