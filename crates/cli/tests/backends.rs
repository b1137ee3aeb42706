//! `thinwall compile --backend`, and what happens when rustc does not do its work.

mod folder;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use folder::Folder;
use rustix::process::{Pid, Signal, kill_process};

fn with_hello() -> Folder {
    let folder = Folder::new();
    folder.write("hello.wat", include_str!("../../../tests/guests/hello.wat"));
    folder
}

/// A folder with an earlier `out`, an empty `scratch`, and this script as `fake`.
fn with_fake_rustc(script: &str) -> Folder {
    let folder = with_hello();
    folder.write("out", "earlier");
    folder.write("fake", format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(folder.0.path().join("fake"), PermissionsExt::from_mode(0o755)).unwrap();
    fs::create_dir(folder.0.path().join("scratch")).unwrap();
    folder
}

fn compile_with(rustc: &str) -> String {
    format!("env TMPDIR=scratch RUSTC={rustc} thinwall compile --backend rustc -o out hello.wat")
}

fn assert_nothing_is_left(folder: &Folder) {
    assert_eq!(folder.read("out"), "earlier");
    assert_eq!(fs::read_dir(folder.0.path().join("scratch")).unwrap().count(), 0);
}

#[test]
fn each_back_end_gives_a_file_that_runs() {
    let folder = with_hello();
    let expected = folder.run("thinwall run hello.wat");
    assert!(!expected.stdout.is_empty());
    for (backend, bounds) in [("cranelift", "clamp"), ("rustc", "mprotect"), ("safe-rust", "trap")]
    {
        let options = format!("--backend {backend} --bounds {bounds} --cpu native");
        let compiled = folder.run(&format!("thinwall compile {options} -o out hello.wat"));
        assert_eq!((compiled.code, &*compiled.stderr), (Some(0), ""));
        let run = folder.run(&format!("thinwall run --allow-precompiled --bounds {bounds} out"));
        assert_eq!((run.code, &run.stdout), (expected.code, &expected.stdout));
    }
}

#[test]
fn a_missing_or_failing_rustc_is_reported() {
    let folder = with_fake_rustc(r"printf 'error: no \033[1mluck' >&2; exit 3");
    for (rustc, reason) in [
        ("absent", "cannot run absent"),
        ("./fake", r"error: no \u{1b}[1mluck"),
        ("true", "has not written"),
    ] {
        let run = folder.run(&compile_with(rustc));
        assert!(run.code != Some(0) && run.stderr.contains(reason), "{}", run.stderr);
        assert_nothing_is_left(&folder);
    }
}

#[test]
fn a_signal_ends_rustc_and_removes_its_files() {
    let folder = with_fake_rustc("echo $$ > new; mv new id; exec sleep 600");
    let mut child = folder.command(&compile_with("./fake")).spawn().unwrap();
    while !folder.0.path().join("id").exists() {
        assert!(child.try_wait().unwrap().is_none());
        thread::sleep(Duration::from_millis(5));
    }
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
    assert!(!Path::new("/proc").join(folder.read("id").trim()).exists());
    assert_nothing_is_left(&folder);
}
