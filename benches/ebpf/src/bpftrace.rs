//! Runs bpftrace beside a command, and collects its maps.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use jzon::JsonValue;
use xtask::process::CommandExt;

pub(super) const TRACEFS: &str = "/sys/kernel/tracing";

/// bpftrace passes on what a script prints only once it has attached every probe.
const ANNOUNCE: &str = r#"BEGIN { printf("attached"); }"#;

pub(super) struct Bpftrace {
    pub(super) mounts_tracefs: bool,
}

impl Bpftrace {
    /// A command that sees tracefs. A mount made for it is private, and goes when it ends.
    pub(super) fn with_tracefs(&self, program: &str) -> Command {
        if !self.mounts_tracefs {
            return Command::new(program);
        }
        let mut command = Command::new("unshare");
        let mount = format!(r#"mount -t tracefs tracefs {TRACEFS} && exec "$0" "$@""#);
        command.args(["--mount", "--propagation=private", "sh", "-c", &mount, program]);
        command
    }

    /// Returns once the probes are in place. The script's paths are relative to `dir`.
    pub(super) fn attach(&self, dir: &Path, script: &str) -> Result<Tracing> {
        fs::write(dir.join("script.bt"), format!("{ANNOUNCE}\n{script}"))?;
        let log = dir.join("bpftrace.log");
        // Probes last as long as bpftrace does, so it must not outlive us even if we are killed.
        let mut command = self.with_tracefs("setpriv");
        command.args(["--pdeathsig=KILL", "bpftrace", "-f", "json", "-B", "line", "script.bt"]);
        command.current_dir(dir).stdin(Stdio::null()).stdout(Stdio::piped());
        let mut child =
            command.stderr(File::create(&log)?).spawn().context("cannot start bpftrace")?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));

        let mut tracing = Tracing { child, output, log };
        for line in (&mut tracing.output).lines() {
            if jzon::parse(&line?).is_ok_and(|message| message["data"] == "attached") {
                return Ok(tracing);
            }
        }
        bail!("bpftrace could not attach its probes:\n{}", tracing.complaints())
    }
}

/// A running bpftrace. It is killed when dropped.
pub(super) struct Tracing {
    child: Child,
    output: BufReader<ChildStdout>,
    log: PathBuf,
}

impl Tracing {
    pub(super) fn finish(mut self) -> Result<Maps> {
        // An interrupt makes it print its maps. `Child` can only kill.
        Command::new("sh").args(["-c", &format!("kill -INT {}", self.child.id())]).run()?;
        let output = io::read_to_string(&mut self.output)?;
        let status = self.child.wait()?;
        ensure!(status.success(), "bpftrace failed ({status}):\n{}", self.complaints());
        Maps::parse(&output)
    }

    fn complaints(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default().trim_end().to_owned()
    }
}

impl Drop for Tracing {
    fn drop(&mut self) {
        // Both do nothing to a process that has already been waited for.
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

/// A script's maps, from keys of any number of integers to an integer.
pub(super) struct Maps(BTreeMap<String, BTreeMap<Vec<i64>, u64>>);

impl Maps {
    pub(super) fn parse(output: &str) -> Result<Self> {
        let mut maps = BTreeMap::new();
        for line in output.lines().filter(|line| !line.is_empty()) {
            let unexpected = || format!("bpftrace printed something unexpected: {line}");
            let message = jzon::parse(line).with_context(unexpected)?;
            ensure!(message["type"] == "map", unexpected());
            for (name, map) in message["data"].entries() {
                maps.insert(name.to_owned(), entries_of(map).with_context(unexpected)?);
            }
        }
        Ok(Self(maps))
    }

    /// As in the script, what was never set is 0.
    pub(super) fn get(&self, name: &str, key: &[i64]) -> u64 {
        self.0.get(name).and_then(|map| map.get(key)).copied().unwrap_or(0)
    }

    /// The entries whose keys have `N` parts.
    pub(super) fn entries<const N: usize>(
        &self,
        name: &str,
    ) -> impl Iterator<Item = ([i64; N], u64)> {
        let entries = self.0.get(name).into_iter().flatten();
        entries.filter_map(|(key, &value)| Some((key[..].try_into().ok()?, value)))
    }
}

fn entries_of(map: &JsonValue) -> Option<BTreeMap<Vec<i64>, u64>> {
    if !map.is_object() {
        return Some([(vec![], map.as_u64()?)].into());
    }
    let key = |text: &str| text.split(',').map(|part| part.trim().parse().ok()).collect();
    map.entries().map(|(text, value)| Option::zip(key(text), value.as_u64())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_have_any_number_of_parts() -> Result<()> {
        let maps = Maps::parse(concat!(
            "\n\n",
            r#"{"type": "map", "data": {"@ran": 9007199254740993}}"#,
            "\n",
            r#"{"type": "map", "data": {"@calls": {"1,0": 40, "-1,1": 2}}}"#,
        ))?;
        assert_eq!(maps.get("@ran", &[]), 9_007_199_254_740_993);
        assert_eq!(Vec::from_iter(maps.entries("@calls")), [([-1, 1], 2), ([1, 0], 40)]);
        assert_eq!(maps.get("@calls", &[2, 0]), 0);
        Ok(())
    }

    #[test]
    fn output_that_cannot_be_trusted_is_refused() {
        for output in [
            r#"{"type": "lost_events", "data": {"events": 3}}"#,
            r#"{"type": "map", "data": {"@ns": {"6": -5}}}"#,
            r#"{"type": "map", "data": {"@ns": {"6""#,
        ] {
            assert!(Maps::parse(output).is_err(), "{output}");
        }
    }
}
