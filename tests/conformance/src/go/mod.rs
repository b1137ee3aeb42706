//! Tests of Go's standard library, with wasmtime-wasi as the judge of which can pass.
//!
//! Some cannot pass in any sandbox, so only one that passes on the peer has to pass here.

mod verdicts;

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xtask::process::CommandExt;
use xtask::server::{ANY_PORT, Server};

use self::verdicts::{Verdict, Verdicts};
use super::running::{run, run_within};
use super::{Peer, Report, Thinwall, existing, folders};

const PACKAGES: [&str; 5] = ["os", "syscall", "time", "io/fs", "path/filepath"];
/// The limit that `go test` sets for a package.
const PATIENCE: Duration = Duration::from_secs(600);

pub(super) struct Suite {
    goroot: PathBuf,
}

impl Suite {
    pub(super) fn open() -> Result<Self> {
        let goroot = Command::new("go").args(["env", "GOROOT"]).read();
        let goroot = goroot.context("--go needs Go 1.21 or later: see https://go.dev/dl")?;
        Ok(Self { goroot: existing(Path::new(goroot.trim_end()))? })
    }

    pub(super) fn run(&self, thinwall: &Thinwall, peer: &Peer, report: &mut Report) {
        for package in PACKAGES {
            let mut notes = Vec::new();
            report.case(&format!("go test {package} passes what it does on the peer"), |dir| {
                let module = build(package, dir)?;
                let theirs = self
                    .test(package, &dir.join("peer"), |dir, options| {
                        peer.run(dir, options, &module)
                    })
                    .context("on the peer")?;
                let ours = self.test(package, &dir.join("thinwall"), |dir, options| {
                    thinwall.run(dir, options, &module)
                })?;
                notes = summary(&ours, &theirs);
                compare(&ours, &theirs)
            });
            notes.iter().for_each(|line| println!("          {line}"));
        }
        report.case("a net/http server answers curl", |dir| serves(thinwall, dir));
    }

    /// Runs a package's tests, with nothing writable outside the new folder `dir`.
    fn test(
        &self,
        package: &str,
        dir: &Path,
        runtime: impl FnOnce(&Path, &[&str]) -> Command,
    ) -> Result<Verdicts> {
        // Tests walk down from the root, so it has to exist and to hold the other mounts' names.
        for folder in ["root/go", "root/tmp", "tmp"] {
            fs::create_dir_all(dir.join(folder))?;
        }
        // Tests start in their package's source, and some write there.
        folders::copy(&self.goroot.join("src").join(package), &dir.join("package"))?;
        let goroot = self.goroot.to_str().context("GOROOT is not UTF-8")?;
        let options = [
            ["--ro-dir", "root::/"],
            ["--ro-dir", &format!("{goroot}::/go")],
            ["--dir", &format!("package::/go/src/{package}")],
            ["--dir", "tmp::/tmp"],
            ["--env", "GOROOT=/go"],
            ["--env", &format!("PWD=/go/src/{package}")],
        ];

        let mut command = runtime(dir, options.as_flattened());
        let finished = run_within(PATIENCE, command.arg("-test.v=test2json"), "")?;
        let verdicts = Verdicts::parse(&String::from_utf8_lossy(&finished.stdout));
        // A crash on the peer would otherwise excuse every test that comes after it.
        ensure!(verdicts.complete, "the tests stopped after {verdicts}{}", finished.postscript());
        finished.exits(verdicts.with(Verdict::Fail).next().is_some().into())?;
        Ok(verdicts)
    }
}

fn for_wasi(dir: &Path) -> Command {
    let mut go = Command::new("go");
    go.current_dir(dir).env("GOOS", "wasip1").env("GOARCH", "wasm");
    go
}

fn build(package: &str, dir: &Path) -> Result<PathBuf> {
    let module = dir.join("test.wasm");
    for_wasi(dir).args(["test", "-c", "-o"]).arg(&module).arg(package).run()?;
    Ok(module)
}

fn serves(thinwall: &Thinwall, dir: &Path) -> Result<()> {
    fs::write(dir.join("server.go"), include_str!("server.go"))?;
    for_wasi(dir).args(["build", "-o", "server.wasm", "server.go"]).run()?;
    let server = Server::start(&mut thinwall.run(dir, &["--tcplisten", ANY_PORT], "server.wasm"))?;
    // With this many, the WASI module waits by epoll.
    let _idle =
        (0..100).map(|_| TcpStream::connect(server.address)).collect::<Result<Vec<_>, _>>()?;
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--data-binary", "@-"]).arg(server.url() + "{a,b}");
    run(&mut curl, vec![0; 3_000_000])?
        .prints("POST /a with 3000000 bytes\nPOST /b with 3000000 bytes\n")
}

fn compare(ours: &Verdicts, theirs: &Verdicts) -> Result<()> {
    ensure!(theirs.with(Verdict::Pass).next().is_some(), "no test passes on the peer");
    let lost: String = passing_only_in(theirs, ours)
        .map(|name| format!("\n{name} {}\n{}", ours.of(name), ours.log(name).trim_end()))
        .collect();
    ensure!(lost.is_empty(), "these tests pass only on the peer:{lost}");
    Ok(())
}

fn summary(ours: &Verdicts, theirs: &Verdicts) -> Vec<String> {
    let counts = [format!("thinwall: {ours}"), format!("the peer: {theirs}")];
    let gained = passing_only_in(ours, theirs)
        .map(|name| format!("{name} passes, but {} on the peer", theirs.of(name)));
    let failed = ours.with(Verdict::Fail).filter(|name| theirs.of(name) != Verdict::Pass);
    let failed = failed.map(|name| format!("{name} fails, and {} on the peer", theirs.of(name)));
    counts.into_iter().chain(gained).chain(failed).collect()
}

fn passing_only_in<'a>(one: &'a Verdicts, other: &Verdicts) -> impl Iterator<Item = &'a str> {
    one.with(Verdict::Pass).filter(|name| other.of(name) != Verdict::Pass)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_that_passes_on_the_peer_has_to_pass() {
        let run = |verdict| Verdicts::parse(&format!("\x16--- PASS: A\n\x16--- {verdict}: A/b\n"));
        for verdict in ["FAIL", "SKIP", "absent"] {
            assert!(compare(&run(verdict), &run("PASS")).is_err(), "{verdict}");
            assert!(compare(&run("PASS"), &run(verdict)).is_ok(), "{verdict}");
            assert!(compare(&run("FAIL"), &run(verdict)).is_ok(), "{verdict}");
        }
    }
}
