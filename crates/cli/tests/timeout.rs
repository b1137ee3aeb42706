//! A timeout holds for a guest that has taken the process over, whatever it starts.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use thinwall_tests::{FAMILY, shell};

const NOBODY: u32 = 65534;
/// Each guest's processes would stay for twice as long.
const PATIENCE: Duration = Duration::from_secs(30);

fn start(module: &str, timeout: &str) -> (Child, TempDir) {
    start_with(module, &["--timeout", timeout])
}

/// In a session of its own, and not as root, since these guests send signals.
#[expect(unsafe_code, reason = "starts a session")]
fn start_with(module: &str, options: &[&str]) -> (Child, TempDir) {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
    fs::write(folder.path().join("guest.wat"), module).unwrap();
    // Its path may be closed to the other user.
    let binary = File::open(env!("CARGO_BIN_EXE_thinwall")).unwrap();
    let mut command = Command::new(format!("/proc/self/fd/{}", binary.as_raw_fd()));
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    // SAFETY: this makes one syscall.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    command.args(["run", "--linux", "--no-cache"]).args(options).arg("guest.wat");
    command.current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped());
    (command.stderr(Stdio::null()).spawn().unwrap(), folder)
}

/// Returns once every process that has the pipe has gone.
fn read_lines(child: &mut Child) -> Vec<String> {
    let (begun, mut text) = (Instant::now(), String::new());
    child.stdout.take().unwrap().read_to_string(&mut text).unwrap();
    assert!(begun.elapsed() < PATIENCE, "a process has outlived the timeout");
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    lines.sort();
    lines
}

#[test]
fn a_timeout_ends_children_and_orphans_in_any_session() {
    for options in [&["--timeout", "2s"][..], &["--timeout", "2s", "--profile", "run.json"]] {
        let (mut child, _folder) = start_with(FAMILY, options);
        assert_eq!(read_lines(&mut child), ["native", "wasm"]);
        assert_eq!(child.wait().unwrap().code(), Some(124));
    }
}

#[test]
fn a_signal_that_ends_the_command_ends_its_children() {
    let cases = [
        (["--timeout", "1m"], Signal::TERM),
        (["--timeout", "1m"], Signal::ABORT),
        (["--profile", "run.json"], Signal::KILL),
    ];
    for (options, signal) in cases {
        let (mut child, _folder) = start_with(FAMILY, &options);
        child.stdout.as_mut().unwrap().read_exact(&mut [0; "native\nwasm\n".len()]).unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(read_lines(&mut child), [""; 0]);
        assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
    }
}

#[test]
fn executing_a_native_program_does_not_shed_the_timeout() {
    let (mut child, _folder) = start(&shell("(sleep 60 &); echo started; sleep 60"), "1s");
    assert_eq!(read_lines(&mut child), ["started"]);
    assert_eq!(child.wait().unwrap().code(), Some(124));
}

#[test]
fn such_a_program_still_ends_the_command_and_gets_its_signals() {
    let status = |module: &str| start(module, "1m").0.wait().unwrap();
    assert_eq!(status(&shell("exit 7")).code(), Some(7));
    assert_eq!(status(&shell("kill -USR1 $$")).signal(), Some(10));

    let (mut child, _folder) =
        start(&shell("trap 'exit 9' TERM; echo ready; sleep 60 & wait"), "1m");
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(9));
}

#[test]
fn a_guest_cannot_escape_by_deleting_timers_and_stopping_or_killing_itself() {
    let end_of = |main: &str| {
        let module = format!(
            r#"(module (import "wali" "SYS_timer_delete" (func $delete (param i32)))
            (import "wali" "SYS_getpid" (func $id (result i32))) (import "wali" "SYS_kill" (func $kill (param i32 i32)))
            (import "wali" "SYS_fork" (func $fork (result i32))) (import "wali" "SYS_nanosleep" (func $sleep (param i32 i32)))
            (memory (export "memory") 1) (data (i32.const 16) "\3c") (global $first (mut i32) (i32.const 0))
            (func $stop (call $kill (global.get $first) (i32.const 19)))
            (func (export "_start") (global.set $first (call $id))
                (call $delete (i32.const 0)) (call $delete (i32.const 1)) (call $delete (i32.const 2)) (call $delete (i32.const 3))
                (if (i32.eqz (call $fork)) (then (call $sleep (i32.const 16) (i32.const 0)) return))
                {main}))"#
        );
        let (mut child, _folder) = start(&module, "1s");
        assert_eq!(read_lines(&mut child), [""; 0]);
        child.wait().unwrap()
    };
    assert_eq!(end_of("(call $stop) (loop (br 0))").code(), Some(124));
    assert_eq!(end_of("(loop (call $stop) (br 0))").code(), Some(124));
    assert_eq!(end_of("(call $kill (call $id) (i32.const 9))").signal(), Some(9));
}
