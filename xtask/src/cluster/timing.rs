//! How long a container takes to start and to end, beside a native one.

use std::io::Read;
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Result, ensure};
use xtask::process::CommandExt;

use super::pods::{apply, get, pod, server_at};
use super::{command, eventually, kubectl};

const STARTS: usize = 31;
const ENDS: usize = 5;

/// Returns a table in CSV.
pub(super) fn measure() -> Result<Vec<u8>> {
    println!("==> timing");
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(["Median, in ms", "Thinwall", "Native"])?;
    let mut row = |name: &str, rounds, time: fn(bool) -> Result<f64>| -> Result<()> {
        let rounds =
            (0..rounds).map(|_| Ok([time(true)?, time(false)?])).collect::<Result<Vec<_>>>()?;
        let [thinwall, native] = [0, 1].map(|column| {
            let mut times = Vec::from_iter(rounds.iter().map(|it| it[column] * 1e3));
            times.sort_by(f64::total_cmp);
            format!("{:.0}", times[times.len() / 2])
        });
        Ok(csv.write_record([name, &thinwall, &native])?)
    };
    row("`ctr run` of a container that prints a line", STARTS, run)?;
    row("From `kubectl delete` until a server has ended", ENDS, end)?;
    Ok(csv.into_inner()?)
}

fn run(is_wasm: bool) -> Result<f64> {
    let rest = match is_wasm {
        true => "--runc-binary=thinwall-oci localhost/steps:latest it /steps.wasm say",
        false => "localhost/busybox:latest it echo",
    };
    let start = Instant::now();
    let mut ctr = command(&format!("ctr --namespace=k8s.io run --rm --cpu-shares=0 {rest}"));
    let output = ctr.args(is_wasm.then_some("exit 0")).read()?;
    ensure!(output == "\n", "the container has printed {output:?}");
    Ok(start.elapsed().as_secs_f64())
}

/// A connection shows the moment at which the server's process ends.
fn end(is_wasm: bool) -> Result<f64> {
    let mut manifest = match is_wasm {
        true => pod("timed", "server", "tcplisten=0.0.0.0:8080", &[]),
        false => {
            pod("timed", "busybox", "", &["sh", "-c", "trap exit TERM; httpd -f -p 8080 & wait"])
        }
    };
    if !is_wasm {
        manifest["spec"].remove("runtimeClassName");
    }
    apply(&manifest.dump())?;
    let mut stream = eventually("a server", || {
        Ok(TcpStream::connect(server_at(&get("pod/timed")?["status"]["podIP"])?)?)
    })?;
    let start = Instant::now();
    kubectl("delete pod/timed --wait=false").read()?;
    let _ = stream.read(&mut [0]);
    let time = start.elapsed().as_secs_f64();
    kubectl("delete pod/timed --ignore-not-found").read().map(|_| time)
}
