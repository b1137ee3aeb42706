//! Functions that speak Dandelion's ABI.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;
use std::{fs, thread};

use proptest::collection::vec;
use proptest::prelude::*;
use thinwall::functions::{Item, Set};
use thinwall::{Error, Runtime};
use thinwall_tests::{MATMUL, TOOLS, alone, pure_function, seeded, strategies};

use crate::{RUNTIME, command, moody, refused, timed_out, words};

fn items() -> impl Strategy<Value = Vec<Item>> {
    let odd = prop::sample::select(vec!["", ".", "..", "0", "1", "../up", "/", "a%~1", "a", "%2E"]);
    let name = prop_oneof![
        odd.prop_map(Vec::from),
        vec(any::<u8>(), 0..120),
        "é{120,140}".prop_map(Vec::from)
    ];
    let item = |(name, data, key): (Vec<u8>, Vec<u8>, u32)| {
        Item::new(OsStr::from_bytes(&name), data).with_key(key)
    };
    vec((name, vec(any::<u8>(), 0..40), any::<u32>()).prop_map(item), 0..8)
}

#[test]
fn any_sets_come_back_from_a_function_that_echoes() {
    let echo = command("(call $echo)").function(["a", "", "é"]).unwrap();
    proptest!(seeded(200), |(a in items(), b in items(), c in items())| {
        let sets = vec![Set::new("a", a), Set::new("", b), Set::new("é", c)];
        prop_assert_eq!(echo.invoke(&sets).unwrap(), sets);
    });
}

#[test]
fn each_item_gets_a_file_of_its_own_in_its_directory() {
    proptest!(seeded(200), |(items in items())| {
        let (folder, names) = (tempfile::tempdir().unwrap(), Set::new("", items.clone()).file_names());
        for name in &names {
            prop_assert!(!name.contains(|c: char| c == '/' || c.is_control()) && !name.starts_with('.'));
            fs::write(folder.path().join(name), "").unwrap();
        }
        prop_assert_eq!(HashSet::<&String>::from_iter(&names).len(), items.len());
    });
}

#[test]
fn the_example_multiplies_on_many_threads_at_once() {
    let matmul = RUNTIME.load_bytes(MATMUL).unwrap().command().function(["set"]).unwrap();
    let set =
        |cells: [i64; 5]| [Set::new("set", [Item::new("m", cells.map(i64::to_le_bytes).concat())])];
    thread::scope(|scope| {
        for n in 1..=4 {
            let (matmul, input, product) =
                (&matmul, set([2, n, 2, 3, 4]), set([2, n * n + 4, 3 * n + 8, 3 * n + 8, 25]));
            scope.spawn(move || {
                (0..200).for_each(|_| assert_eq!(matmul.invoke(&input).unwrap(), product))
            });
        }
    });
}

#[test]
fn a_call_that_traps_or_exits_fails_alone() {
    let function = moody();
    refused(function.invoke(&words("trap")), "unreachable");
    refused(function.invoke(&words("x")), "status 7");
    assert_eq!(function.invoke(&words("fine")).unwrap(), words("fine"));
    refused(command("(call $main)").function([""]).unwrap().invoke(&[]), "stack");
}

#[test]
fn a_timeout_stops_the_entry_point_and_the_start_function() {
    for (fields, body) in
        [("", "(loop (br 0))"), ("(func $early (loop (br 0))) (start $early)", "")]
    {
        let mut command = RUNTIME.load_bytes(pure_function(fields, body)).unwrap().command();
        let function = command.timeout(Duration::from_millis(20)).function([""]).unwrap();
        assert!(timed_out(function.invoke(&[])) && timed_out(function.invoke(&[])));
    }
}

#[test]
fn wild_descriptors_are_refused_by_name() {
    let buffer = |field: u32, value: i32| {
        format!("(i32.store offset={} (call $get (i32.const 8)) (i32.const {value}))", 4 * field)
    };
    let offset = |set: u32, value: i32| {
        format!("(i32.store offset={} (call $get (i32.const 6)) (i32.const {value}))", 12 * set + 8)
    };
    let last_byte = (128 << 20) - 1;
    for (damage, reason) in [
        (buffer(2, last_byte), "the data of item 0"),
        (buffer(2, -1), "the data of item 0"),
        (buffer(3, -1), "the data of item 0"),
        (buffer(1, -16), "the name of item 0"),
        (buffer(3, 100 << 20), "more than the limit"),
        (offset(1, -1), "buffers at"),
        (offset(1, 0x0ccc_cccd), "buffers at"),
        (offset(0, 2), "from 2 to 1"),
        (format!("(call $set (i32.const 8) (i32.const {last_byte}))"), "buffers at"),
    ] {
        let result = command(&format!("(call $echo) {damage}"))
            .function(["set"])
            .unwrap()
            .invoke(&words("two"));
        assert!(matches!(result, Err(Error::Outputs { .. })), "{damage}: {result:?}");
        refused(result, reason);
    }
    // The host knows where it has put the sets, and how many there are.
    let moved = "(call $echo) (call $set (i32.const 5) (i32.const -1)) (call $set (i32.const 6) (i32.const -1))";
    assert_eq!(command(moved).function(["set"]).unwrap().invoke(&words("a")).unwrap(), words("a"));
}

