//! What depends on how the kernel has set the processor up: traps, floats and interrupts.

use crate::*;

const FIELDS: &str = r#"
    (type $none (func)) (type $box (struct (field i32))) (type $bytes (array (mut i8)))
    (table 2 funcref) (elem (i32.const 0) $print) (tag $oops)
    (global $zero (mut i32) (i32.const 0))
    (global $nan (mut f64) (f64.const nan))
    (global $huge (mut f64) (f64.const 1e300))
    (func $recurse (call $recurse))"#;

#[test]
fn every_kind_of_trap_is_reported_as_on_linux() {
    let Some(folder) = Folder::new() else { return };
    for (body, cause) in [
        ("unreachable", "unreachable"),
        ("(drop (i32.load (i32.const 0x40000)))", "out of bounds memory"),
        ("(i64.store offset=0xffffffff (i32.const -1) (i64.const 0))", "out of bounds memory"),
        ("(memory.fill (i32.const 0x3ffff) (i32.const 0) (i32.const 999))", "out of bounds memory"),
        ("(drop (i32.div_u (i32.const 1) (global.get $zero)))", "divide by zero"),
        (
            "(drop (i32.div_s (i32.const 0x80000000) (i32.sub (global.get $zero) (i32.const 1))))",
            "overflow",
        ),
        ("(drop (i32.trunc_f64_s (global.get $huge)))", "overflow"),
        ("(drop (i64.trunc_f64_u (global.get $nan)))", "invalid conversion"),
        // Cranelift turns this into a read of address 0.
        (
            "(call_indirect (type $none) (i32.add (global.get $zero) (i32.const 2)))",
            "out of bounds table",
        ),
        ("(call_indirect (type $none) (i32.const 1))", "uninitialized element"),
        ("(call_indirect (type $none) (i32.const 0))", "type mismatch"),
        ("(call $recurse)", "stack exhausted"),
        ("(call_ref $none (ref.null $none))", "null reference"),
        ("(drop (struct.get $box 0 (ref.null $box)))", "null reference"),
        ("(drop (ref.cast (ref $box) (ref.i31 (i32.const 1))))", "cast failure"),
        (
            "(drop (array.get_u $bytes (array.new_default $bytes (i32.const 1)) (i32.const 1)))",
            "out of bounds array",
        ),
        ("(drop (array.new_default $bytes (i32.const -1)))", "too large"),
        ("(throw $oops)", "exception"),
    ] {
        folder.write("trap.wat", module(FIELDS, body));
        let (code, _, stderr) = folder.same("trap.wat", "");
        assert!(code == Some(134) && stderr.contains(cause), "{body}: {stderr}");
    }
    let (code, _, stderr) =
        folder.same("--scratch 1MiB::/ scenarios.wasm misuse endless-handles", "");
    assert!(code == Some(134) && stderr.contains("handles"), "{stderr}");
}

#[test]
fn exceptions_are_caught_and_garbage_is_collected() {
    let Some(folder) = Folder::new() else { return };
    let body = "(loop $again
        (block $caught (try_table (catch_all $caught) (throw $oops)))
        (drop (array.new_default $bytes (i32.const 100000)))
        (br_if $again (i32.ne (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 1000))))";
    folder.write("churn.wat", module(FIELDS, body));
    assert_eq!(
        texts(folder.output(BOOT, "--memory 32MiB churn.wat", b"")),
        (Some(0), String::new(), String::new())
    );
}

#[test]
fn floats_round_as_the_specification_says() {
    type Operation = fn(f64) -> f64;
    const ROUNDINGS: [(&str, Operation); 4] = [
        ("ceil", f64::ceil),
        ("floor", f64::floor),
        ("trunc", f64::trunc),
        ("nearest", f64::round_ties_even),
    ];

    let Some(folder) = Folder::new() else { return };
    // The value comes from standard input, so that the compiler cannot know it.
    let x = "(f64.load (i32.const 16))";
    let mut cases: Vec<(String, Operation)> = vec![
        (format!("(f64.div {x} (f64.const 3))"), |x| x / 3.0),
        (format!("(f64.mul {x} (f64.const 1e-310))"), |x| x * 1e-310),
    ];
    for (name, round) in ROUNDINGS {
        let narrow = format!("(f32.demote_f64 {x})");
        cases.extend(
            [
                format!("(f64.{name} {x})"),
                format!("(f64.promote_f32 (f32.{name} {narrow}))"),
                format!("(f64x2.extract_lane 1 (f64x2.{name} (f64x2.splat {x})))"),
                format!(
                    "(f64.promote_f32 (f32x4.extract_lane 3 (f32x4.{name} (f32x4.splat {narrow}))))"
                ),
            ]
            .map(|it| (it, round)),
        );
    }
    let print = |(value, _): &(String, _)| {
        format!(
            "(f64.store (i32.const 24) {value}) (drop (call $print (i32.const 1) (i32.const 24) (i32.const 8)))"
        )
    };
    let each = String::from_iter(cases.iter().map(print));
    let body = format!(
        "(loop $again (if (call $input (i32.const 16) (i32.const 8)) (then {each} (br $again))))"
    );
    folder.write("round.wat", module("", &body));

    let values = [2.5, 3.5, -2.5, -0.25, 0.75, 8_388_607.5, f64::INFINITY];
    let expected = values.iter().flat_map(|x| cases.iter().flat_map(|(_, f)| f(*x).to_le_bytes()));
    let output = folder.output(BOOT, "round.wat", values.map(f64::to_le_bytes).as_flattened());
    assert_eq!(output.stdout, Vec::from_iter(expected));
}

#[test]
fn the_network_goes_on_while_the_guest_computes_and_spoils_no_register() {
    let Some(folder) = Folder::new() else { return };
    // It counts in an integer and in a float for ever, and traps if they differ.
    let count = r#"(func $count (local $i i64) (local $f f64)
        (loop $again
            (local.set $i (i64.add (local.get $i) (i64.const 3)))
            (local.set $f (f64.add (local.get $f) (f64.const 3)))
            (br_if $again (f64.eq (local.get $f) (f64.convert_i64_s (local.get $i)))))
        unreachable)"#;
    folder.write("busy.wat", module(count, "(call $count)"));
    let mut busy = folder.spawn(BOOT, "--tcplisten 127.0.0.1:0 --timeout 1s busy.wat");
    let address = busy.address();
    let streams = Vec::from_iter((0..50).map_while(|_| TcpStream::connect(address).ok()));
    streams.iter().for_each(|mut stream| _ = stream.write(&[0; 20_000]));
    assert_eq!(busy.code(), Some(124));
}
