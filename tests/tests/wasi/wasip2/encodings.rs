//! Strings in each encoding, and an allocator that cannot be trusted.

use std::fs;

use thinwall::{Command, Mount};

use super::trap;
use crate::guest::RUNTIME;
use crate::tree::folder;

/// A component that makes a directory named as its last argument, after `spoil` has run. It exits with
/// that string's length, and 128 for its tag. `misplace` can change what its allocator returns.
fn component(encoding: &str, spoil: &str, misplace: &str) -> Command {
    let options = format!(r#"(memory $memory) (realloc $realloc) string-encoding={encoding}"#);
    let codes = String::from_iter((0..37).map(|number| format!(r#" "e{number}""#)));
    let text = format!(
        r#"(component
        (import "wasi:cli/environment@0.2.0" (instance $environment
            (export "get-arguments" (func (result (list string))))))
        (import "wasi:filesystem/types@0.2.0" (instance $types
            (export "descriptor" (type $descriptor (sub resource)))
            (type $codes (enum {codes}))
            (export "error-code" (type $code (eq $codes)))
            (export "[method]descriptor.create-directory-at"
                (func (param "self" (borrow $descriptor)) (param "path" string) (result (result (error $code)))))))
        (alias export $types "descriptor" (type $descriptor))
        (import "wasi:filesystem/preopens@0.2.0" (instance $preopens
            (export "descriptor" (type $same (eq $descriptor)))
            (export "get-directories" (func (result (list (tuple (own $same) string)))))))
        (import "wasi:cli/exit@0.2.12" (instance $exit (export "exit-with-code" (func (param "status-code" u8)))))
        (core module $heap (memory (export "memory") 1)
            (func (export "realloc") (param i32 i32 i32 i32) (result i32)
                (i32.shl (memory.grow (i32.const 1)) (i32.const 16)) {misplace}))
        (core instance $heap (instantiate $heap))
        (alias core export $heap "memory" (core memory $memory))
        (alias core export $heap "realloc" (core func $realloc))
        (core func $arguments (canon lower (func $environment "get-arguments") {options}))
        (core func $directories (canon lower (func $preopens "get-directories") {options}))
        (core func $create (canon lower (func $types "[method]descriptor.create-directory-at") {options}))
        (core func $exit (canon lower (func $exit "exit-with-code")))
        (core module $main
            (import "" "memory" (memory 1))
            (import "" "arguments" (func $arguments (param i32)))
            (import "" "directories" (func $directories (param i32)))
            (import "" "create" (func $create (param i32 i32 i32 i32)))
            (import "" "exit" (func $exit (param i32)))
            (func (export "run") (result i32) (local $name i32) (local $len i32)
                (call $arguments (i32.const 0))
                (local.set $name (i32.load offset=8 (i32.load (i32.const 0))))
                (local.set $len (i32.load offset=12 (i32.load (i32.const 0))))
                {spoil}
                (call $directories (i32.const 0))
                (call $create (i32.load (i32.load (i32.const 0))) (local.get $name) (local.get $len) (i32.const 8))
                (call $exit (i32.or (local.get $len) (i32.shr_u (local.get $len) (i32.const 24))))
                unreachable))
        (core instance $main (instantiate $main (with "" (instance
            (export "memory" (memory $memory)) (export "arguments" (func $arguments))
            (export "directories" (func $directories)) (export "create" (func $create))
            (export "exit" (func $exit))))))
        (func $run (result (result)) (canon lift (core func $main "run")))
        (instance $run (export "run" (func $run)))
        (export "wasi:cli/run@0.2.0" (instance $run)))"#
    );
    RUNTIME.load_bytes(text).unwrap().command()
}

#[test]
fn a_string_passes_both_ways_in_each_encoding() {
    const TAGGED: i32 = 0x80;
    for (encoding, lengths) in
        [("utf8", [4, 7]), ("utf16", [3, 3]), ("latin1+utf16", [3, TAGGED | 3])]
    {
        let command = component(encoding, "", "");
        for (name, len) in ["für", "€🦀"].into_iter().zip(lengths) {
            let folder = folder(&[]);
            let status =
                command.clone().arg(name).mount(Mount::dir(&folder, "/")).status().unwrap();
            assert_eq!(status.code(), Some(len), "{encoding}: {status}");
            assert!(fs::exists(folder.path().join(name)).unwrap(), "{encoding}: {name}");
        }
    }
}

#[test]
fn a_bad_string_or_allocation_traps() {
    let folder = folder(&[]);
    let cases = [
        ("(local.set $len (i32.const 1))", "", "not valid UTF-16"),
        ("(local.set $name (i32.const 1))", "", "pointer 1 is not aligned to 2"),
        ("", "i32.const 2 i32.add", "not aligned to 4"),
        ("", "i32.const 65532 i32.add", "out of bounds"),
    ];
    for (spoil, misplace, message) in cases {
        let trap =
            trap(component("utf16", spoil, misplace).arg("🦀").mount(Mount::dir(&folder, "/")));
        assert!(trap.contains(message), "{trap}");
    }
}
