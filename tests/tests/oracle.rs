//! Linux is the oracle: the program in `tests/guests` must print the same, and
//! end the same way, as a guest and as a native process.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;
use std::os::unix::process::ExitStatusExt;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, process};

use thinwall::layers::Trace;
use thinwall::{Call, Command, Errno, Isolation, Layer, Next, Runtime, Stdio};
use thinwall_abi::{Kind, Syscall};
use thinwall_test_guests::SCENARIOS;
use thinwall_tests::{EMULATOR_LACKS, can_run};

const WASM: &[u8] = include_bytes!("../guests/oracle.wasm");

/// Passed after the scenario's name, for the one that prints its arguments.
const ARGUMENTS: [&str; 3] = ["two words", "", "naïve"];
/// In order of name, which is how `std::process` passes them.
const ENVIRONMENT: [(&str, &str); 2] = [("EMPTY", ""), ("ORACLE", "a=b c")];

/// `RLIMIT_NOFILE`, for both builds. A guest would be told less than all of the host's.
const DESCRIPTORS: u32 = 1024;

/// Each scenario's transcript on Linux. All are taken before any guest runs,
/// because a starting child briefly holds a copy of a guest's descriptors.
static ON_LINUX: LazyLock<Vec<String>> =
    LazyLock::new(|| SCENARIOS.iter().map(|scenario| on_linux(scenario.name)).collect());

/// The native build passes a guest's constants and structs to Linux unchanged, so it has to be for
/// x86-64. `cargo xtask cross` names one.
fn native_build() -> Option<String> {
    let own = cfg!(target_arch = "x86_64").then(|| env!("CARGO_BIN_EXE_oracle").into());
    env::var("THINWALL_ORACLE").ok().or(own)
}

fn has_native_build() -> bool {
    can_run(native_build().is_some(), "the oracle built for x86-64")
}

/// Runs a scenario on Linux, and gives its transcript.
fn on_linux(scenario: &str) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let output = process::Command::new("prlimit")
        .args([format!("--nofile={DESCRIPTORS}"), native_build().unwrap()])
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
    let meant_to_end = String::from_utf8_lossy(&output.stdout).contains(") = ?");
    assert!(output.status.success() || meant_to_end, "{scenario} ended with {}", output.status);

    transcript(&output.stdout, &output.stderr, output.status.code(), output.status.signal())
}

/// Runs a scenario as a guest, and gives its transcript.
fn on_thinwall(oracle: &Command, scenario: &str) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let output = oracle
        .clone()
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

fn is_the_emulators(lines: Option<(&str, &str)>) -> bool {
    // It also reports `O_LARGEFILE` for every descriptor.
    let without_large_file = |line: &str| -> Vec<String> {
        let masked = |word: &str| {
            Some(format!(
                "{:o}",
                u64::from_str_radix(word.strip_prefix("0o")?, 8).ok()? & !0o100_000
            ))
        };
        line.split(|c: char| !c.is_alphanumeric())
            .map(|word| masked(word).unwrap_or(word.into()))
            .collect()
    };
    lines.filter(|_| !EMULATOR_LACKS.is_empty()).is_some_and(|(linux, found)| {
        EMULATOR_LACKS.iter().any(|start| linux.starts_with(start))
            || without_large_file(linux) == without_large_file(found)
    })
}

/// The lines that differ. Both builds make the same calls in the same order, so
/// the lines pair up until one of them stops early.
fn differences(linux: &str, thinwall: &str) -> String {
    let mut report = String::new();
    let (mut linux, mut thinwall) = (linux.lines(), thinwall.lines());
    loop {
        let (expected, found) = (linux.next(), thinwall.next());
        if expected != found && !is_the_emulators(expected.zip(found)) {
            writeln!(report, "  linux:    {}", expected.unwrap_or("(nothing)")).unwrap();
            writeln!(report, "  thinwall: {}", found.unwrap_or("(nothing)")).unwrap();
        }
        if expected.is_none() || found.is_none() {
            return report;
        }
    }
}

/// A guest's own process inherits ignored signals, such as those of `nohup` or of a
/// shell's `&`. The native build resets them.
#[expect(unsafe_code, reason = "sets signals' actions")]
fn stop_ignoring_signals() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: the default action needs no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Ties each call to the files that its paths lead to.
struct Locator;

impl Layer for Locator {
    type State = ();

    fn call(&self, (): &(), call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        let paths = call.lookups().filter_map(|it| Some((it.name, it.path?.to_owned())));
        for (name, path) in paths.collect::<Vec<_>>() {
            // That error would come before any about the other arguments.
            call.locate(name).map(drop).or_else(|_| call.set_path(name, path))?;
        }
        next.run(call)
    }
}

