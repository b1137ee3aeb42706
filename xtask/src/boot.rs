//! `cargo xtask boot`: what a guest costs in the unikernel under emulation, beside `thinwall run`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use xtask::packages;
use xtask::process::CommandExt;
use xtask::server::{ANY_PORT, Server};
use xtask::workspace::Workspace;

const HELLOS: u32 = 100;
const IDLE: Duration = Duration::from_secs(10);
const PAGE: &str = "Hello";

const ROWS: [&str; 8] = [
    "Hello in a machine of 16 MiB, ms",
    "Its CPU time, ms",
    "An idle server in one of 64 MiB, % of a core",
    "With 800 open connections, % of a core",
    "Resident with those, MiB",
    "After they and 1,000 more have closed, MiB",
    "After 10,000 more that the server closes, MiB",
    "After 10,000 more that the client closes, MiB",
];

pub(crate) fn run(workspace: &Workspace) -> Result<()> {
    packages::require(&[packages::QEMU])?;
    let (thinwall, folder) = (workspace.release_binary("thinwall")?, tempfile::tempdir()?);
    fs::write(folder.path().join("index.html"), PAGE)?;
    Command::new("tar").args(["-cf", "site.tar", "index.html"]).current_dir(&folder).run()?;

    let [booted, on_linux] = [true, false].map(|boots| {
        let command = |memory: &str, options: &[&str], guest: &str| {
            let mut command = Command::new(&thinwall);
            command.current_dir(&folder).env("XDG_CACHE_HOME", folder.path());
            match boots {
                true => command.args(["boot", "--accel=tcg", "--memory", memory]),
                false => command.arg("run"),
            };
            command.args(options).arg(workspace.root.join(guest));
            command
        };
        let hello = hello(&mut command("16MiB", &[], "tests/guests/hello.wat"))?;
        let options = ["--tcplisten", ANY_PORT, "--tar", "site.tar::/"];
        let server = Server::start(&mut command("64MiB", &options, "examples/server/server.wasm"))?;
        anyhow::Ok([&hello[..], &serve(&server)?].concat())
    });

    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(["Measure", "`boot`", "`run`"])?;
    for ((name, booted), on_linux) in ROWS.into_iter().zip(booted?).zip(on_linux?) {
        csv.write_record([name, &format!("{booted:.1}"), &format!("{on_linux:.1}")])?;
    }
    workspace.save_results("unikernel", &csv.into_inner()?)
}

/// The sum of two fields of a process's `stat` that count CPU time, in milliseconds. `first` is the
/// number that proc(5) gives the first.
fn cpu_time(process: &str, first: usize) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let (_, fields) = stat.rsplit_once(") ").context("a process has no name")?;
    fields.split(' ').skip(first - 3).take(2).map(|it| Ok(it.parse::<f64>()? * 10.0)).sum()
}

/// The mean time of a run, and the CPU time of the command and its QEMU.
fn hello(command: &mut Command) -> Result<[f64; 2]> {
    const OF_CHILDREN: usize = 16;

    // This fills the cache.
    command.read()?;
    let (start, used) = (Instant::now(), cpu_time("self", OF_CHILDREN)?);
    for _ in 0..HELLOS {
        ensure!(command.read()? == "from WASI\n", "hello has printed something else");
    }
    let totals = [start.elapsed().as_secs_f64() * 1e3, cpu_time("self", OF_CHILDREN)? - used];
    Ok(totals.map(|total| total / f64::from(HELLOS)))
}

fn serve(server: &Server) -> Result<[f64; 6]> {
    const OWN: usize = 14;

    let id = server.id().to_string();
    let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children"))?;
    let processes = Vec::from_iter(children.split_whitespace().chain([&*id]));
    let idle = || -> Result<f64> {
        let used = || processes.iter().map(|it| cpu_time(it, OWN)).sum::<Result<f64>>();
        let before = used()?;
        thread::sleep(IDLE);
        Ok((used()? - before) / IDLE.as_secs_f64() / 10.0)
    };
    let resident = || -> Result<f64> {
        let pages = |process| {
            let statm = fs::read_to_string(format!("/proc/{process}/statm"))?;
            anyhow::Ok(statm.split(' ').nth(1).context("statm is too short")?.parse::<f64>()?)
        };
        Ok(processes.iter().map(pages).sum::<Result<f64>>()? / 256.0)
    };
    let after = |count| {
        (0..count)
            .try_for_each(|_| server.expect(("GET /", ""), (200, PAGE)))
            .and_then(|()| resident())
    };

    after(1)?;
    let alone = idle()?;
    let streams = (0..800).map(|_| keep_alive(server)).collect::<Result<Vec<_>>>()?;
    let (with_connections, holding) = (idle()?, resident()?);
    drop(streams);
    let [few, many] = [after(1000)?, after(10_000)?];
    (0..10_000).try_for_each(|_| keep_alive(server).map(drop))?;
    Ok([alone, with_connections, holding, few, many, resident()?])
}

/// A connection that has had one response, and stays open.
fn keep_alive(server: &Server) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(server.address)?;
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n")?;
    ensure!(stream.read(&mut [0; 1000])? > 0, "the server has dropped a connection");
    Ok(stream)
}
