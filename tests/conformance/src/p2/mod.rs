//! Wasmtime's own test programs for WASI 0.2, beside wasmtime-wasi.
//!
//! Each checks what it can see itself. Both runtimes must also end it as expected, and leave the
//! same output and files. Some programs name outside addresses, so all run with only loopback.

mod setups;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::setups::{End, Setup, Streams};
use super::running::{Finished, Running, run};
use super::{Peer, Report, Thinwall, existing, folders, loopback};

const SUFFIX: &str = ".component.wasm";

pub(super) struct Suite {
    /// Each has its name without `p2_`.
    programs: Vec<(String, PathBuf)>,
}

impl Suite {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let mut programs = Vec::new();
        for entry in fs::read_dir(existing(folder)?)? {
            let entry = entry?;
            let name = entry.file_name();
            let name = name.to_str().and_then(|it| it.strip_prefix("p2_")?.strip_suffix(SUFFIX));
            programs.extend(name.map(|name| (name.to_owned(), entry.path())));
        }
        ensure!(
            !programs.is_empty(),
            "--p2 needs the files p2_*{SUFFIX}, which `cargo build -p test-programs-artifacts` \
             makes beneath target/debug/build in a checkout of Wasmtime 48"
        );
        programs.sort();
        loopback::check()?;
        Ok(Self { programs })
    }

    pub(super) fn run(&self, thinwall: &Thinwall, peer: &Peer, report: &mut Report) {
        for (name, file) in &self.programs {
            if let Some(reason) = setups::exception(name) {
                report.skip(&format!("p2_{name}"), reason);
                continue;
            }
            let difference = setups::difference(name);
            let note = if difference.is_some() { ", which differs on purpose" } else { "" };
            report.case(&format!("p2_{name}{note}"), |dir| {
                for (index, setup) in setups::of(name).iter().enumerate() {
                    let dir = dir.join(index.to_string());
                    compare(setup, difference, &dir, file, thinwall, peer)
                        .with_context(|| format!("in run {}", index + 1))?;
                }
                Ok(())
            });
        }
    }
}

fn compare(
    setup: &Setup,
    difference: Option<&str>,
    dir: &Path,
    file: &Path,
    thinwall: &Thinwall,
    peer: &Peer,
) -> Result<()> {
    let options: Vec<_> = setup.options.iter().map(String::as_str).collect();
    let (theirs, ours) = (dir.join("peer"), dir.join("thinwall"));
    let expected = finish(setup, setup.end, &theirs, &peer.run(&theirs, &options, file));
    let expected = expected.context("on the peer")?;
    let command = thinwall.run(&ours, &options, file);
    match difference {
        Some(text) => finish(setup, End::Panic, &ours, &command)?.complains(text)?,
        None => finish(setup, setup.end, &ours, &command)?.prints(expected.stdout)?,
    }
    folders::compare(&ours, &theirs)
}

/// Runs a program in the new folder `dir`, and checks how it ends.
fn finish(setup: &Setup, end: End, dir: &Path, command: &Command) -> Result<Finished> {
    for folder in ["rw/sub", "ro/sub"] {
        fs::create_dir_all(dir.join(folder))?;
    }
    setup.files.iter().try_for_each(|(path, text)| fs::write(dir.join(path), text))?;

    let mut command = loopback::confine(command);
    command.args(&setup.args);
    let finished = match setup.streams {
        Streams::Input(text) => run(&mut command, text)?,
        Streams::DirectoryAsInput => {
            Running::start_reading(&mut command, File::open(dir)?)?.wait()?
        }
        Streams::ClosedOutput => Running::start(&mut command)?.close_stdout().wait()?,
        Streams::Prompt(text) => {
            Running::start(&mut command)?.expect_output(text)?.close_stdin().wait()?
        }
    };
    finished.exits(if let End::Status(code) = end { code } else { 134 })?;
    // A program panics when a call returns that should have trapped, and the panic is a trap too.
    let has_panicked = finished.stderr.contains("panicked at");
    ensure!(has_panicked == (end == End::Panic), "a wrong trap{}", finished.postscript());
    Ok(finished)
}
