//! WASI programs as functions.

use std::time::Duration;

use thinwall::Command;
use thinwall::functions::{Item, Set};

use crate::{RUNTIME, refused, timed_out};

/// A program that runs `body`. Its `$copy` and `$open` use `set/a` in the mounts, which are 3 and 4.
fn program(body: &str) -> Command {
    let module = format!(
        r#"(module
        (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "path_open"
            (func $path_open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "path_symlink" (func $symlink (param i32 i32 i32 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (memory (export "memory") 1)
        (data (i32.const 32) "set/a../../../../../etc/passwd")
        (func $check (param i32) (if (local.get 0) (then (call $exit (local.get 0)))))
        (func $open (param $mount i32) (param $oflags i32) (param $rights i64) (result i32)
            (call $check (call $path_open (local.get $mount) (i32.const 0) (i32.const 32) (i32.const 5)
                (local.get $oflags) (local.get $rights) (i64.const 0) (i32.const 0) (i32.const 8)))
            (i32.load (i32.const 8)))
        (func $copy (param $from i32) (param $to i32)
            (i64.store (i32.const 0) (i64.const 0x1000_0000_1000))
            (call $check (call $read (local.get $from) (i32.const 0) (i32.const 1) (i32.const 4)))
            (call $check (call $write (local.get $to) (i32.const 0) (i32.const 1) (i32.const 4))))
        (func (export "_start") {body}))"#
    );
    RUNTIME.load_bytes(module).unwrap().command()
}

/// Fails if the output exists already.
const COPIES: &str = "(call $copy (call $open (i32.const 3) (i32.const 0) (i64.const 2))
    (call $open (i32.const 4) (i32.const 5) (i64.const 64)))";

fn file(data: &str) -> [Set; 1] {
    [Set::new("set", [Item::new("a", data)])]
}

#[test]
fn sets_are_directories_and_each_call_has_its_own() {
    let function = program(COPIES).function(["set", "unused"]).unwrap();
    for data in ["first", ""] {
        assert_eq!(
            function.invoke(&file(data)).unwrap(),
            [file(data), [Set::new("unused", [])]].concat()
        );
    }
    // ENOENT, and then EROFS.
    refused(function.invoke(&[]), "status 44");
    let writes = program("(drop (call $open (i32.const 3) (i32.const 8) (i64.const 64)))");
    refused(writes.function(["set"]).unwrap().invoke(&file("kept")), "status 69");
}

#[test]
fn the_set_stdio_has_the_streams() {
    let function = program("(call $copy (i32.const 0) (i32.const 2))").function(["stdio"]).unwrap();
    let mut outputs = function.invoke(&[Set::new("stdio", [Item::new("stdin", "text")])]).unwrap();
    assert_eq!(
        outputs.remove(0).into_items(),
        [Item::new("stdout", ""), Item::new("stderr", "text")]
    );
}

#[test]
fn a_link_among_the_outputs_is_not_followed() {
    let links = "(call $check (call $symlink (i32.const 37) (i32.const 25) (i32.const 4) (i32.const 32) (i32.const 5)))";
    assert_eq!(
        program(links).function(["set"]).unwrap().invoke(&[]).unwrap(),
        [Set::new("set", [])]
    );
}

#[test]
fn limits_apply_to_each_call() {
    let mut spins = program("(loop (br 0))");
    assert!(timed_out(
        spins.timeout(Duration::from_millis(20)).function(["set"]).unwrap().invoke(&[])
    ));
    let small = program(COPIES).max_output(1000).function(["set"]).unwrap();
    refused(small.invoke(&file(&"x".repeat(990))), "more than the limit");
    assert_eq!(small.invoke(&file("little")).unwrap(), file("little"));
    let ignores_the_end = "(i64.store (i32.const 0) (i64.const 0x1000_0000_1000))
        (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 4)))";
    let cut_off = program(ignores_the_end).max_output(1000).function(["stdio"]).unwrap();
    refused(cut_off.invoke(&[]), "more than the limit");
    refused(program("").function(["set", "set"]), "a name of its own");
}
