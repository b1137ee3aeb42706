//! The repository's chores, run as `cargo xtask <COMMAND>`.

mod bench_report;
mod board;
mod boot;
mod cluster;
mod cross;
mod delegate;
mod docs;
mod examples;
mod fuzz;
mod generated;
mod guest_tools;
mod guests;
mod release;
mod soak;
mod test;
mod toolchain;
mod wrk;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xtask::workspace::Workspace;

use crate::generated::Mode;

/// Thinwall's chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every check and test, as CI does
    Test(test::Options),
    /// Build the tests for aarch64 and riscv64, and run them under qemu-user
    Cross(cross::Options),
    /// Run a guest's object file on an emulated Cortex-M board
    Board(board::Options),
    /// Check each feature alone, the packages, and new projects that depend on them
    Release,
    /// Check that many runs, which end in every way, leak nothing
    Soak(soak::Options),
    /// Build Rust programs with `thinwall cargo`, and run them beside their native builds
    Rust,
    /// Throw generated modules, calls and files at the passes, the interface and the parsers
    Fuzz(fuzz::Options),
    /// Rebuild the committed .wasm files and the unikernel with the pinned toolchain, and lint their source
    Guests(guests::Options),
    /// Generate docs/syscalls.md from the syscall table
    Docs(Mode),
    /// Put the saved benchmark results into docs/performance.md, as tables and charts
    BenchReport(bench_report::Options),
    /// Run other projects' prebuilt programs on the `thinwall` binary
    Conformance(delegate::Args),
    /// Profile a guest from outside with bpftrace, on Thinwall and on wasmtime-wasi
    Ebpf(delegate::Args),
    /// Load the example server with wrk, beside the same source built natively
    Wrk(wrk::Options),
    /// Measure what the unikernel costs to start and to keep, under emulation
    Boot,
    /// Run the example manifests, and pods that fail, on a Kubernetes of its own
    Cluster(cluster::Options),
}

impl Task {
    fn run(self, workspace: &Workspace) -> Result<()> {
        match self {
            Self::Test(options) => test::run(workspace, &options),
            Self::Cross(options) => cross::run(workspace, &options),
            Self::Board(options) => board::run(workspace, &options),
            Self::Release => release::run(workspace),
            Self::Soak(options) => soak::run(workspace, &options),
            Self::Rust => guest_tools::test_rust(workspace),
            Self::Fuzz(options) => fuzz::run(workspace, &options),
            Self::Guests(options) => guests::run(workspace, &options),
            Self::Docs(mode) => docs::run(workspace, mode),
            Self::BenchReport(options) => bench_report::run(workspace, &options),
            Self::Conformance(_) => delegate::run_with_thinwall(workspace, "thinwall-conformance"),
            Self::Ebpf(_) => delegate::run("thinwall-ebpf"),
            Self::Boot => boot::run(workspace),
            Self::Cluster(options) => cluster::run(workspace, &options),
            Self::Wrk(options) => wrk::run(workspace, &options),
        }
    }
}

fn main() -> ExitCode {
    let task = Task::parse();
    xtask::run(|workspace| task.run(workspace))
}
