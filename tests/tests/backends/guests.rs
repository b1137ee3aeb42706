//! Commands and functions.

use std::fs;

use thinwall::functions::{Item, Set};
use thinwall::layers::Profiler;
use thinwall::{Backend, Isolation, Mount, Runtime, Stdio, Target};
use thinwall_tests::{MATMUL, pure_function};

use crate::on_both;

/// Copies the file `in` of its first mount to standard output, and exits with the count of bytes.
const CAT: &str = r#"(module
    (import "wasi_snapshot_preview1" "path_open" (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
    (memory (export "memory") 1)
    (data (i32.const 0) "\40\00\00\00\40\00\00\00in")
    (func (export "_start")
        (drop (call $open (i32.const 3) (i32.const 0) (i32.const 8) (i32.const 2) (i32.const 0)
            (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 16)))
        (drop (call $read (i32.load (i32.const 16)) (i32.const 0) (i32.const 1) (i32.const 4)))
        (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 4)))
        (call $exit (i32.load (i32.const 4)))))"#;

#[test]
fn a_command_has_wasi_mounts_and_layers_here_and_in_a_subprocess() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in"), "mounted").unwrap();
    for program in on_both(CAT) {
        let mut command = program.command();
        command.mount(Mount::dir(folder.path(), "/")).layer(Profiler::new());
        let here = command.output().unwrap();
        let spawned = command.stdout(Stdio::piped()).spawn().unwrap().wait_with_output().unwrap();
        let apart = command.linux(Isolation::Process).output().unwrap();
        for output in [here, spawned, apart] {
            assert_eq!((output.status.code(), &*output.stdout), (Some(7), &b"mounted"[..]));
            assert!(output.profile("cat").unwrap().wasi.contains_key("fd_write"));
        }
    }
}

#[test]
fn a_pure_function_gets_its_inputs_and_a_fresh_image() {
    let set = |data: Vec<u8>| [Set::new("", [Item::new("", data)])];
    let numbers = |numbers: [i64; 5]| set(numbers.map(i64::to_le_bytes).concat());
    for program in on_both(MATMUL) {
        let function = program.command().function([""]).unwrap();
        assert_eq!(
            function.invoke(&numbers([2, 1, 2, 3, 4])).unwrap(),
            numbers([2, 5, 11, 11, 25])
        );
    }

    let data = format!(r#"(data (i32.const 4096) "{}")"#, "d".repeat(200_000));
    let changes = "(call $echo) (i32.store offset=8 (call $get (i32.const 8)) (i32.const 99999))
        (i32.store8 (i32.const 99999) (i32.add (i32.load8_u (i32.const 99999)) (i32.const 1)))";
    for program in on_both(pure_function(&data, changes)) {
        let function = program.command().function([""]).unwrap();
        for _ in 0..2 {
            assert_eq!(function.invoke(&set("abc".into())).unwrap(), set("edd".into()));
        }
    }
}

#[test]
fn code_is_made_for_the_other_architecture_and_refused_here() {
    let other = if cfg!(target_arch = "x86_64") { "aarch64" } else { "x86_64" };
    let triple = format!("{other}-unknown-linux-gnu");
    let mut rustc = std::process::Command::new("rustc");
    let libraries =
        rustc.args(["--print=target-libdir", "--target", &triple]).output().unwrap().stdout;
    let is_installed = fs::exists(str::from_utf8(&libraries).unwrap().trim()).unwrap();
    if !thinwall_tests::can_run(is_installed, &format!("`rustup target add {triple}`")) {
        return;
    }
    let target = Target::new(triple).backend(Backend::Rustc);
    let code = Runtime::builder().precompile_bytes(&target, crate::REACTOR).unwrap();
    // SAFETY: the code has been compiled just above.
    let error = unsafe { Runtime::new().unwrap().load_precompiled_bytes(code) }.unwrap_err();
    assert!(error.to_string().contains(&format!("architecture {other}")), "{error}");
}
