//! Wasmer's LLVM back end, as a process that runs the load whenever it is asked to.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;
use nix::unistd::Pid;
use rustix::thread::{sched_getaffinity, sched_setaffinity};

use crate::contenders::Runner;

const INSTALL: &str =
    "cannot run wasmer; install it, as with `micromamba install -c conda-forge wasmer`";

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        // That closes its input, at whose end the guest exits.
        let _ = self.0.wait();
    }
}

pub(crate) fn runner(command: &Path, load: &str) -> Result<Runner> {
    let compiled = command.with_extension("wasmu");
    let mut compile = Command::new("wasmer");
    compile
        .args(["compile", "--llvm", "--enable-pass-params-opt", "-o"])
        .args([&compiled, command]);
    let output = compile.output().context(INSTALL)?;
    ensure!(output.status.success(), "wasmer failed:\n{}", String::from_utf8_lossy(&output.stderr));

    let mut run = Command::new("wasmer");
    run.arg("run").arg(compiled).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut process = Process(run.spawn()?);
    let mut answers = BufReader::new(process.0.stdout.take().unwrap()).lines();
    let id = process.0.id().cast_signed();
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(id))?;
    let mut ask = move |request: &str| {
        let start = Duration::from(clock.now().unwrap());
        process.0.stdin.as_ref().unwrap().write_all(request.as_bytes()).unwrap();
        let answer = answers.next().unwrap().unwrap().parse().unwrap();
        (answer, Duration::from(clock.now().unwrap()) - start)
    };
    ask(&format!("{load}\0"));
    Ok(Box::new(move || {
        // It takes its turn on the same core as the others.
        for thread in std::fs::read_dir(format!("/proc/{id}/task")).unwrap() {
            let thread = thread.unwrap().file_name().to_string_lossy().parse().unwrap();
            let _ = sched_setaffinity(
                rustix::process::Pid::from_raw(thread),
                &sched_getaffinity(None).unwrap(),
            );
        }
        ask("\n")
    }))
}
