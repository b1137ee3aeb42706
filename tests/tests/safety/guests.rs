//! The same small guests for both interfaces, and counts of what the process has.

use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use thinwall::{Command, Isolation, Runtime};

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Long enough never to be reached, and short enough for a failing test to end.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Each defines `$read(at, len)` and `$write(at, len)`, which return a count or a negative
/// errno, `$sleep` for an hour, and `$exit(status)`. They use the first 256 bytes.
const WASI: [&str; 2] = [
    r#"(import "wasi_snapshot_preview1" "fd_read" (func $fd_read (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))"#,
    r#"(func $iovec (param i32 i32) (result i32 i32 i32)
        (i32.store (i32.const 8) (local.get 0)) (i32.store (i32.const 12) (local.get 1))
        (i32.const 8) (i32.const 1) (i32.const 16))
    (func $count (param i32) (result i32)
        (select (i32.sub (i32.const 0) (local.get 0)) (i32.load (i32.const 16)) (local.get 0)))
    (func $read (param i32 i32) (result i32)
        (call $count (call $fd_read (i32.const 0) (call $iovec (local.get 0) (local.get 1)))))
    (func $write (param i32 i32) (result i32)
        (call $count (call $fd_write (i32.const 1) (call $iovec (local.get 0) (local.get 1)))))
    (func $sleep (i64.store (i32.const 88) (i64.const 3600_000_000_000))
        (drop (call $poll (i32.const 64) (i32.const 128) (i32.const 1) (i32.const 16))))"#,
];
const LINUX: [&str; 2] = [
    r#"(import "wali" "SYS_read" (func $sys_read (param i32 i32 i32) (result i32)))
    (import "wali" "SYS_write" (func $sys_write (param i32 i32 i32) (result i32)))
    (import "wali" "SYS_nanosleep" (func $nanosleep (param i32 i32)))
    (import "wali" "SYS_exit_group" (func $exit (param i32)))"#,
    r#"(func $read (param i32 i32) (result i32) (call $sys_read (i32.const 0) (local.get 0) (local.get 1)))
    (func $write (param i32 i32) (result i32) (call $sys_write (i32.const 1) (local.get 0) (local.get 1)))
    (func $sleep (i64.store (i32.const 64) (i64.const 3600)) (call $nanosleep (i32.const 64) (i32.const 0)))"#,
];

/// Copies its input to its output.
pub(crate) const CAT: &str = "(local $len i32)
    (loop (if (local.tee $len (call $read (i32.const 256) (i32.const 4096)))
        (then (drop (call $write (i32.const 256) (local.get $len))) (br 1))))";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Wasi,
    Linux(Isolation),
}

impl Kind {
    pub(crate) const THREAD: Self = Self::Linux(Isolation::Thread);
    pub(crate) const PROCESS: Self = Self::Linux(Isolation::Process);
    pub(crate) const ALL: [Self; 3] = [Self::Wasi, Self::THREAD, Self::PROCESS];

    /// `fields` may start with imports. It gets a shared memory, unless it has its own.
    pub(crate) fn module(self, fields: &str, main: &str) -> String {
        let [imports, functions] = if self == Self::Wasi { WASI } else { LINUX };
        let memory = r#"(memory (export "memory") 1 65536 shared)"#;
        let memory = if fields.contains(r#"(export "memory")"#) { "" } else { memory };
        format!(
            r#"(module {imports} {fields} {memory} {functions} (func $main (export "_start") {main}))"#
        )
    }

    pub(crate) fn command_in(self, runtime: &Runtime, fields: &str, main: &str) -> Command {
        let mut command = runtime.load_bytes(self.module(fields, main)).unwrap().command();
        if let Self::Linux(isolation) = self {
            command.linux(isolation);
        }
        command.timeout(PATIENCE);
        command
    }

    pub(crate) fn command(self, fields: &str, main: &str) -> Command {
        self.command_in(&RUNTIME, fields, main)
    }
}

/// Waits until `holds`, which may have to wait for Linux.
pub(crate) fn eventually(holds: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !holds() && start.elapsed() < PATIENCE / 3 {
        thread::sleep(Duration::from_millis(2));
    }
    holds()
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Census {
    pub(crate) threads: usize,
    pub(crate) descriptors: usize,
    pub(crate) mappings: usize,
    pub(crate) resident_kib: usize,
}

impl Census {
    pub(crate) fn take() -> Self {
        let [threads, descriptors] =
            ["task", "fd"].map(|list| fs::read_dir(format!("/proc/self/{list}")).unwrap().count());
        let [maps, pages] =
            ["maps", "statm"].map(|file| fs::read_to_string(format!("/proc/self/{file}")).unwrap());
        let resident_kib = 4 * pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap();
        Self { threads, descriptors, mappings: maps.lines().count(), resident_kib }
    }

    /// The C library may keep a few more arenas and stacks than it did.
    pub(crate) fn assert_restored(self) {
        let is_restored = || {
            let now = Self::take();
            now.threads <= self.threads
                && now.descriptors == self.descriptors
                && now.mappings <= self.mappings + 16
        };
        assert!(eventually(is_restored), "{self:?} became {:?}", Self::take());
    }
}
