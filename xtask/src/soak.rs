//! `cargo xtask soak`: the tests for leaks and for stops, at their full length.

use anyhow::Result;
use xtask::process::CommandExt;
use xtask::workspace::Workspace;

use crate::test::EVERYTHING;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many guests to run
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..=500_000))]
    runs: u32,
    /// At how many random moments each kind of guest is stopped
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    stops: u32,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let mut cargo = workspace.cargo(&["test"]);
    cargo.args(EVERYTHING).args(["--test=safety", "--", "soak::", "moments::", "--nocapture"]);
    cargo.env("THINWALL_SOAK_STOPS", options.stops.to_string());
    cargo.env("THINWALL_SOAK_RUNS", options.runs.to_string()).run()
}
