//! `cargo xtask cross`: the tests for aarch64, under qemu-user on an x86-64 machine.

mod binfmt;
mod check;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::packages;
use xtask::process::CommandExt;
use xtask::workspace::{self, Workspace};

pub(crate) use self::check::check;
use crate::test::EVERYTHING;
use crate::toolchain::provide_target;

const TARGET: &str = "aarch64-unknown-linux-gnu";
const COMPILER: &str = "aarch64-linux-gnu-gcc";
const LIBRARIES: &str = "/usr/aarch64-linux-gnu/lib";

/// Debian 12's has no `openat2`, so this one comes from conda-forge.
const QEMU: &str = "qemu-execve-aarch64";
const QEMU_VERSION: &str = "10.2.2";

/// The packages whose tests do not run under the emulator.
const HOST_ONLY: &[&str] = &[
    "thinwall-benches",
    "thinwall-conformance",
    "thinwall-ebpf",
    "thinwall-examples",
    "thinwall-fuzz",
    "thinwall-test-translated",
    "xtask",
];

/// Each reason is followed by indented lines: parts of the names of tests, scenarios of the
/// oracle, or the starts of lines in its transcripts.
const SKIPPED: &str = include_str!("skipped.txt");

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only the tests with this in their names
    filter: Option<String>,
}

fn emulator(workspace: &Workspace) -> Result<PathBuf> {
    let prefix = workspace.target.join("qemu");
    let qemu = prefix.join("bin").join(QEMU);
    if !qemu.exists() {
        let mut install = Command::new("micromamba");
        install.args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel=conda-forge",
            "--prefix",
        ]);
        install
            .arg(prefix)
            .arg(format!("{QEMU}={QEMU_VERSION}"))
            .run()
            .context("the emulator comes from conda-forge")?;
    }
    Ok(qemu)
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    const PACKAGES: &str = "gcc-aarch64-linux-gnu libc6-dev-arm64-cross";

    ensure!(provide_target(TARGET), "run `rustup target add {TARGET}`");
    let needed: Vec<_> = PACKAGES.split(' ').map(|package| (COMPILER, package)).collect();
    ensure!(packages::provide(&needed), "install Debian's {PACKAGES}");
    let qemu = emulator(workspace)?;

    // Guests under the emulator have to see what this program sees on the real Linux.
    let mut native =
        workspace.cargo(&["build", "--bin=oracle", "--examples", "--exclude=thinwall-fuzz"]);
    let oracle = workspace::build(native.args(EVERYTHING), |it| it["name"] == "oracle")?;

    let skipped: Vec<_> = SKIPPED.lines().filter_map(|line| line.strip_prefix("    ")).collect();
    let mut cargo = workspace.cargo(&["test", "--target", TARGET, "--tests", "--no-fail-fast"]);
    cargo.args(EVERYTHING);
    for package in HOST_ONLY {
        cargo.args(["--exclude", package]);
    }
    cargo.arg("--").args(&options.filter).args(skipped.iter().map(|name| format!("--skip={name}")));
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", COMPILER);
    // With `QEMU_LD_PREFIX` instead, opening `/` would give the folder of the libraries.
    cargo.env(
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS",
        format!(
            "-Clink-arg=-Wl,--dynamic-linker={LIBRARIES}/ld-linux-aarch64.so.1,-rpath={LIBRARIES}"
        ),
    );
    cargo.env("THINWALL_ORACLE", oracle.last().context("Cargo built no oracle")?);
    cargo.env("THINWALL_EMULATOR_LACKS", skipped.join("\n"));
    // Emulated and unoptimised, the tests would take an hour.
    cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "1").env("CARGO_PROFILE_DEV_DEBUG", "false");
    let result = binfmt::run_with(&qemu, &cargo);
    println!("What the emulator cannot run:\n\n{SKIPPED}");
    result
}
