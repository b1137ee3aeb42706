//! Whatever a guest causes is under its clock, our own output included.

#[expect(dead_code, reason = "these tests read no standard output")]
mod folder;

use std::io;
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
