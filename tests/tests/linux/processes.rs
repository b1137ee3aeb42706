//! Guests with a process of their own. Their syscalls are the oracle's.

use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{WaitOptions, wait};
use thinwall::{Bounds, Isolation, Runtime};
use thinwall_tests::{alone, command};

/// A module with the path `next` at 32, and a way to run `$child` and exit as that does.
fn module(child: &str, main: &str) -> String {
    format!(
        r#"(module
        (import "wali" "SYS_fork" (func $fork (result i64)))
        (import "wali" "SYS_wait4" (func $wait (param i32 i32 i32 i32)))
        (import "wali" "SYS_execve" (func $exec (param i32 i32 i32) (result i64)))
        (import "wali" "SYS_getpid" (func $id (result i64)))
        (import "wali" "SYS_write" (func $write (param i32 i32 i32)))
        (import "wali" "SYS_exit_group" (func $exit (param i32)))
        (memory (export "memory") 4) (data (i32.const 32) "next")
        (func $exec_next (call $exit (i32.sub (i32.const 0)
            (i32.wrap_i64 (call $exec (i32.const 32) (i32.const 0) (i32.const 0))))))
        (func $in_a_child
            (if (i64.eqz (call $fork)) (then {child} (call $exit (i32.const 0))))
            (call $wait (i32.const -1) (i32.const 16) (i32.const 0) (i32.const 0))
            (call $write (i32.const 1) (i32.const 16) (i32.const 4)))
        (func (export "_start") {main}))"#
    )
}

#[test]
fn bounds_checks_survive_fork() {
    for &bounds in
        thinwall_tests::strategies().iter().filter(|it| !matches!(it, Bounds::None | Bounds::Clamp))
    {
        let runtime = Runtime::builder().bounds(bounds).build().unwrap();
        let child_survives = |address: u32| {
            let child = format!("(i32.store (i32.const {address}) (i32.const 1))");
            let program = runtime.load_bytes(module(&child, "(call $in_a_child)")).unwrap();
            let output = program.command().linux(Isolation::Process).output().unwrap();
            assert!(output.status.success(), "{bounds}: the parent {}", output.status);
            i32::from_le_bytes(output.stdout.try_into().unwrap()) == 0
        };
        assert_eq!([0x3fffc, 0x40000].map(child_survives), [true, false], "{bounds}");
    }
}

#[test]
fn a_module_that_is_executed_keeps_the_limits() {
    let folder = tempfile::tempdir().unwrap();
    let execute = |next: &[u8], timeout| {
        fs::write(folder.path().join("next"), next).unwrap();
        fs::set_permissions(folder.path().join("next"), PermissionsExt::from_mode(0o755)).unwrap();
        let mut command = command(module("", "(call $exec_next)"));
        command.linux(Isolation::Process).current_dir(&folder).max_memory(9 << 16);
        command.timeout(Duration::from_secs(timeout)).output().unwrap().status
    };
    let next = |main| wat::parse_str(module("", main)).unwrap();

    let grows = "(loop (br_if 0 (i32.ne (memory.grow (i32.const 1)) (i32.const -1))))
        (call $exit (memory.size))";
    assert_eq!(execute(&next(grows), 60).code(), Some(9));
    assert!(execute(&next("(loop (br 0))"), 1).timed_out());
    assert_eq!(execute(b"\0asm damaged", 60).code(), Some(libc::ENOEXEC));
}

#[test]
fn a_guest_has_its_own_id_and_the_descriptors_that_it_was_given() {
    let (mut reader, writer) = io::pipe().unwrap();
    let main = "(i64.store (i32.const 16) (call $id))
        (call $write (i32.const 9) (i32.const 16) (i32.const 4))";
    let mut child =
        command(module("", main)).linux(Isolation::Process).fd(9, writer).spawn().unwrap();
    let mut id = Vec::new();
    reader.read_to_end(&mut id).unwrap();
    assert_eq!(id, child.id().unwrap().to_le_bytes());
    assert_ne!(child.id(), Some(std::process::id()));
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_busy_host_spawns_1_000_processes_and_keeps_nothing_of_them() {
    alone(|| {
        let text = module("", "(call $exit (i32.const 3))");
        let run = |command: &mut thinwall::Command| {
            assert_eq!(command.output().unwrap().status.code(), Some(3));
        };
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        let mut apart = command(&text);
        // What the library keeps for good exists after one run of each kind.
        run(&mut apart);
        run(apart.linux(Isolation::Process));
        let (before, is_done) = (descriptors(), AtomicBool::new(false));

        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    while !is_done.load(Ordering::Relaxed) {
                        command(&text).linux(Isolation::Thread).status().unwrap();
                    }
                });
            }
            let spawners = [(); 2].map(|()| {
                let mut apart = apart.clone();
                scope.spawn(move || (0..500).for_each(|_| run(&mut apart)))
            });
            let results = spawners.map(|spawner| spawner.join());
            is_done.store(true, Ordering::Relaxed);
            results.into_iter().for_each(Result::unwrap);
        });
        assert_eq!(wait(WaitOptions::NOHANG).unwrap_err(), rustix::io::Errno::CHILD);
        // Each spawner's captures may have left one idle pipe in the pool.
        assert!(descriptors() <= before + 8, "{before} became {}", descriptors());
    });
}
