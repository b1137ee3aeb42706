//! A file for results, checked long before it is written.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub(crate) enum Destination {
    Stdout,
    File(Box<Reserved>),
}

/// Until its first write, it leaves an earlier file as it was and no new one behind.
pub(crate) struct Reserved {
    path: PathBuf,
    file: File,
    metadata: Metadata,
    created: bool,
    written: bool,
}

impl Destination {
    pub(crate) fn open(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        if path == "-" {
            return Ok(Self::Stdout);
        }
        let reserved = Reserved::open(path).with_context(|| cannot_write(path))?;
        let mut inputs = inputs.iter().filter_map(|input| fs::metadata(input).ok());
        // `--csv *.wasm` would otherwise destroy the first of the modules.
        ensure!(
            !inputs.any(|input| reserved.is(&input)) && !reserved.looks_like_a_module(),
            "will not write results to {}, which is a module or another input; the option takes \
             a file name of its own",
            path.display()
        );
        Ok(Self::File(Box::new(reserved)))
    }

    pub(crate) fn collides_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Stdout, Self::Stdout) => true,
            (Self::File(one), Self::File(other)) => one.is(&other.metadata),
            _ => false,
        }
    }

    /// Has the next write replace the earlier ones, and says whether it can.
    pub(crate) fn start_over(&mut self) -> bool {
        let Self::File(file) = self else { return false };
        file.written = false;
        file.metadata.is_file()
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::File(file) => file.write(bytes).with_context(|| cannot_write(&file.path)),
            Self::Stdout => match io::stdout().write_all(bytes) {
                // The files are still wanted after `head` has left.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                outcome => outcome.context("cannot write to standard output"),
            },
        }
    }
}

impl Reserved {
    fn open(path: &Path) -> io::Result<Self> {
        let created = fs::symlink_metadata(path).is_err();
        let file = File::options().append(true).create(true).open(path)?;
        Ok(Self { path: path.into(), metadata: file.metadata()?, file, created, written: false })
    }

    fn is(&self, other: &Metadata) -> bool {
        other.is_file() && (self.metadata.dev(), self.metadata.ino()) == (other.dev(), other.ino())
    }

    fn looks_like_a_module(&self) -> bool {
        let mut magic = [0; 4];
        if self.metadata.is_file() {
            let _ = File::open(&self.path).and_then(|mut file| file.read_exact(&mut magic));
        }
        magic == *b"\0asm" || self.path.extension().is_some_and(|end| end == "wasm" || end == "wat")
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if !self.written && self.metadata.is_file() {
            self.file.set_len(0)?;
        }
        self.written = true;
        self.file.write_all(bytes)
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        if self.created && !self.written {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
