//! The scripts of the WebAssembly test suite for what the passes change, memory and the legacy
//! exception instructions, under each bounds-check strategy.
//!
//! Running a script takes Wasmtime, so that is left to the `spec` binary of the tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::workspace::{self, Workspace};

use super::running::run;
use super::{BOUNDS, Report, existing};

/// The scripts to run: a folder of the checkout, and how their names start.
const SCRIPTS: [(&str, &[&str]); 3] = [
    (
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
    ),
    ("legacy", &[""]),
    ("proposals/threads", &[""]),
];

pub(super) struct Suite {
    scripts: Vec<PathBuf>,
}

impl Suite {
    pub(super) fn open(checkout: &Path) -> Result<Self> {
        let scripts = find_scripts(checkout)
            .context("--spec needs a checkout of https://github.com/WebAssembly/testsuite")?;
        Ok(Self { scripts })
    }

    pub(super) fn run(&self, workspace: &Workspace, report: &mut Report) -> Result<()> {
        // Selecting what the tests select spares a second build of Wasmtime.
        let mut cargo = workspace.cargo(&["build", "--workspace", "--all-features", "--bin=spec"]);
        let runner = workspace::build(&mut cargo, |target| target["name"] == "spec")?
            .pop()
            .context("the tests built no binary named spec")?;

        for bounds in BOUNDS {
            let mut counts = String::new();
            report.case(&format!("{} scripts under {bounds}", self.scripts.len()), |_| {
                let finished = run(Command::new(&runner).arg(bounds).args(&self.scripts), "")?;
                counts = String::from_utf8_lossy(&finished.stdout).into();
                finished.exits(0).map(drop)
            });
            counts.lines().for_each(|line| println!("          {line}"));
        }
        Ok(())
    }
}

fn find_scripts(checkout: &Path) -> Result<Vec<PathBuf>> {
    let mut scripts = Vec::new();
    for (folder, prefixes) in SCRIPTS {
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