#[test]
fn a_call_sees_no_byte_of_an_earlier_one() {
    // Traps at any 0xee in its 2 MiB, or if its data or its global has changed. Then it changes them all.
    let fields = format!(
        r#"(global $used (mut i32) (i32.const 0)) (data (i32.const 4096) "{}")"#,
        "d".repeat(200_000)
    );
    let body = "(if (i32.or (global.get $used) (i32.ne (i32.load8_u (i32.const 99999)) (i32.const 100)))
            (then unreachable))
        (loop (if (i32.eq (i32.load (local.get $at)) (i32.const 0xeeeeeeee)) (then unreachable))
            (br_if 0 (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 4))) (i32.const 0x200000))))
        (global.set $used (i32.const 1))
        (local.set $at (call $choice))
        (memory.fill (i32.const 64) (i32.const 0xee) (i32.const 0x3ffc0))
        (memory.fill (i32.const 0x41000) (i32.const 0xee) (i32.mul (local.get $at) (i32.const 7000)))
        (if (i32.eq (local.get $at) (i32.const 255)) (then (loop (br 0))))
        (if (i32.eq (local.get $at) (i32.const 254)) (then (drop (i32.div_u (i32.const 1) (i32.const 0)))))";
    for &bounds in strategies() {
        let runtime = Runtime::builder().bounds(bounds).build().unwrap();
        for size in [2 << 20, 128 << 20] {
            let mut command = runtime.load_bytes(pure_function(&fields, body)).unwrap().command();
            let function = command.max_memory(size).function(["set"]).unwrap();
            let hurried = command.timeout(Duration::from_millis(50)).function(["set"]).unwrap();
            let input = |byte: u8| [Set::new("", [Item::new("", [byte])])];
            assert!(timed_out(hurried.invoke(&input(255))), "{bounds}");
            // Enough calls for the pool to give pages back more than once.
            for byte in (0..140).map(|call| [200, 254, 1, 0, 30][call % 5]) {
                match function.invoke(&input(byte)) {
                    result if byte == 254 => refused(result, "divide by zero"),
                    result => assert!(result.is_ok(), "{bounds}, {size}: {result:?}"),
                }
            }
        }
    }
}

#[test]
fn memory_is_fixed_and_has_to_hold_the_inputs() {
    let mut grows =
        command("(call $set (i32.const 0) (i32.add (memory.grow (i32.const 1)) (memory.size)))");
    let function = grows.max_memory(16 << 16).function([""]).unwrap();
    refused(function.invoke(&[]), "status 15");
    refused(
        function.invoke(&[Set::new("", [Item::new("", vec![0; 12 << 16])])]),
        "has room for 786432",
    );
    refused(grows.max_memory(4 << 16).function([""]), "leaves none for its inputs");
    let mut stray = command("(drop (i32.load8_u (call $get (i32.const 2))))");
    refused(stray.function([""]).unwrap().invoke(&[]), "out of bounds");
    // A smaller memory may get the arena of a larger one.
    for pages in [64, 16] {
        refused(stray.max_memory(pages << 16).function([""]).unwrap().invoke(&[]), "out of bounds");
    }
}

#[test]
fn one_large_call_leaves_little_resident() {
    alone(|| {
        let resident = || {
            fs::read_to_string("/proc/self/statm")
                .unwrap()
                .split(' ')
                .nth(1)
                .unwrap()
                .parse::<usize>()
                .unwrap()
                * rustix::param::page_size()
        };
        let fills = "(memory.fill (call $get (i32.const 1)) (i32.const 1) (i32.shl (call $choice) (i32.const 20)))";
        let function = command(fills).function([""]).unwrap();
        let fill =
            |mebibytes: u8| function.invoke(&[Set::new("", [Item::new("", [mebibytes])])]).unwrap();
        fill(0);
        let before = resident();
        fill(100);
        assert!(resident() < before + (10 << 20));
        (0..130).for_each(|call| _ = fill(if call == 0 { 7 } else { 0 }));
        assert!(resident() < before + (2 << 20));
    });
}

#[test]
fn what_is_not_a_function_is_refused() {
    let function = |module: &[u8]| RUNTIME.load_bytes(module).unwrap().command().function([""]);
    refused(function(TOOLS), "a Linux guest");
    refused(function(br#"(module (func (export "_start")))"#), "__dandelion_system_data");
    let imports =
        pure_function("", "").replace("(global", r#"(import "env" "now" (func)) (global"#);
    refused(function(imports.as_bytes()), "env::now");
    refused(function(br#"(module (import "env" "now" (func)))"#), "env::now");
    let outside = pure_function("", "").replace("i32 (i32.const 16)", "i32 (i32.const 262140)");
    refused(function(outside.as_bytes()).unwrap().invoke(&[]), "its system data");
}
