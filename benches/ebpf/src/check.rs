//! `--check`: the built-in profiler against strace and eBPF, all three on one run.
//!
//! The host makes syscalls of its own, and no window in time shuts them all out: to open a file for
//! the guest, it calls `fstat`. So the guest's are told by where they are made. A `Direct` row
//! always reaches Linux through the few instructions that a stop can interrupt, and the host never
//! makes such a row's call through them for itself.
//!
//! The script recognises the copies of those instructions during the run, and reports their
//! addresses. strace shows the address of every call, so its count is that of the calls from there,
//! on any thread and at any time. If the script overlooked a copy, both would fall short of the
//! profile.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Context, Result, ensure};
use thinwall_abi::{Support, Syscall};

use super::bpftrace::{Bpftrace, Maps};
use super::guest::Guest;
use super::probes::Probes;
use super::subject::Subject;
use super::syscall_names::{self, SyscallNames};
use super::{THINWALL_RUN, script, strace, table};

#[derive(Debug, Default, PartialEq)]
struct Counts {
    profile: u64,
    strace: u64,
    ebpf: u64,
}

impl Counts {
    fn agree(&self) -> bool {
        self.profile == self.strace && self.profile == self.ebpf
    }
}

type Comparison = BTreeMap<Syscall, Counts>;

pub(super) fn run(
    bpftrace: &Bpftrace,
    thinwall: &Subject,
    guest: &Guest<'_>,
    names: &SyscallNames,
) -> Result<()> {
    let [profile, log] = ["profile.json", "strace.log"].map(|name| thinwall.dir().join(name));
    let mut command = strace::command(&log);
    command.arg(thinwall.path()).args(THINWALL_RUN).arg("--profile").arg(&profile);

    let script = script::for_check(thinwall.name(), &Probes::of_thinwall_phases(thinwall)?);
    let tracing = bpftrace.attach(thinwall.dir(), &script)?;
    guest.run(&mut command)?;
    let maps = tracing.finish()?;

    let profile = fs::read_to_string(profile).context("the run left no profile")?;
    let comparison = compare(&profile, &fs::read_to_string(log)?, &maps, names)?;
    print!("\n{}", render(&comparison));
    judge(&comparison)?;
    println!("\nThe profile, strace and eBPF agree on every pass-through syscall.");
    Ok(())
}

fn compare(profile: &str, log: &str, maps: &Maps, names: &SyscallNames) -> Result<Comparison> {
    let profile = jzon::parse(profile).context("the profile is not JSON")?;
    ensure!(profile["version"] == 1, "the profile has version {}, not 1", profile["version"]);
    ensure!(
        maps.get("@misread", &[]) == 0,
        "cannot find where this kernel saves a call's registers"
    );

    let mut comparison = Comparison::new();
    let mut add = |name: &str, count: u64, column: fn(&mut Counts) -> &mut u64| {
        let row = syscall_names::row(name).filter(|row| matches!(row.support(), Support::Direct));
        if let Some(row) = row.filter(|_| count > 0) {
            *column(comparison.entry(row).or_default()) += count;
        }
    };
    for (name, entry) in profile["syscalls"].entries() {
        let count = entry["count"].as_u64();
        let count = count.with_context(|| format!("the profile has no count for {name}"))?;
        add(name, count, |counts| &mut counts.profile);
    }
    let mut sites = BTreeSet::new();
    for ([number, site], count) in maps.entries("@passed") {
        sites.insert(site);
        add(&names.get(number), count, |counts| &mut counts.ebpf);
    }
    for (name, _) in strace::calls(log).filter(|(_, site)| sites.contains(site)) {
        add(name, 1, |counts| &mut counts.strace);
    }
    Ok(comparison)
}

fn render(comparison: &Comparison) -> String {
    let mut rows = vec![["Syscall", "profile", "strace", "eBPF"].map(str::to_owned).to_vec()];
    for (syscall, counts) in comparison {
        let mut row = vec![syscall.to_string()];
        row.extend([counts.profile, counts.strace, counts.ebpf].map(|count| count.to_string()));
        row.extend((!counts.agree()).then(|| "DIFFERS".to_owned()));
        rows.push(row);
    }
    table::render(&rows)
}

fn judge(comparison: &Comparison) -> Result<()> {
    ensure!(!comparison.is_empty(), "the guest passed no syscall through, so nothing was compared");
    let differing = comparison.iter().filter(|(_, counts)| !counts.agree());
    let differing = Vec::from_iter(differing.map(|(syscall, _)| syscall.name()));
    ensure!(differing.is_empty(), "the counts differ for {}", differing.join(", "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITE: &str = "7 [0000000000000010] write(0x4) = 0x1\n";
    const FADVISE: &str = "7 [0000000000000020] fadvise64(0x4) = 0\n";
    const HOSTS_OWN: &str = "7 [0000000000000030] write(0x2) = 0x1\n";

    fn check(syscalls: &str, log: &[&str], passed: &str) -> Result<()> {
        let profile = format!(r#"{{"version": 1, "syscalls": {{{syscalls}}}}}"#);
        let maps = format!(r#"{{"type": "map", "data": {{"@passed": {{{passed}}}}}}}"#);
        let names = SyscallNames::parse("#define __NR_write 1\n#define __NR_fadvise64 221\n");
        judge(&compare(&profile, &log.concat(), &Maps::parse(&maps)?, &names)?)
    }

    #[test]
    fn the_hosts_own_calls_and_handled_rows_are_left_out() -> Result<()> {
        let profile = r#""write": {"count": 2}, "fadvise": {"count": 1}, "close": {"count": 9}"#;
        check(profile, &[WRITE, HOSTS_OWN, FADVISE, WRITE], r#""1,16": 2, "221,32": 1"#)
    }

    #[test]
    fn any_of_the_three_can_fail_the_check() {
        let once = r#""write": {"count": 1}"#;
        for result in [
            check("", &[WRITE], r#""1,16": 1"#),
            check(once, &[WRITE, WRITE], r#""1,16": 1"#),
            check(once, &[WRITE], r#""1,16": 2"#),
            check(once, &[WRITE], ""),
        ] {
            assert_eq!(result.unwrap_err().to_string(), "the counts differ for write");
        }
    }

    #[test]
    fn comparing_nothing_is_a_failure() {
        let result = check(r#""write": {"count": 0}, "close": {"count": 1}"#, &[HOSTS_OWN], "");
        assert!(result.unwrap_err().to_string().contains("nothing was compared"));
    }
}
