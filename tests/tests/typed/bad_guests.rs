//! Guests that break the canonical ABI, or that ask too much of the host.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use thinwall::{Command, Error, Host, Instance, Program, Resource};

use crate::{RUNTIME, assert_has, trap};

/// Each export but the last few returns the pointer that it gets, as a value of its own type.
static GUEST: LazyLock<Program> = LazyLock::new(|| {
    let export = |(name, ty, encoding)| {
        format!(
            r#"(func (export "{name}") (param "at" u32) (result {ty}) (canon lift (core func $i "same")
                (memory (core memory $i "memory")) string-encoding={encoding}))"#
        )
    };
    let exports = [
        ("utf8", "string", "utf8"),
        ("utf16", "string", "utf16"),
        ("latin1", "string", "latin1+utf16"),
        ("char", "char", "utf8"),
        ("option", "(option u8)", "utf8"),
        ("words", "(list u32)", "utf8"),
        ("owns", "(tuple (own $r) (own $r))", "utf8"),
        ("bytes", "(list u8)", "utf8"),
        ("nested-bytes", "(list (list (list u8)))", "utf8"),
        ("nested-words", "(list (list (list u32)))", "utf8"),
        ("nested-text", "(list (list string))", "utf8"),
        ("nested-latin1", "(list (list string))", "latin1+utf16"),
    ];
    let text = format!(
        r#"(component
        (import "r" (type $r (sub resource)))
        (import "ping" (func $ping))
        (core func $ping (canon lower (func $ping)))
        (core module $m (import "" "ping" (func $ping)) (memory (export "memory") 1)
            (func (export "same") (param i32) (result i32) (local.get 0))
            (func (export "ignore") (param i32 i32))
            (func (export "grow") (param i32) (drop (memory.grow (local.get 0))))
            (func (export "realloc") (param i32 i32 i32 i32) (result i32)
                (if (i32.load (i32.const 4)) (then (call $ping)))
                (i32.load (i32.const 0))))
        (core instance $i (instantiate $m (with "" (instance (export "ping" (func $ping))))))
        {}
        (func (export "take") (param "words" (list u32)) (canon lift (core func $i "ignore")
            (memory (core memory $i "memory")) (realloc (core func $i "realloc"))))
        (func (export "give") (param "r" (own $r)) (result u32) (canon lift (core func $i "same")))
        (func (export "keep") (param "r" (borrow $r)) (result u32) (canon lift (core func $i "same")))
        (func (export "grow") (param "pages" u32) (canon lift (core func $i "grow"))))"#,
        exports.map(export).concat()
    );
    RUNTIME.load_bytes(text).unwrap()
});

fn command() -> Command {
    let mut command = GUEST.command();
    command.host_fn_typed("", "ping", |_: &mut Host<'_>, (): ()| Ok(()));
    command
}

/// An instance whose memory starts with these words.
fn guest(command: &Command, words: &[u32]) -> Instance {
    let mut guest = command.instantiate().unwrap();
    guest.write(0, &Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()))).unwrap();
    guest
}

#[test]
fn a_bad_value_traps_whatever_the_rust_type() {
    for (export, at, words, expected) in [
        ("utf8", 2, &[][..], "the pointer 0x2 is not aligned to 4 bytes"),
        ("utf8", 65532, &[], "8 bytes at 0xfffc are not all in the memory"),
        ("utf8", 0, &[65535, 2], "2 bytes at 0xffff"),
        ("utf8", 0, &[65537, 0], "0 bytes at 0x10001"),
        ("utf8", 0, &[u32::MAX, 2], "not all in the memory"),
        ("utf8", 0, &[8, 1, 0xff], "`result` is `string` in WIT: it is not UTF-8"),
        ("utf16", 0, &[8, 1, 0xd800], "not UTF-16"),
        ("utf16", 0, &[9, 0], "not aligned to 2"),
        ("utf16", 0, &[8, 1 << 31], "not all in the memory"),
        ("latin1", 0, &[9, 1], "not aligned to 2"),
        ("latin1", 0, &[8, 1 << 31 | 1, 0xdc00], "not UTF-16"),
        ("char", 0xd800, &[], "0xd800 is no character"),
        ("char", 0x11_0000, &[], "no character"),
        ("option", 0, &[2], "no case with the discriminant 2"),
        ("words", 0, &[2, 0], "not aligned to 4"),
        ("words", 0, &[0, 1 << 30], "4294967296 bytes at 0x0"),
        ("nested-text", 0, &[8, 1, 16, 2, 0, 0, 1 << 20, 1], "`result[0][1]` is `string`"),
        ("owns", 0, &[1, 2], "handle"),
    ] {
        let guest = || guest(&command(), words);
        assert_has(trap(guest().call_typed::<_, Value>(export, (at,))), expected);
        assert_has(trap(guest().call_typed::<_, IgnoredAny>(export, (at,))), expected);
        assert_has(trap(guest().call_typed::<_, bool>(export, (at,))), expected);
    }
}

