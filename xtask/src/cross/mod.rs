//! `cargo xtask cross`: the tests for aarch64 and riscv64, under qemu-user on an x86-64 machine.

mod binfmt;
mod check;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xtask::packages;
use xtask::workspace::{self, Workspace};

pub(crate) use self::check::check;
use crate::test::EVERYTHING;
use crate::toolchain::provide_target;

/// A host besides x86-64.
struct Architecture {
    /// As qemu and the GNU tools spell it.
    name: &'static str,
    /// As Debian spells it.
    debian: &'static str,
    target: &'static str,
    /// Its number in an ELF header.
    machine: u8,
    loader: &'static str,
}

const ARCHITECTURES: [Architecture; 2] = [
    Architecture {
        name: "aarch64",
        debian: "arm64",
        target: "aarch64-unknown-linux-gnu",
        machine: 183,
        loader: "ld-linux-aarch64.so.1",
    },
    Architecture {
        name: "riscv64",
        debian: "riscv64",
        target: "riscv64gc-unknown-linux-gnu",
        machine: 243,
        loader: "ld-linux-riscv64-lp64d.so.1",
    },
];

/// Where the emulators come from. They are static, and Debian 12's have no `openat2`.
const QEMU_SUITE: &str = "trixie-backports";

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
/// oracle, or the starts of lines in its transcripts. One that starts with an architecture's name
/// and a space is only for that architecture.
const SKIPPED: &str = include_str!("skipped.txt");

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only this architecture's tests
    #[arg(long, value_parser = ARCHITECTURES.map(|it| it.name))]
    arch: Option<String>,

    /// Run only the tests with this in their names
    filter: Option<String>,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let qemu = workspace.target.join("qemu-user");
    packages::unpack_debian(QEMU_SUITE, &["qemu-user"], &qemu)?;

    // Guests under the emulator have to see what this program sees on the real Linux.
    let mut native =
        workspace.cargo(&["build", "--bin=oracle", "--examples", "--exclude=thinwall-fuzz"]);
    let oracle = workspace::build(native.args(EVERYTHING), |it| it["name"] == "oracle")?;

    let oracle = oracle.last().context("Cargo built no oracle")?;

    let is_wanted = |it: &&Architecture| options.arch.as_ref().is_none_or(|name| name == it.name);
    let results = Vec::from_iter(ARCHITECTURES.iter().filter(is_wanted).map(|architecture| {
        let emulator = qemu.join(format!("usr/bin/qemu-{}", architecture.name));
        test(workspace, options, architecture, &emulator, oracle).context(architecture.name)
    }));
    println!("What the emulator cannot run:\n\n{SKIPPED}");
    results.into_iter().collect()
}

fn test(
    workspace: &Workspace,
    options: &Options,
    &Architecture { name, debian, target, machine, loader }: &Architecture,
    emulator: &Path,
    oracle: &Path,
) -> Result<()> {
    ensure!(provide_target(target), "run `rustup target add {target}`");
    let compiler = format!("{name}-linux-gnu-gcc");
    let needed = [format!("gcc-{name}-linux-gnu"), format!("libc6-dev-{debian}-cross")];
    packages::require(&needed.each_ref().map(|it| (&*compiler, &**it)))?;

    let skipped = SKIPPED.lines().filter_map(|line| line.strip_prefix("    "));
    let skipped = Vec::from_iter(skipped.filter_map(|line| match line.split_once(' ') {
        Some((first, rest)) if ARCHITECTURES.iter().any(|it| it.name == first) => {
            (first == name).then_some(rest)
        }
        _ => Some(line),
    }));
    let mut cargo = workspace.cargo(&["test", "--target", target, "--tests", "--no-fail-fast"]);
    cargo.args(EVERYTHING);
    for package in HOST_ONLY {
        cargo.args(["--exclude", package]);
    }
    cargo.arg("--").args(&options.filter).args(skipped.iter().map(|name| format!("--skip={name}")));
    let setting = |name| format!("CARGO_TARGET_{}_{name}", target.to_uppercase().replace('-', "_"));
    cargo.env(setting("LINKER"), compiler);
    // With `QEMU_LD_PREFIX` instead, opening `/` would give the folder of the libraries.
    let libraries = format!("/usr/{name}-linux-gnu/lib");
    cargo.env(
        setting("RUSTFLAGS"),
        format!("-Clink-arg=-Wl,--dynamic-linker={libraries}/{loader},-rpath={libraries}"),
    );
    cargo.env("THINWALL_ORACLE", oracle);
    cargo.env("THINWALL_EMULATOR_LACKS", skipped.join("\n"));
    // Emulated and unoptimised, the tests would take an hour.
    cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "1").env("CARGO_PROFILE_DEV_DEBUG", "false");
    binfmt::run_with(emulator, machine, &cargo)
}
