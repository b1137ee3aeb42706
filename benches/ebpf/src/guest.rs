//! The module that is profiled, and its part of a runtime's command line.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::Options;

const DEFAULT_LOAD: &str = include_str!("load.wat");

pub(super) struct Guest<'a> {
    options: &'a Options,
    module: PathBuf,
    scratch: TempDir,
}

impl<'a> Guest<'a> {
    pub(super) fn new(options: &'a Options) -> Result<Self> {
        let scratch = TempDir::new()?;
        // The peer takes no text, and both runtimes should load the same bytes.
        let assembled = |bytes: Vec<u8>| {
            let module = scratch.path().join("guest.wasm");
            fs::write(&module, bytes).map(|()| module)
        };
        let module = match options.file_and_args.first().map(Path::new) {
            None => assembled(wat::parse_str(DEFAULT_LOAD)?)?,
            Some(file) if file.extension() == Some("wat".as_ref()) => {
                assembled(wat::parse_file(file)?)?
            }
            Some(file) => {
                ensure!(file.is_file(), "cannot find {}", file.display());
                file.to_owned()
            }
        };
        Ok(Self { options, module, scratch })
    }

    /// Completes a command that ends in `run` and its options, and runs it.
    pub(super) fn run(&self, command: &mut Command) -> Result<()> {
        let Options { dir, linux, file_and_args, .. } = self.options;
        let is_default = file_and_args.is_empty();
        if is_default {
            // A folder for each run, so that none pays for truncating the file of another.
            let mut mount = OsString::from(TempDir::new_in(&self.scratch)?.keep());
            mount.push("::.");
            command.arg("--dir").arg(mount);
        }
        for mount in dir {
            command.arg("--dir").arg(mount);
        }
        command.args(linux.then_some("--linux")).arg(&self.module);
        let status = command.args(file_and_args.iter().skip(1)).status();
        let status = status.context("cannot start the runtime")?;
        if !status.success() {
            ensure!(!is_default, "the default load failed ({status})");
            // A guest that fails has a profile all the same.
            eprintln!("note: the run ended with {status}");
        }
        Ok(())
    }
}
