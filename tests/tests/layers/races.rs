//! What a layer has looked at is what the call acts on.
//!
//! Each layer here changes the world between its look and the call, as a racing thread might.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use thinwall::abi::consts::*;
use thinwall::layers::Trace;
use thinwall::{Call, Errno, Isolation, Layer, Mount, Next, Stdio, Syscall, SyscallSet};

use crate::actors::KINDS;
use crate::remote::{self, Arg, Remote};
use crate::tree::folder;

/// Locates each path of these calls, and then has its way.
struct Watch<F>(SyscallSet, F);

impl<F: Fn() + Send + Sync + 'static> Layer for Watch<F> {
    type State = Mutex<Vec<PathBuf>>;

    fn syscalls(&self) -> SyscallSet {
        self.0
    }

    fn call(&self, seen: &Self::State, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        seen.lock().unwrap().extend(call.locate("path"));
        self.1();
        next.run(call)
    }
}

#[test]
fn every_way_of_opening_a_file_is_one_call_with_one_path() {
    let folder = folder(&["dir/", "dir/file = text", "link -> dir", "dangling -> link/new"]);
    let (top, watch) = (folder.path().canonicalize().unwrap(), || {
        Watch([Syscall::openat].into(), (|| ()) as fn())
    });
    let seen = |states: thinwall::kernel::LayerStates| {
        states.get::<Watch<fn()>>().unwrap().lock().unwrap().clone()
    };

    let mut guest = KINDS[0].start_in(&top, |it| it.layer(watch()));
    guest.cat("link/../dir/file").and(guest.create("dangling")).unwrap();
    assert_eq!(seen(guest.finish().0), ["dir/file", "dir/new"].map(|it| top.join(it)));

    let mut guest =
        Remote::start(remote::command(Isolation::Thread).current_dir(&top).layer(watch()));
    let directory = guest.open("link", O_PATH).unwrap();
    let ways: [(Syscall, &[&dyn Arg]); 5] = [
        (Syscall::open, &[&top.join("link/./file")]),
        (Syscall::creat, &[&"dir//file", &0o600]),
        (Syscall::openat, &[&directory, &"file"]),
        (Syscall::openat2, &[&directory, &"../link/file", &&[0; 24][..], &24]),
        (Syscall::open, &[&format!("/dev/fd/{directory}/file")]),
    ];
    ways.into_iter().for_each(|(syscall, args)| _ = guest.call(syscall, args).unwrap());
    assert_eq!(seen(guest.finish().layers)[1..], [(); 5].map(|()| top.join("dir/file")));
}

#[test]
fn a_link_that_appears_after_the_look_is_not_followed() {
    type Case = (Syscall, &'static str, i32, Result<(), Errno>);
    let cases: [Case; 7] = [
        (Syscall::open, "dir/file", O_WRONLY | O_TRUNC, Ok(())),
        (Syscall::open, "dir/new", O_WRONLY | O_CREAT, Err(Errno::ELOOP)),
        (Syscall::chmod, "dir/file", 0, Ok(())),
        (Syscall::chmod, "dir/new", 0, Err(Errno::ENOENT)),
        (Syscall::unlink, "dir/file", 0, Ok(())),
        (Syscall::mkdir, "dir/sub", 0o700, Ok(())),
        (Syscall::access, "dir/only-there", F_OK, Err(Errno::ENOENT)),
    ];
    for (syscall, path, number, expected) in cases {
        let folder = folder(&[
            "dir/",
            "dir/file = own",
            "other/",
            "other/file = other",
            "other/only-there = ",
        ]);
        let top = folder.path().to_owned();
        let (before, mut command) =
            (crate::tree::snapshot(&top.join("other")), remote::command(Isolation::Thread));
        command.current_dir(&top).layer(Watch([syscall].into(), move || {
            symlink("../other/file", top.join("dir/new")).unwrap();
            fs::rename(top.join("dir"), top.join("moved"))
                .and(symlink("other", top.join("dir")))
                .unwrap();
        }));
        assert_eq!(
            Remote::start(&command).call(syscall, &[&path, &number]).map(drop),
            expected,
            "{syscall} {path}"
        );
        assert_eq!(crate::tree::snapshot(&folder.path().join("other")), before, "{syscall} {path}");
    }
}

#[test]
fn a_descriptor_that_another_thread_replaces_stays_the_one_that_was_seen() {
    /// Holds the `fchmod` between its look and the call, until the `dup3` has happened.
    struct Interleave(Barrier);

    impl Layer for Interleave {
        type State = ();

        fn syscalls(&self) -> SyscallSet {
            [Syscall::fchmod, Syscall::dup3].into()
        }

        fn call(&self, (): &(), call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
            if call.syscall() == Syscall::dup3 {
                self.0.wait();
                return next.run(call).inspect(|_| _ = self.0.wait());
            }
            assert!(call.descriptor(3)?.path()?.ends_with("seen"));
            self.0.wait();
            self.0.wait();
            next.run(call)
        }
    }

    let folder = folder(&["seen = ", "other = "]);
    let mut command = thinwall_tests::command(
        r#"(module (import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32)))
        (import "wali" "SYS_dup2" (func $dup2 (param i32 i32)))
        (import "wali" "SYS_fchmod" (func $fchmod (param i32 i32) (result i64)))
        (memory (export "memory") 1 1 shared) (table 1 funcref) (elem (i32.const 0) $thread)
        (func $thread (param i32 i32) (call $dup2 (i32.const 4) (i32.const 3)))
        (func (export "_start") (call $spawn (i32.const 0) (i32.const 0))
            (drop (call $fchmod (i32.const 3) (i32.const 0x100)))))"#,
    );
    for (number, name) in [(3, "seen"), (4, "other")] {
        command.fd(number, Stdio::from(fs::File::open(folder.path().join(name)).unwrap()));
    }
    command.layer(Interleave(Barrier::new(2))).mount(Mount::dir(&folder, folder.path()));
    assert!(command.timeout(Duration::from_secs(60)).status().unwrap().success());
    let is_changed = |name| fs::metadata(folder.path().join(name)).unwrap().mode() & 0o777 == 0o400;
    assert_eq!(["seen", "other"].map(is_changed), [true, false]);
}

#[test]
fn a_fork_waits_for_a_thread_that_is_printing_a_trace() {
    // One thread prints all the time. Each child of the other prints a line too, as it exits.
    let mut command = thinwall_tests::command(
        r#"(module (import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32)))
        (import "wali" "SYS_getuid" (func $getuid)) (import "wali" "SYS_fork" (func $fork (result i32)))
        (import "wali" "SYS_wait4" (func $wait (param i32 i32 i32 i32)))
        (import "wali" "SYS_exit_group" (func $exit (param i32)))
        (memory (export "memory") 1 1 shared) (table 1 funcref) (elem (i32.const 0) $thread)
        (func $thread (param i32 i32) (loop (call $getuid) (br 0)))
        (func (export "_start") (local $n i32) (call $spawn (i32.const 0) (i32.const 0))
            (loop (if (i32.eqz (call $fork)) (then (call $getuid) (call $exit (i32.const 0))))
                (call $wait (i32.const -1) (i32.const 0) (i32.const 0) (i32.const 0))
                (br_if 0 (i32.ne (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 50))))
            (call $exit (i32.const 0))))"#,
    );
    command.linux(Isolation::Process).layer(Trace::new(std::io::sink()).only("getuid"));
    assert!(command.timeout(Duration::from_secs(60)).status().unwrap().success());
}
