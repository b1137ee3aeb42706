//! Whatever a guest causes is under its clock, our own output included.

mod folder;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use folder::Folder;

const SPIN: &str = r#"(module (func (export "_start") (loop (br 0))))"#;

/// Writes to standard error for ever, or traps once that is full.
fn flood(module: &str, then: &str) -> String {
    let (import, write) = match module {
        "wali" => (
            r#""wali" "SYS_write" (func $write (param i32 i32 i32) (result i32))"#,
            "(i32.const 4096)",
        ),
        _ => (
            r#""wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32))"#,
            "(i32.const 1) (i32.const 8)",
        ),
    };
    format!(
        r#"(module (import {import}) (memory (export "memory") 1) (data (i32.const 5) "\10")
        (func (export "_start") (local $n i32) (loop (drop (call $write (i32.const 2) (i32.const 0) {write}))
            (br_if 0 (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 16)))) {then}))"#
    )
}

#[test]
fn standard_error_that_nobody_reads_does_not_hold_the_command_up() {
    let folder = Folder::new();
    let mut children = Vec::new();
    for module in ["wasi", "wali"] {
        for (end, code, status) in [("spins", "(loop (br 0))", 124), ("traps", "unreachable", 134)]
        {
            folder.write(&format!("{module}-{end}.wat"), flood(module, code));
            for (options, status) in
                [("", status), (" --profile p.json", status), (" --trace", 124)]
            {
                let line = format!("thinwall run --linux --timeout 2s{options} {module}-{end}.wat");
                let (unread, pipe) = io::pipe().unwrap();
                rustix::pipe::fcntl_setpipe_size(&pipe, 16 * 4096).unwrap();
                let child =
                    folder.command(&line).stdout(Stdio::null()).stderr(pipe).spawn().unwrap();
                children.push((line, child, unread, status));
            }
        }
    }
    for (line, mut child, _unread, status) in children {
        assert_eq!(child.wait().unwrap().code(), Some(status), "{line}");
    }
}

#[test]
fn a_budget_of_cpu_time_is_reported_as_a_limit() {
    let folder = Folder::new();
    folder.write("wasi.wat", SPIN);
    folder.write("native.wat", thinwall_tests::shell("(while :; do :; done) & wait"));
    for file in ["wasi.wat", "native.wat"] {
        for options in ["", " --profile p.json"] {
            let run = folder.run(&format!("thinwall run --linux --max-cpu 100ms{options} {file}"));
            assert_eq!(run.code, Some(124));
            assert_eq!(
                run.stderr,
                format!("thinwall: {file} timed out (at its limit on CPU time)\n")
            );
        }
    }
    assert!(folder.read("p.json").contains("guest_ns"));
}

#[test]
fn a_linux_guest_keeps_to_its_budget_without_descriptors_and_in_children_that_nobody_awaits() {
    let no_descriptors = "(drop (call $limit (i32.const 7) (i32.const 64))) (loop (br 0))";
    // `SIGCHLD` is ignored, and each child computes for a while.
    let workers = "(i32.store (i32.const 256) (i32.const -2))
        (drop (call $action (i32.const 17) (i32.const 256) (i32.const 0) (i32.const 8)))
        (loop (if (i32.eqz (call $fork)) (then (local.set 0 (i32.const 100_000_000))
                (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))) return))
            (drop (call $wait (i32.const -1) (i32.const 0) (i32.const 0) (i32.const 0))) (br 0))";
    let folder = Folder::new();
    for main in [no_descriptors, workers] {
        let module = format!(
            r#"(module (import "wali" "SYS_setrlimit" (func $limit (param i32 i32) (result i32)))
            (import "wali" "SYS_rt_sigaction" (func $action (param i32 i32 i32 i32) (result i32)))
            (import "wali" "SYS_wait4" (func $wait (param i32 i32 i32 i32) (result i32)))
            (import "wali" "SYS_fork" (func $fork (result i32))) (memory (export "memory") 1)
            (func (export "_start") (local i32) {main}))"#
        );
        folder.write("guest.wat", module);
        // Without the budget, this signal would end it.
        let run = folder.run("timeout -s KILL 20 thinwall run --linux --max-cpu 300ms guest.wat");
        assert_eq!(run.code, Some(124), "{main}");
    }
}

#[test]
fn the_clock_runs_while_a_module_is_compiled_for_execve() {
    let folder = Folder::new();
    let divisions = "i32.const 7 i32.div_s ".repeat(90_000);
    let slow = format!(
        r#"(module (func (export "_start") i32.const 0 i32.load {divisions} unreachable) (memory 1))"#
    );
    folder.write("slow.wasm", wat::parse_str(slow).unwrap());
    fs::set_permissions(folder.0.path().join("slow.wasm"), Permissions::from_mode(0o755)).unwrap();
    folder.write(
        "guest.wat",
        r#"(module (import "wali" "SYS_execve" (func $execute (param i32 i32 i32) (result i32)))
        (memory (export "memory") 1) (data (i32.const 16) "slow.wasm")
        (func (export "_start") (drop (call $execute (i32.const 16) (i32.const 64) (i32.const 64)))))"#,
    );
    let run = folder.run("thinwall run --linux --max-cpu 50ms guest.wat");
    assert_eq!(run.code, Some(124), "{}", run.stderr);
    // Had it been compiled to the end, it would be in the cache beside the first.
    assert_eq!(fs::read_dir(folder.0.path().join("thinwall/code")).unwrap().count(), 1);
}
