//! Strings pass from one component to another, between any two encodings.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use thinwall::abi::component::UTF16_TAG;

use crate::{RUNTIME, compile_on_stock, instantiate_on_stock};

const ENCODINGS: [&str; 3] = ["utf8", "utf16", "latin1+utf16"];

/// `send` takes the bytes and the length of a string, and passes that to a second component. It
/// returns the first 4 KiB from where that has received it, and the length that it has there.
fn relay(from: &str, to: &str) -> String {
    let options = r#"(memory $libc "memory") (realloc (func $libc "realloc"))"#;
    format!(
        r#"(component
        (core module $libc
            (memory (export "memory") 4)
            (global $next (mut i32) (i32.const 8))
            (func (export "reset") (param i32)
                (memory.fill (i32.const 0) (i32.const 0) (global.get $next))
                (global.set $next (i32.const 8)))
            (func (export "realloc") (param $old i32) (param $had i32) (param i32) (param $size i32) (result i32)
                (memory.copy (global.get $next) (local.get $old)
                    (select (local.get $had) (local.get $size) (i32.lt_u (local.get $had) (local.get $size))))
                (global.get $next)
                (global.set $next (i32.add (global.get $next) (i32.const 8192)))))
        (component $receiver
            (core instance $libc (instantiate $libc))
            (core module $code (import "" "memory" (memory 1))
                (func (export "take") (param i32 i32) (result i32)
                    (i32.store (i32.const 200000) (local.get 0))
                    (i32.store (i32.const 200004) (i32.const 4096))
                    (i32.store (i32.const 200008) (local.get 1))
                    (i32.const 200000)))
            (core instance $code (instantiate $code (with "" (instance $libc))))
            (func (export "take") (param "text" string) (result (tuple (list u8) u32))
                (canon lift (core func $code "take") {options} string-encoding={to}
                    (post-return (func $libc "reset")))))
        (component $sender
            (import "take" (func $take (param "text" string) (result (tuple (list u8) u32))))
            (core instance $libc (instantiate $libc))
            (core func $take (canon lower (func $take) {options} string-encoding={from}))
            (core module $code (import "" "take" (func $take (param i32 i32 i32)))
                (func (export "send") (param i32 i32 i32) (result i32)
                    (call $take (local.get 0) (local.get 2) (i32.const 200000))
                    (i32.const 200000)))
            (core instance $code (instantiate $code (with "" (instance (export "take" (func $take))))))
            (func (export "send") (param "bytes" (list u8)) (param "len" u32) (result (tuple (list u8) u32))
                (canon lift (core func $code "send") {options} (post-return (func $libc "reset")))))
        (instance $receiver (instantiate $receiver))
        (instance $sender (instantiate $sender (with "take" (func $receiver "take"))))
        (export "send" (func $sender "send")))"#
    )
}

/// The first and the last character of each length, and their neighbours.
fn text() -> impl Strategy<Value = String> {
    const EDGES: &[char] = &[
        '\0',
        'a',
        '\x7f',
        '\u{80}',
        '\u{ff}',
        '\u{100}',
        '\u{7ff}',
        '\u{800}',
        '\u{d7ff}',
        '\u{e000}',
        '\u{ffff}',
        '\u{10000}',
        '\u{10ffff}',
    ];
    let edge = prop::sample::select(EDGES).prop_map(String::from);
    let piece = prop_oneof!["[a-z]{0,20}", "[\u{80}-\u{ff}]{0,3}", edge, "\\PC"];
    prop::collection::vec(piece, 0..5).prop_map(|pieces| pieces.concat())
}

/// The bytes of `text` and its length. Latin-1 is used if it is allowed and fits.
fn encode(text: &str, encoding: &str, may_be_latin1: bool) -> (Vec<u8>, u32) {
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let latin1: Result<Vec<u8>, _> = text.chars().map(u8::try_from).collect();
    let (bytes, unit, tag) = match (encoding, latin1) {
        ("utf8", _) => (text.into(), 1, 0),
        ("utf16", _) => (utf16, 2, 0),
        (_, Ok(latin1)) if may_be_latin1 => (latin1, 1, 0),
        _ => (utf16, 2, UTF16_TAG),
    };
    let len = u32::try_from(bytes.len() / unit).unwrap();
    (bytes, len | tag)
}

/// Passes each string on Thinwall and on Wasmtime, which must agree. Returns how many trapped.
fn compare(from: &str, to: &str, cases: &[(Vec<u8>, u32)]) -> usize {
    let text = relay(from, to);
    let (program, component) = (RUNTIME.load_bytes(&text).unwrap(), compile_on_stock(&text));
    let traps = cases.iter().filter(|(bytes, len)| {
        let (mut store, theirs) = instantiate_on_stock(&component);
        let send = theirs.get_typed_func::<(&[u8], u32), ((Vec<u8>, u32),)>(&mut store, "send");
        let expected = send.unwrap().call(&mut store, (bytes, *len)).ok().map(|(it,)| it);
        let found = program.command().instantiate().unwrap().call_typed("send", (bytes, len));
        if let Err(error) = &found {
            assert!(error.to_string().contains("not valid in its encoding"), "{error}");
        }
        assert!(found.ok() == expected, "{bytes:x?} of length {len:#x}, from {from} to {to}");
        expected.is_none()
    });
    traps.count()
}

fn samples<T: Strategy>(strategy: T, count: usize) -> Vec<T::Value> {
    let mut runner = TestRunner::new(thinwall_tests::seeded(1));
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

#[test]
fn valid_strings_arrive_as_on_wasmtime() {
    let texts = samples((text(), any::<bool>()), 100);
    for from in ENCODINGS {
        let cases = Vec::from_iter(texts.iter().map(|(text, latin1)| encode(text, from, *latin1)));
        ENCODINGS.iter().for_each(|to| assert_eq!(compare(from, to, &cases), 0));
    }
}

#[test]
fn invalid_strings_trap_as_on_wasmtime() {
    const UTF8: [&[u8]; 12] = [
        b"\x80",
        b"\xc0\x80",
        b"\xc1\xbf",
        b"\xc2",
        b"\xc2a",
        b"\xe0\x9f\xbf",
        b"\xed\xa0\x80",
        b"\xe1\x80",
        b"\xf0\x8f\xbf\xbf",
        b"\xf4\x90\x80\x80",
        b"\xf8\x88\x80\x80\x80",
        b"\xff",
    ];
    const UTF16: [&[u8]; 5] =
        [b"\0\xd8", b"\0\xdc", b"\0\xd8a\0", b"\0\xdc\0\xd8", b"\0\xd8\0\xd8"];
    for from in ENCODINGS {
        let (wrong, unit) = if from == "utf8" { (&UTF8[..], 1) } else { (&UTF16[..], 2) };
        let around = [("", ""), ("1234567", "12345678"), ("é\u{10000}", "")];
        let cases = Vec::from_iter(wrong.iter().flat_map(|wrong| {
            around.map(|(before, after)| {
                let [before, after] = [before, after].map(|text| encode(text, from, false));
                let bytes = [&before.0[..], wrong, &after.0].concat();
                let len = u32::try_from(bytes.len() / unit).unwrap();
                (bytes, len | before.1 & UTF16_TAG)
            })
        }));
        ENCODINGS.iter().for_each(|to| assert_eq!(compare(from, to, &cases), cases.len()));
    }
}
