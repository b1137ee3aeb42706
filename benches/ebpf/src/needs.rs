//! Whether this machine, and this user, can trace.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::process::{CommandExt, Unavailable};

use super::bpftrace::{Bpftrace, TRACEFS};

const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;
const CAP_BPF: u64 = 1 << 39;

/// Reports everything that is missing at once.
pub(super) fn find(needs_strace: bool) -> Result<Bpftrace> {
    let mut tools = vec![("bpftrace", "bpftrace"), ("setpriv", "util-linux")];
    tools.extend(needs_strace.then_some(("strace", "strace")));
    let mut missing: Vec<_> = tools
        .into_iter()
        .filter(|(tool, _)| !Command::new(tool).arg("--version").works())
        .map(|(tool, package)| format!("`{tool}` is missing: install the package {package}"))
        .collect();

    let lacking = lacking_capabilities(&fs::read_to_string("/proc/self/status")?)?;
    if !lacking.is_empty() {
        missing.push(format!("this process lacks {}: run it as root", lacking.join(" and ")));
    }

    let events = Path::new(TRACEFS).join("events/raw_syscalls");
    let bpftrace = Bpftrace { mounts_tracefs: !events.exists() };
    if bpftrace.mounts_tracefs && !bpftrace.with_tracefs("test").arg("-d").arg(&events).works() {
        missing.push(format!(
            "{} is out of reach: mount tracefs on {TRACEFS} and make it readable, or run as root \
             (CAP_SYS_ADMIN) to have it mounted privately",
            events.display(),
        ));
    }
    ensure!(missing.is_empty(), Unavailable(format!("cannot trace:\n  {}", missing.join("\n  "))));
    Ok(bpftrace)
}

fn lacking_capabilities(status: &str) -> Result<Vec<&'static str>> {
    let held = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let held = u64::from_str_radix(held.context("Linux reports no capabilities")?.trim(), 16)?;
    let needed = [("CAP_BPF", CAP_BPF), ("CAP_PERFMON", CAP_PERFMON)];
    // Both were split from CAP_SYS_ADMIN, which still grants them.
    let lacking = needed.into_iter().filter(|(_, bit)| held & (bit | CAP_SYS_ADMIN) == 0);
    Ok(lacking.map(|(name, _)| name).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_capabilities_that_are_lacking_are_named() -> Result<()> {
        let lacking = |held| lacking_capabilities(&format!("CapPrm:\t0\nCapEff:\t{held}\n"));
        assert_eq!(lacking("0000000000000000")?, ["CAP_BPF", "CAP_PERFMON"]);
        assert_eq!(lacking("0000008000000000")?, ["CAP_PERFMON"]);
        assert!(lacking("0000000000200000")?.is_empty());
        Ok(())
    }
}
