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
use thinwall::{Call, Command, Errno, Isolation, Layer, Next, Runtime, Stdio};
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
    stop_ignoring_signals();
    let runtime = Runtime::new().unwrap();
    let mut plain = runtime.load_bytes(WASM).unwrap().command();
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
        let ways = if scenario.name.starts_with("own_process::") { &ways[..2] } else { &ways };
        // There, a message's control data is received before the guest's room for it is tried.
        let is_excused = |way: &str| {
            way.ends_with("Wasm layer") && scenario.name == "messages::truncated_rights"
        };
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
    // The last cannot be printed natively, where its child would share the printer's stack.
    const CANNOT_SUCCEED: &[Syscall] = &[rt_sigsuspend, vfork];

    let mut seen: HashSet<_> = cases().iter().map(|case| (case.syscall, case.failed)).collect();
    let is_optional = |name: &str| name.ends_with("xattr") || name.starts_with("mq_");
    let excused =
        cases().into_iter().filter(|case| case.absent && is_optional(case.syscall.name()));
    seen.extend(excused.map(|case| (case.syscall, false)));
    if !rustix::process::geteuid().is_root() {
        seen.extend([(chroot, false), (setgroups, false)]);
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

/// Where a guest must get another answer than Linux would give, or the host must see to something.
mod apart_from_linux {
    #![expect(unsafe_code, reason = "System V calls of the host's")]

    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixDatagram;
    use std::time::{Duration, Instant};
    use std::{fs, process, thread};

    use thinwall::Errno;
    use thinwall::abi::consts::*;
    use thinwall::kernel::Kernel;
    use thinwall::layers::Trace;
    use thinwall_tests::{Recorder, Stage, command};

    use super::Syscall;

    #[test]
    fn a_guest_changes_the_attributes_of_no_thread_but_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let (other, host) = (rustix::thread::gettid(), rustix::process::getpid());
        let niceness = |id| rustix::process::getpriority_process(Some(id)).unwrap();
        let before = [other, host].map(niceness);
        Stage::usual().run(Kernel::builder().current_dir(&folder), move |guest| {
            let other = other.as_raw_pid().into();
            let (zeroes, ones, name) =
                (guest.put(&[0; 48]), guest.put(&[255; 8]), guest.string("x"));
            let real_time = guest.words(&[48, SCHED_FIFO.into(), 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
            let refused: [(Syscall, &[i64]); 9] = [
                (Syscall::setpriority, &[PRIO_PROCESS.into(), other, 19]),
                (Syscall::ioprio_set, &[IOPRIO_WHO_PROCESS.into(), other, 0]),
                (Syscall::ioprio_set, &[IOPRIO_WHO_PROCESS.into(), 0, 1 << 13]),
                (Syscall::sched_setaffinity, &[other, 8, ones]),
                (Syscall::sched_setparam, &[other, zeroes]),
                (Syscall::sched_setattr, &[other, zeroes]),
                (Syscall::sched_setattr, &[0, real_time]),
                (Syscall::personality, &[0]),
                (Syscall::mknod, &[name, S_IFCHR.into(), 0]),
            ];
            for (syscall, args) in refused {
                assert_eq!(guest.call(syscall, args), Err(Errno::EPERM), "{syscall}");
            }
            guest.call(Syscall::setpriority, &[0, process::id().into(), 19]).unwrap();
        });
        assert_eq!([other, host].map(niceness), before);
    }

    #[test]
    fn no_attribute_or_watch_reaches_a_file_through_a_descriptor_of_the_host() {
        let folder = tempfile::tempdir().unwrap();
        let open = fs::File::open(&folder).unwrap();
        let path = format!("/proc/self/./fd/{}/", open.as_raw_fd());
        Stage::usual().run(&Kernel::builder(), move |guest| {
            let (inside, path) = (guest.string(format!("{path}fifo")), guest.string(path));
            let (name, watcher) = (guest.string("user.a"), guest.call(Syscall::inotify_init, &[]));
            let calls: [(Syscall, &[i64]); 6] = [
                (Syscall::setxattr, &[path, name]),
                (Syscall::lsetxattr, &[path, name]),
                (Syscall::removexattr, &[path, name]),
                (Syscall::lremovexattr, &[path, name]),
                (Syscall::mknod, &[inside, S_IFIFO.into()]),
                (Syscall::inotify_add_watch, &[watcher.unwrap(), path, IN_CREATE.into()]),
            ];
            for (syscall, args) in calls {
                assert_eq!(guest.call(syscall, args), Err(Errno::ELOOP), "{syscall}");
            }
        });
    }

    #[test]
    fn layers_see_each_message_of_a_batch() {
        let (recorder, (socket, _peer)) = (Recorder::default(), UnixDatagram::pair().unwrap());
        let mut kernel = Kernel::builder();
        Stage::usual().run(kernel.fd(0, socket).layer(Trace::new(recorder.clone())), |guest| {
            let data = guest.put(b"ab");
            let iov = guest.words(&[data, 1, data + 1, 1]);
            let batch = [iov, iov + 8].map(|iov| [0, 0, iov, 1, 0, 0, 0, 0, 0, 0]);
            let batch = guest.words(batch.as_flattened());
            assert_eq!(guest.call(Syscall::sendmmsg, &[0, batch, 2]), Ok(2));
        });
        let line =
            |text| format!("sendmsg(0, {{msg_iov=[{{iov_base={text:?}, iov_len=1}}]}}, 0) = 1\n");
        assert_eq!(recorder.text(), line("a") + &line("b"));
    }

    /// A private semaphore.
    struct Semaphore(i32);

    impl Semaphore {
        fn new() -> Self {
            // SAFETY: this takes no pointer.
            Self(unsafe { libc::semget(IPC_PRIVATE, 1, 0o600) })
        }

        fn control(&self, command: i32) -> i32 {
            // SAFETY: the tests use commands that take no pointer.
            unsafe { libc::semctl(self.0, 0, command) }
        }
    }

    impl Drop for Semaphore {
        fn drop(&mut self) {
            self.control(IPC_RMID);
        }
    }

    #[test]
    fn a_guest_that_ends_gives_back_its_semaphores_and_segments() {
        let semaphore = Semaphore::new();
        let id = semaphore.0.into();
        let segment = Stage::usual().run(&Kernel::builder(), move |guest| {
            let raise = guest.words(&[1 << 16, SEM_UNDO.into()]);
            (0..2).for_each(|_| assert_eq!(guest.call(Syscall::semop, &[id, raise, 1]), Ok(0)));
            assert_eq!(guest.call(Syscall::semctl, &[id, 0, GETVAL.into()]), Ok(2));

            let segment = guest.call(Syscall::shmget, &[IPC_PRIVATE.into(), 1, 0o600]).unwrap();
            let attached = guest.call(Syscall::shmat, &[segment]);
            guest.call(Syscall::shmctl, &[segment, IPC_RMID.into()]).unwrap();
            assert!(attached.unwrap() < guest.size());
            let executable = guest.call(Syscall::shmat, &[segment, 0, SHM_EXEC.into()]);
            assert_eq!(executable, Err(Errno::EACCES));
            segment.to_string()
        });
        let segments = fs::read_to_string("/proc/sysvipc/shm").unwrap();
        assert!(segments.lines().all(|line| line.split_whitespace().nth(1) != Some(&segment)));
        // Linux does this a moment after the thread can be joined.
        let start = Instant::now();
        while semaphore.control(GETVAL) != 0 {
            assert!(start.elapsed() < Duration::from_secs(10), "nothing was undone");
            thread::yield_now();
        }
    }

    #[test]
    fn a_timeout_stops_a_guest_that_waits_for_a_semaphore_a_pipe_or_a_batch() {
        let semaphore = Semaphore::new();
        let calls = [
            ("semop", [semaphore.0, 16, 1, 0, 0]),
            // The pipe is 3 and 4, and the sockets are 5 and 6.
            ("splice", [3, 0, 1, 0, 1]),
            ("recvmmsg", [5, 64, 2, 0, 0]),
        ];
        for (name, args) in calls {
            let args = args.map(|arg| format!("(i32.const {arg})")).concat();
            let module = format!(
                r#"(module (import "wali" "SYS_{name}" (func $block (param i32 i32 i32 i32 i32)))
                (import "wali" "SYS_pipe" (func $pipe (param i32)))
                (import "wali" "SYS_socketpair" (func $pair (param i32 i32 i32 i32)))
                (memory (export "memory") 1) (data (i32.const 18) "\ff\ff")
                (func (export "_start") (call $pipe (i32.const 32))
                    (call $pair (i32.const 1) (i32.const 2) (i32.const 0) (i32.const 32))
                    (call $block {args}) unreachable))"#
            );
            let output = command(module).timeout(Duration::from_millis(30)).output().unwrap();
            assert!(output.status.timed_out(), "{name}: {}", output.status);
        }
    }
}