/// A Wasm layer that passes every syscall on.
fn forwarder() -> String {
    let (mut imports, mut exports) = (String::new(), String::new());
    for syscall in Syscall::ALL.iter().filter(|it| it.is_typed() && it.normalized() == **it) {
        let (mut ty, mut args) = (String::new(), String::new());
        for (index, kind) in syscall.kinds().iter().enumerate() {
            ty += if kind.is_wide() { "(param i64)" } else { "(param i32)" };
            write!(args, "(local.get {index})").unwrap();
        }
        let (name, ty) = (format!("SYS_{syscall}"), ty + "(result i64)");
        writeln!(imports, r#"(import "wali.guest" "{name}" (func ${name} {ty}))"#).unwrap();
        writeln!(exports, r#"(func (export "wali#{name}") {ty} (call ${name} {args}))"#).unwrap();
    }
    format!(r#"(module {imports} {exports} (memory (export "memory") 1))"#)
}

#[test]
fn a_guest_sees_what_a_native_process_sees() {
    if !has_native_build() {
        return;
    }
    stop_ignoring_signals();
    let runtime = Runtime::new().unwrap();
    let mut plain = runtime.load_bytes(WASM).unwrap().command();
    plain.max_descriptors(DESCRIPTORS);
    let mut apart = plain.clone();
    plain.linux(Isolation::Thread);
    apart.linux(Isolation::Process);
    // Each of these takes calls another way to Linux.
    let [mut traced, mut located, mut forwarded] = [(); 3].map(|()| plain.clone());
    traced.layer(Trace::new(std::io::sink()));
    located.layer(Locator);
    let forwarder = runtime.load_layer_bytes(forwarder()).unwrap();
    forwarded.layer(forwarder.clone());
    let mut forwarded_apart = apart.clone();
    forwarded_apart.layer(forwarder);
    let ways = [
        ("in its own process", &apart),
        ("in its own process, through a Wasm layer", &forwarded_apart),
        ("plain", &plain),
        ("traced", &traced),
        ("with each path located", &located),
        ("through a Wasm layer", &forwarded),
    ];
    let mut report = String::new();
    for (scenario, linux) in SCENARIOS.iter().zip(&*ON_LINUX) {
        if EMULATOR_LACKS.iter().any(|name| name == scenario.name) {
            continue;
        }
        // A guest has this call on any Linux.
        if linux.starts_with("fchmodat2") && linux.contains("ENOSYS") {
            continue;
        }
        let ways = if scenario.name.starts_with("own_process::") { &ways[..2] } else { &ways };
        // There, a message's control data is received before the guest's room for it is tried.
        // And no layer lets a guest make privileged calls.
        let excused = [
            "messages::truncated_rights",
            "own_process::scheduling_children",
            "own_process::administering",
        ];
        let is_excused =
            |way: &str| way.ends_with("Wasm layer") && excused.contains(&scenario.name);
        for (way, oracle) in ways.iter().filter(|(way, _)| !is_excused(way)) {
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
    /// Whether this kernel or file system lacks the feature.
    absent: bool,
}

fn cases() -> Vec<Case> {
    let transcripts = ON_LINUX.concat();
    let parse = |line: &str| {
        let (name, rest) = line.split_once('(')?;
        let (arguments, result) = rest.split_once(") = ")?;
        let syscall = Syscall::from_name(name)?;
        let absent = ["-1 ENOSYS", "-1 EOPNOTSUPP"].iter().any(|error| result.starts_with(error));
        Some(Case {
            syscall,
            arguments: arguments.into(),
            failed: result.starts_with("-1 "),
            absent,
        })
    };
    transcripts.lines().filter_map(parse).collect()
}

#[test]
fn every_supported_syscall_has_a_case_that_succeeds_and_one_that_fails() {
    use Syscall::*;

    #[rustfmt::skip]
    const CANNOT_FAIL: &[Syscall] = &[
        umask, brk, getpid, getppid, gettid, getuid, geteuid, getgid, getegid, sched_yield,
        set_tid_address, exit, exit_group, getpgrp, sync, munlockall, personality,
        alarm, setfsuid, setfsgid,
        // Only for want of memory or of process ids.
        fork, vfork,
        // Only for want of descriptors, and a guest cannot lower its limit to get there.
        eventfd, inotify_init,
        // Only with a key, which could be that of someone else's queue.
        msgget,
    ];
    #[rustfmt::skip]
    const CANNOT_SUCCEED: &[Syscall] = &[
        rt_sigsuspend,
        // Only if another thread wakes it.
        futex_waitv,
        // It cannot be printed natively, where its child would share the printer's stack.
        vfork,
        // Not without changing the machine.
        clock_settime, sethostname, setdomainname,
    ];

    if !has_native_build() {
        return;
    }
    let mut seen: HashSet<_> = cases().iter().map(|case| (case.syscall, case.failed)).collect();
    let is_optional =
        |name: &str| name.ends_with("xattr") || name.starts_with("mq_") || name == "fchmodat2";
    let excused =
        cases().into_iter().filter(|case| case.absent && is_optional(case.syscall.name()));
    seen.extend(excused.map(|case| (case.syscall, false)));
    if !rustix::process::geteuid().is_root() {
        seen.extend([chroot, setgroups, settimeofday, syslog].map(|it| (it, false)));
    } else if !std::fs::read_to_string("/proc/self/uid_map").unwrap().contains("4294967295") {
        // The root of a user namespace has no say over the machine.
        seen.extend([settimeofday, syslog].map(|it| (it, false)));
    }
    let lacking = |failed| -> BTreeSet<_> {
        let supported = Syscall::ALL.iter().filter(|syscall| syscall.is_supported());
        supported.filter(|&&syscall| !seen.contains(&(syscall, failed))).collect()
    };
    assert_eq!(lacking(false), CANNOT_SUCCEED.iter().collect(), "syscalls that never succeed");
    assert_eq!(lacking(true), CANNOT_FAIL.iter().collect(), "syscalls that never fail");
}

#[test]
fn every_command_that_is_not_refused_has_a_case() {
    use Syscall::*;

    if !has_native_build() {
        return;
    }
    let cases = cases();
    let mut lacking = Vec::new();
    for syscall in [fcntl, ioctl, prctl, futex, madvise, membarrier, semctl, msgctl, shmctl] {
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
