//! `cargo xtask wrk`: the example server under load, beside the same source built natively.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use anyhow::{Context, Result, bail};
use xtask::packages;
use xtask::process::CommandExt;
use xtask::server::{ANY_PORT, Server};
use xtask::workspace::Workspace;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How often each server takes its turn under each load
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

struct Load {
    name: &'static str,
    connections: u32,
    /// Further connections, which send nothing.
    idle: usize,
    wrk: &'static [&'static str],
}

const HEADER: [&str; 6] =
    ["Load", "Native, requests/s", "Guest, requests/s", "Ratio", "Lowest", "Highest"];

const LOADS: [Load; 4] = [
    Load { name: "800 connections", connections: 800, idle: 0, wrk: &[] },
    Load {
        name: "800, reading the file each time",
        connections: 800,
        idle: 0,
        wrk: &["--header", "Cache-Control: no-cache"],
    },
    Load { name: "8 connections", connections: 8, idle: 0, wrk: &[] },
    Load { name: "8, and 800 idle ones", connections: 8, idle: 800, wrk: &[] },
];

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    packages::require(&[("wrk", "wrk"), ("taskset", "util-linux")])?;
    let (native, thinwall) =
        (workspace.release_binary("native-server")?, workspace.release_binary("thinwall")?);
    let (site, page) = (tempfile::tempdir()?, "x".repeat(1024));
    fs::write(site.path().join("index.html"), &page)?;
    Command::new("tar").args(["-cf", "site.tar", "index.html"]).current_dir(&site).run()?;

    let on_first_core = |program| {
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", "0"]).arg(program).current_dir(&site);
        command
    };
    let mut guest = on_first_core(&thinwall);
    guest.args(["run", "--no-cache", "--tcplisten", ANY_PORT, "--tar", "site.tar::/"]);
    guest.arg(workspace.root.join("examples/server/server.wasm"));
    let servers = [Server::start(&mut on_first_core(&native))?, Server::start(&mut guest)?];
    servers.iter().try_for_each(|server| server.expect(("GET /", ""), (200, &page)))?;

    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(HEADER)?;
    for load in LOADS {
        let mut rounds = Vec::new();
        for round in 0..usize::from(options.rounds) {
            let mut rates = [0.0; 2];
            for turn in [round % 2, 1 - round % 2] {
                rates[turn] = load.requests_per_second(&servers[turn])?;
            }
            rounds.push([rates[0], rates[1], rates[1] / rates[0]]);
        }
        let [native, guest, ratios] = [0, 1, 2].map(|column| {
            let mut figures: Vec<f64> = rounds.iter().map(|round| round[column]).collect();
            figures.sort_by(f64::total_cmp);
            figures
        });
        let (middle, last) = (rounds.len() / 2, rounds.len() - 1);
        let rates = [native[middle], guest[middle]].map(|rate| format!("{rate:.0}"));
        let ratios = [middle, 0, last].map(|index| format!("{:.2}", ratios[index]));
        csv.write_field(load.name)?;
        csv.write_record(rates.iter().chain(&ratios))?;
    }
    workspace.save_results("server", &csv.into_inner()?)
}

impl Load {
    /// Any error of wrk's is an error here.
    fn requests_per_second(&self, server: &Server) -> Result<f64> {
        let _idle = (0..self.idle)
            .map(|_| TcpStream::connect(server.address))
            .collect::<Result<Vec<_>, _>>()?;
        let mut wrk = Command::new("taskset");
        wrk.args(["--cpu-list", "1", "wrk", "--threads=1", "--duration=2s"]);
        let report = wrk
            .arg(format!("--connections={}", self.connections))
            .args(self.wrk)
            .arg(server.url())
            .read()?;
        if report.contains("Socket errors") || report.contains("Non-2xx") {
            bail!("wrk has found errors:\n{report}");
        }
        let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
        Ok(rate.with_context(|| format!("cannot understand wrk:\n{report}"))?.trim().parse()?)
    }
}