#[test]
fn a_bad_allocator_traps() {
    for (words, expected) in
        [([2, 0], "not aligned"), ([65532, 0], "8 bytes at"), ([8, 1], "cannot leave")]
    {
        assert_has(
            trap(guest(&command(), &words).call_typed::<_, ()>("take", ([1, 2],))),
            expected,
        );
    }
}

#[test]
fn a_handle_cannot_be_given_twice_or_kept_after_a_loan() {
    let mut instance = guest(&command(), &[]);
    let resource = instance.resources().insert("r", ()).unwrap();
    let handle: u8 = instance.call_typed("give", (resource,)).unwrap();
    instance.write(0, &[handle, 0, 0, 0, handle]).unwrap();
    assert_has(trap(instance.call_typed::<_, [Resource; 2]>("owns", (0,))), "passed twice");

    let mut instance = guest(&command(), &[]);
    let resource = instance.resources().insert("r", ()).unwrap();
    assert_has(trap(instance.call_typed::<_, u32>("keep", (resource,))), "borrow");
}

/// Has a guest return lists of 8,192 lists, all of which are the first 8,192 items of its memory.
fn aliased<T: DeserializeOwned>(command: &Command, export: &str) -> Result<(), Error> {
    guest(command, &[0, 8192].repeat(8192)).call_typed::<_, T>(export, (0,)).map(drop)
}

#[test]
fn lists_that_overlap_cannot_fill_the_hosts_memory() {
    let command = command();
    for result in [
        aliased::<Vec<Vec<Bytes>>>(&command, "nested-bytes"),
        aliased::<Value>(&command, "nested-bytes"),
        aliased::<Value>(&command, "nested-words"),
        aliased::<Vec<Vec<String>>>(&command, "nested-text"),
        aliased::<IgnoredAny>(&command, "nested-text"),
    ] {
        assert_has(trap(result), "more than 128 MiB of the host's memory");
    }
}

#[test]
fn a_value_can_be_as_large_as_the_guests_memory() {
    let mut guest = guest(&command(), &[0, 160 << 20]);
    guest.call_typed::<_, ()>("grow", (160 << 4,)).unwrap();
    assert_eq!(guest.call_typed::<_, Bytes>("bytes", (0,)).unwrap().len(), 160 << 20);
}

/// A Rust type that reads its lists slowly, and has no size.
#[derive(serde::Deserialize)]
#[serde(from = "Bytes")]
struct Slow;

impl From<Bytes> for Slow {
    fn from(_: Bytes) -> Self {
        std::thread::sleep(Duration::from_millis(1));
        SLOW_READS.set(SLOW_READS.get() + 1);
        Self
    }
}

thread_local! {
    static SLOW_READS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

#[test]
fn a_timeout_ends_the_reading_of_a_value() {
    let mut command = command();
    command.timeout(Duration::from_millis(200));
    let result = aliased::<Vec<Vec<Slow>>>(&command, "nested-bytes");
    assert!(matches!(&result, Err(Error::Ended(status)) if status.timed_out()), "{result:?}");
    // The limit on its size would have allowed 16,000.
    assert!(SLOW_READS.get() < 8000);
}

#[test]
fn an_exception_cannot_leave_an_allocator() {
    let text = r#"(component (import "name" (func $name (result string)))
        (core module $a (memory (export "memory") 1) (tag $t)
            (func (export "realloc") (param i32 i32 i32 i32) (result i32) (throw $t)))
        (core instance $a (instantiate $a))
        (core func $name (canon lower (func $name) (memory $a "memory") (realloc (func $a "realloc"))))
        (core module $m (import "" "name" (func $name (param i32)))
            (func (export "f") (block (try_table (catch_all 0) (call $name (i32.const 0))))))
        (core instance $m (instantiate $m (with "" (instance (export "name" (func $name))))))
        (func (export "f") (canon lift (core func $m "f"))))"#;
    let mut command = RUNTIME.load_bytes(text).unwrap().command();
    command.host_fn_typed("", "name", |_: &mut Host<'_>, (): ()| Ok("text"));
    assert_has(trap(command.instantiate().unwrap().call_typed::<_, ()>("f", ())), "exception");
}
