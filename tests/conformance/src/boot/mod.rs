//! SQLite and CPython in the unikernel, which must print what they print on Linux.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use thinwall_benches::programs::{Build, SQLITE};
use xtask::workspace::Workspace;

use super::running::{run, run_long};
use super::{Report, Thinwall, snapshots};

pub(super) fn run_suite(
    workspace: &Workspace,
    thinwall: &Thinwall,
    report: &mut Report,
) -> Result<()> {
    let compare = |dir: &Path, options: &[&str], file: &Path, args: &[&str], input: &str| {
        let on_linux = run_long(thinwall.run(dir, options, file).args(args), input)?;
        ensure!(!on_linux.exits(0)?.stdout.is_empty(), "it has printed nothing");
        let booted = run_long(thinwall.boot(dir, options, file).args(args), input)?;
        booted.exits(0)?.prints(&on_linux.stdout)
    };
    report.case("SQLite answers the same in the unikernel", |dir| {
        compare(dir, &[], &Build::new(&SQLITE)?.command()?, &[], &(SQLITE.load)())
    });

    let python = snapshots::install(workspace)?.join(snapshots::PYTHON);
    report.case("CPython prints the same in the unikernel", |dir| {
        compare(dir, &[], &python, &["-"], include_str!("../snapshots/script.py"))
    });
    report.case("CPython finds the same files there, and keeps a database of SQLite's", |dir| {
        let mut tar = Command::new("tar");
        run(
            tar.arg("-cf")
                .arg(dir.join("docs.tar"))
                .arg("-C")
                .arg(workspace.root.join("docs"))
                .arg("."),
            "",
        )?
        .exits(0)?;
        let mounts =
            ["--tar=docs.tar::/docs", "--overlay=docs.tar::/draft", "--scratch=64MiB::/tmp"];
        compare(dir, &mounts, &python, &["-"], include_str!("files.py"))
    });
    report.case("CPython prints the same there from a snapshot", |dir| {
        let (mut capture, warm) = (thinwall.subcommand("snapshot"), dir.join("warm.wasm"));
        capture.args(["--share-random-state", "-o"]).args([&warm, &python]);
        run_long(capture.args(["-c", snapshots::SERVE_PYTHON]), "")?.exits(0)?;
        compare(dir, &[], &warm, &[], include_str!("../snapshots/script.py"))
    });
    Ok(())
}
