//! Linux is the oracle: the program in `tests/guests` must print the same, and
//! end the same way, as a guest and as a native process.

// The native build passes a guest's constants and structs to Linux unchanged.
#![cfg(target_arch = "x86_64")]

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;
use std::os::unix::process::ExitStatusExt;
use std::process;
use std::sync::LazyLock;
use std::time::Duration;

use thinwall::layers::Trace;
use thinwall::{Command, Isolation, Runtime, Stdio};
use thinwall_abi::{Kind, Syscall};
use thinwall_test_guests::SCENARIOS;

const WASM: &[u8] = include_bytes!("../guests/oracle.wasm");

/// Passed after the scenario's name, for the one that prints its arguments.
const ARGUMENTS: [&str; 3] = ["two words", "", "naïve"];
/// In order of name, which is how `std::process` passes them.
const ENVIRONMENT: [(&str, &str); 2] = [("EMPTY", ""), ("ORACLE", "a=b c")];

/// Each scenario's transcript on Linux. All are taken before any guest runs,
/// because a starting child briefly holds a copy of a guest's descriptors.
static ON_LINUX: LazyLock<Vec<String>> =
    LazyLock::new(|| SCENARIOS.iter().map(|scenario| on_linux(scenario.name)).collect());

/// Runs a scenario on Linux, and gives its transcript.
fn on_linux(scenario: &str) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let output = process::Command::new(env!("CARGO_BIN_EXE_oracle"))
        .arg(scenario)
        .args(ARGUMENTS)
        .env_clear()
        .envs(ENVIRONMENT)
        .current_dir(&scratch)
        .stdin(process::Stdio::null())
        .output()
        .unwrap();
    // Otherwise both builds could stop at the same early point, and agree.
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{scenario} failed on Linux");
    let last_call = output.stdout.trim_ascii_end().rsplit(|&byte| byte == b'\n').next();
    let meant_to_end = String::from_utf8_lossy(last_call.unwrap_or_default()).contains(" = ?");
    assert!(output.status.success() || meant_to_end, "{scenario} ended with {}", output.status);

    transcript(&output.stdout, &output.stderr, output.status.code(), output.status.signal())
}

/// Runs a scenario as a guest, and gives its transcript.
fn on_thinwall(oracle: &Command, scenario: &str) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let output = oracle
        .clone()
        .linux(Isolation::Thread)
        .arg(scenario)
        .args(ARGUMENTS)
        .envs(ENVIRONMENT)
        .current_dir(&scratch)
        .stdin(Stdio::null())
        .timeout(Duration::from_secs(30))
        .output()
        .unwrap();
    transcript(&output.stdout, &output.stderr, output.status.code(), output.status.signal())
}

fn transcript(stdout: &[u8], stderr: &[u8], code: Option<i32>, signal: Option<i32>) -> String {
    let [stdout, stderr] = [stdout, stderr].map(String::from_utf8_lossy);
    format!("{stdout}{stderr}ended with code {code:?}, signal {signal:?}\n")
}

/// The lines that differ. Both builds make the same calls in the same order, so
/// the lines pair up until one of them stops early.
fn differences(linux: &str, thinwall: &str) -> String {
    let mut report = String::new();
    let (mut linux, mut thinwall) = (linux.lines(), thinwall.lines());
    loop {
        let (expected, found) = (linux.next(), thinwall.next());
        if expected != found {
            writeln!(report, "  linux:    {}", expected.unwrap_or("(nothing)")).unwrap();
            writeln!(report, "  thinwall: {}", found.unwrap_or("(nothing)")).unwrap();
        }
        if expected.is_none() || found.is_none() {
            return report;
        }
    }
}

#[test]
fn a_guest_sees_what_a_native_process_sees() {
    let plain = Runtime::new().unwrap().load_bytes(WASM).unwrap().command();
    // With a layer, every call is decoded; without, many take a shorter way.
    let mut traced = plain.clone();
    traced.layer(Trace::new(std::io::sink()));
    let mut report = String::new();
    for (scenario, linux) in SCENARIOS.iter().zip(&*ON_LINUX) {
        for (way, oracle) in [("plain", &plain), ("traced", &traced)] {
            let found = differences(linux, &on_thinwall(oracle, scenario.name));
            if !found.is_empty() {
                writeln!(report, "{}, {way}\n{found}", scenario.name).unwrap();
            }
        }
    }
    assert!(
        report.is_empty(),
        "Thinwall differs from Linux. \
         (If tests/guests has changed, run `cargo xtask guests` first.)\n\n{report}"
    );
}

/// A line of a transcript that reports a syscall.
struct Case {
    syscall: Syscall,
    /// The arguments, as the source spells them.
    arguments: String,
    failed: bool,
}

fn cases() -> Vec<Case> {
    let transcripts = ON_LINUX.concat();
    let parse = |line: &str| {
        let (name, rest) = line.split_once('(')?;
        let (arguments, result) = rest.split_once(") = ")?;
        let syscall = Syscall::from_name(name)?;
        Some(Case { syscall, arguments: arguments.into(), failed: result.starts_with("-1 ") })
    };
    transcripts.lines().filter_map(parse).collect()
}

#[test]
fn every_supported_syscall_has_a_case_that_succeeds_and_one_that_fails() {
    use Syscall::*;

    #[rustfmt::skip]
    const CANNOT_FAIL: &[Syscall] = &[
        umask, brk, getpid, getppid, gettid, getuid, geteuid, getgid, getegid, sched_yield,
        set_tid_address, exit, exit_group,
        // Only for want of descriptors, and a guest cannot lower its limit to get there.
        eventfd,
    ];
    // A guest has no children.
    const CANNOT_SUCCEED: &[Syscall] = &[wait4];

    let seen: HashSet<_> = cases().iter().map(|case| (case.syscall, case.failed)).collect();
    let lacking = |failed| -> BTreeSet<_> {
        let supported = Syscall::ALL.iter().filter(|syscall| syscall.is_supported());
        supported.filter(|&&syscall| !seen.contains(&(syscall, failed))).collect()
    };
    assert_eq!(lacking(false), CANNOT_SUCCEED.iter().collect(), "syscalls that never succeed");
    assert_eq!(lacking(true), CANNOT_FAIL.iter().collect(), "syscalls that never fail");
}

#[test]
fn every_command_that_is_not_refused_has_a_case() {
    let cases = cases();
    let mut lacking = Vec::new();
    for syscall in
        [Syscall::fcntl, Syscall::ioctl, Syscall::prctl, Syscall::futex, Syscall::madvise]
    {
        let words: HashSet<_> = cases
            .iter()
            .filter(|case| case.syscall == syscall)
            .flat_map(|case| case.arguments.split([',', ' ', '|']))
            .collect();
        let Some(Kind::Command(commands)) =
            syscall.kinds().iter().find(|kind| matches!(kind, Kind::Command(_)))
        else {
            panic!("{syscall} takes no command");
        };
        let allowed = commands.all().iter().filter(|command| command.refused().is_none());
        lacking.extend(allowed.map(|command| command.name()).filter(|name| !words.contains(name)));
    }
    assert!(lacking.is_empty(), "tests/guests has no case for {lacking:?}");
}
