//! The scripts of the WebAssembly test suite. Cranelift runs those for what the passes change,
//! memory and the legacy exception instructions, under each bounds-check strategy. The back ends
//! that use rustc run all the core scripts, and skip the modules that they refuse.
//!
//! Running a script takes Wasmtime, so that is left to the `spec` binary of the tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::workspace::Workspace;

use super::running::run_long;
use super::{BOUNDS, Backend, Report, existing};

/// A folder of the checkout, and how the names of some of its scripts start.
type Scripts = (&'static str, &'static [&'static str]);

const CORE: Scripts = (".", &[""]);
const LEGACY: Scripts = ("legacy", &[""]);
const THREADS: Scripts = ("proposals/threads", &[""]);
const MEMORY: Scripts = (
    ".",
    &[
        "address",
        "align",
        "bulk",
        "data",
        "endianness",
        "float_memory",
        "load",
        "memory",
        "simd_address",
        "simd_align",
        "simd_load",
        "simd_memory",
        "simd_store",
        "store",
    ],
);

pub(super) struct Suite {
    core: Vec<PathBuf>,
    memory: Vec<PathBuf>,
    /// Those for what the passes change.
    rewritten: Vec<PathBuf>,
}

impl Suite {
    pub(super) fn open(checkout: &Path) -> Result<Self> {
        let find = |scripts| {
            find_scripts(checkout, scripts)
                .context("--spec needs a checkout of https://github.com/WebAssembly/testsuite")
        };
        Ok(Self {
            core: find(&[CORE])?,
            memory: find(&[MEMORY])?,
            rewritten: find(&[MEMORY, LEGACY, THREADS])?,
        })
    }

    /// Runs on every back end, or on `only`.
    pub(super) fn run(
        &self,
        workspace: &Workspace,
        only: Option<Backend>,
        report: &mut Report,
    ) -> Result<()> {
        let runner = workspace.test_program("--bin", "spec")?;

        let mut runs =
            Vec::from(BOUNDS.map(|bounds| (Backend::Cranelift, bounds, &self.rewritten)));
        runs.extend([
            (Backend::Rustc, "mprotect", &self.core),
            (Backend::SafeRust, "mprotect", &self.core),
            // This strategy hardens the accesses, and changes nothing else.
            (Backend::SafeRust, "trap", &self.memory),
        ]);
        runs.retain(|(backend, ..)| only.is_none_or(|only| only == *backend));
        for (backend, bounds, scripts) in runs {
            let mut counts = String::new();
            let name = format!("{} scripts on {} under {bounds}", scripts.len(), backend.name());
            report.case(&name, |_| {
                let mut command = Command::new(&runner);
                command.args([backend.name(), bounds]).args(scripts);
                let finished = run_long(&mut command, "")?;
                counts = String::from_utf8_lossy(&finished.stdout).into();
                finished.exits(0).map(drop)
            });
            counts.lines().for_each(|line| println!("          {line}"));
        }
        Ok(())
    }
}

fn find_scripts(checkout: &Path, wanted: &[Scripts]) -> Result<Vec<PathBuf>> {
    let mut scripts = Vec::new();
    for &(folder, prefixes) in wanted {
        let folder = existing(&checkout.join(folder))?;
        let entries = fs::read_dir(&folder)?.collect::<Result<Vec<_>, _>>()?;
        for prefix in prefixes {
            let before = scripts.len();
            scripts.extend(entries.iter().filter_map(|entry| {
                let name = entry.file_name().into_string().ok()?;
                (name.starts_with(prefix) && name.ends_with(".wast")).then(|| entry.path())
            }));
            ensure!(scripts.len() > before, "{} has no {prefix}*.wast", folder.display());
        }
    }
    scripts.sort();
    Ok(scripts)
}
