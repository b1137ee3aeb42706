//! Loading a module takes bounded memory, and so does instantiating it. Nothing here is timed.

use std::fmt::Write;
use std::fs;

use thinwall::{Error, Inspection, Runtime, Target};
use thinwall_tests::{TOOLS, alone};

/// Joins what `item` makes of each number below `count`.
fn each(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(" ") + " "
}

/// A module with these fields, and a function with this body. That has the parameter `$x`, and
/// so many locals, which start at the index 1.
fn module(fields: &str, (locals, ty): (usize, &str), body: &str) -> String {
    let (wide, locals) = (" i32".repeat(1000), format!(" {ty}").repeat(locals));
    format!(
        "(module (type $wide (func (param{wide}) (result{wide}))) (type $list (array (mut anyref)))
        (memory 1) (table 1 funcref) (tag $tag) {fields}
        (func $nothing) (func $make (result i32) unreachable) (func $take (param i32))
        (func $make_ref (result anyref) unreachable) (func $take_ref (param anyref))
        (func (param $x i32) (local{locals}) {body} unreachable))"
    )
}

fn code(body: &str) -> String {
    module("", (0, ""), body)
}

/// `count` locals are written, then comes `between`, and then they are read.
fn live(count: usize, between: &str) -> String {
    let write = each(count, |n| format!("call $make local.set {}", n + 1));
    let read = each(count, |n| format!("local.get {} call $take", n + 1));
    module("", (count, "i32"), &format!("{write} block {between} {read} end"))
}

fn products(count: usize) -> String {
    each(count, |n| format!("local.get $x i32.const {} i32.mul call $take", 2 * n + 1001))
}

fn wide_blocks(count: usize) -> String {
    code(&("i32.const 0 ".repeat(1000) + &"block (type $wide) end ".repeat(count)))
}

/// Makes a module whose cost is mostly that of one thing, and grows with the number.
type Shape = fn(usize) -> String;

const EXIT: &str = "call $make br_if 0 ";

const SHAPES: [(&str, Shape); 18] = [
    ("functions", |n| module(&"(func)".repeat(20 * n), (0, ""), "")),
    ("wide blocks", |n| wide_blocks(n / 20)),
    ("wide calls", |n| {
        let calls = "i32.const 0 ".repeat(1000) + &"call $wide ".repeat(n / 20);
        module("(func $wide (type $wide) unreachable)", (0, ""), &calls)
    }),
    ("blocks with results", |n| code(&"block (result i32) i32.const 0 end drop ".repeat(10 * n))),
    ("indirect calls", |n| code(&"call $make call_indirect ".repeat(5 * n))),
    ("locals across exits", |n| live(n, &EXIT.repeat(n))),
    ("locals in nested ifs", |n| {
        let writes = each(n, |n| format!("call $make local.set {}", n + 1));
        live(n, &("call $make if ".repeat(n) + &writes + &"end ".repeat(n)))
    }),
    ("locals in nested loops", |n| {
        let writes =
            each(n, |n| format!("local.get {} call $take call $make local.set {0}", n + 1));
        live(n, &("loop ".repeat(100) + &writes + &format!("{EXIT} end ").repeat(100)))
    }),
    ("catches", |n| {
        code(&format!(
            "try_table {} {} end",
            "(catch $tag 0)".repeat(n),
            "call $nothing ".repeat(n)
        ))
    }),
    ("nested legacy handlers", |n| {
        code(
            &("try call $nothing ".repeat(n / 5)
                + &"catch_all call $nothing rethrow 0 end ".repeat(n / 5)),
        )
    }),
    ("references across calls", |n| {
        code(
            &["call $make_ref ", "call $nothing ", "call $take_ref "]
                .map(|it| it.repeat(n))
                .concat(),
        )
    }),
    ("copies of arrays", |n| {
        let copy = "local.get 1 local.get $x local.get 1 local.get $x local.get $x array.copy $list $list ";
        module("", (1, "(ref null $list)"), &copy.repeat(n / 2))
    }),
    ("reused values", |n| code(&format!("block {0} {1} {0} end", products(n), EXIT.repeat(n)))),
    ("hoisted values", |n| {
        code(&format!(
            "block loop {} {} br 0 end end",
            products(n),
            "call $make br_if 1 ".repeat(n)
        ))
    }),
    ("delayed values", |n| {
        let sum = "local.get $x call $make i32.add local.set $x ".repeat(n);
        code(&format!("block {sum} {} local.get $x call $take end", EXIT.repeat(n)))
    }),
    ("copied expressions", |n| {
        let sum = "local.get 1 local.get $x i32.mul local.get $x i32.xor local.set 1 ".repeat(n);
        let uses = "call $make if local.get 1 call $take end ".repeat(n);
        module("", (1, "i32"), &format!("call $make local.set 1 {sum} {uses}"))
    }),
    ("passive elements", |n| module(&format!("(elem func {})", "0 ".repeat(20 * n)), (0, ""), "")),
    ("data that is no image", |n| {
        module(&r#"(data (i32.add (i32.const 1) (i32.const 1)) "x")"#.repeat(5 * n), (0, ""), "")
    }),
];

/// The most that this process has had resident, in megabytes.
fn peak_memory() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1000
}

/// Checks the estimate against Cranelift. Each step takes twice or four times the memory, so a
/// shape that is underestimated soon shows.
#[test]
fn whatever_is_within_the_limit_compiles_within_its_memory() {
    alone(|| {
        // That is 40 MB.
        let runtime = Runtime::builder().max_compile_cost(4).build().unwrap();
        runtime.load_bytes(code("")).unwrap();
        let before = peak_memory();
        for (name, shape) in SHAPES {
            let mut size = 25;
            let error = loop {
                let loaded = runtime.load_bytes(shape(size));
                // The allocator keeps some of what earlier modules took.
                let grown = peak_memory() - before;
                assert!(grown < 100, "{name} at {size}: {grown} MB");
                match loaded {
                    Ok(_) => size *= 2,
                    Err(error) => break error,
                }
            };
            assert!(
                size > 25 && matches!(error, Error::TooCostly { .. }),
                "{name} at {size}: {error}"
            );
        }
    });
}

#[test]
fn what_takes_long_in_little_memory_is_refused_too() {
    let globals = |count| "(global (mut i32) (i32.const 0))".repeat(count);
    let set = |n| format!("i32.const 1 global.set {n}");
    let signature = |n: usize| each(1000, |bit| ["i32", "i64"][n >> (bit % 16) & 1].into());
    let modules = [
        module(&globals(50_000), (0, ""), &each(50_000, set)),
        module(&globals(2000), (0, ""), &each(2000, |n| format!("local.get $x if {} end", set(n)))),
        code(
            &("loop ".repeat(900) + &"local.get $x i32.load local.tee $x br_if 0 end ".repeat(900))
                .repeat(40),
        ),
        // Even validating this would take a minute.
        code("unreachable array.new_fixed $list 4000000000"),
    ];
    let runtime = Runtime::new().unwrap();
    for (index, module) in modules.iter().enumerate() {
        assert!(matches!(runtime.load_bytes(module), Err(Error::TooCostly { .. })), "{index}");
    }
    let types = each(100, |n| format!("(type (func (param {})))", signature(n)));
    let strict = Runtime::builder().max_compile_cost(4).build().unwrap();
    assert!(matches!(strict.load_bytes(types), Err(Error::TooCostly { .. })));
}

/// Inspecting fails only for the estimate that comes before the passes.
#[test]
fn what_would_be_costly_to_translate_is_refused_first() {
    let wide_try = |handlers: &str| code(&format!("unreachable try (type $wide) {handlers} end"));
    Inspection::of_bytes(wide_try("")).unwrap();
    let inspected = Inspection::of_bytes(wide_try(&"catch $tag unreachable ".repeat(4000)));
    assert!(matches!(inspected, Err(Error::TooCostly { .. })));
}

#[test]
fn each_way_in_has_the_limit() {
    let (costly, builder) = (wide_blocks(3000), Runtime::builder());
    let runtime = builder.build().unwrap();
    let errors = [
        runtime.load_bytes(&costly).unwrap_err(),
        runtime.load_layer_bytes(&costly).unwrap_err(),
        builder.precompile_bytes(&Target::default(), &costly).unwrap_err(),
        Inspection::of_bytes(&costly).unwrap_err(),
    ];
    for error in errors {
        assert!(matches!(error, Error::TooCostly { limit: 100, .. }), "{error}");
        assert!(error.to_string().contains("max_compile_cost"));
    }
}

#[test]
fn the_limit_grows_with_the_module_and_can_be_raised_whatever_is_cached() {
    let cache = tempfile::tempdir().unwrap();
    let load = |limit, wasm: &str| {
        let mut builder = Runtime::builder();
        builder.cache_dir(cache.path().join("code")).max_compile_cost(limit);
        builder.build().unwrap().load_bytes(wasm)
    };
    let small = wide_blocks(20);
    let Err(Error::TooCostly { cost, .. }) = load(1, &small) else { panic!("it is not refused") };
    load(cost + 1, &small).unwrap();
    assert!(load(1, &small).is_err());
    let padding = format!(r#"(data "{}") (memory 1)"#, "x".repeat(3_000_000));
    load(cost / 2, &small.replace("(memory 1)", &padding)).unwrap();
}

#[test]
fn real_programs_are_far_below_the_limit() {
    let mut builder = Runtime::builder();
    let folder = tempfile::tempdir().unwrap();
    for wasm in [TOOLS, include_bytes!("../../guests/oracle.wasm")] {
        fs::write(folder.path().join("module"), wasm).unwrap();
        builder.max_compile_cost(20).inspect(folder.path().join("module")).unwrap();
    }
}

#[test]
fn too_many_globals_for_cranelift_are_refused_at_any_limit() {
    let globals = "(global (mut i32) (i32.const 0))".repeat(70_000);
    let wat = module(&globals, (0, ""), &each(70_000, |n| format!("i32.const 1 global.set {n}")));
    let error = Runtime::builder().max_compile_cost(u64::MAX).build().unwrap().load_bytes(wat);
    assert!(error.unwrap_err().to_string().contains("more than 60000 globals"));
}

#[test]
fn text_that_would_be_slow_to_read_is_refused() {
    let labels =
        format!("block $out {} br_table {}", "block $b ".repeat(30_000), "$out ".repeat(30_000));
    for wat in [code(&labels), module(&"(func (type $wide))".repeat(5000), (0, ""), "")] {
        let error = Runtime::new().unwrap().load_bytes(wat).unwrap_err().to_string();
        assert!(error.contains("convert it to binary"), "{error}");
    }
}

#[test]
fn what_would_be_slow_to_instantiate_is_refused() {
    let runtime = Runtime::new().unwrap();
    let load = |fields: &str| {
        let types = "(type $list (array anyref)) (type $lists (array (ref null $list)))";
        runtime.load_bytes(format!("(module {types} (func $f) (memory 65536) {fields})"))
    };
    let array = |length: &str| format!("(array.new $list (ref.i31 (i32.const 1)) {length})");
    let global = |length| format!("(global (ref $list) {})", array(length));
    load(&global("(i32.const 1000000)")).unwrap();
    load("(table 100000000 funcref)").unwrap();

    let [long, computed] = ["(i32.const 3000000)", "(i32.mul (global.get 0) (global.get 0))"];
    let too_many_elements = [
        global("(i32.const 1000000)").repeat(3),
        format!("(global i32 (i32.const 2000)) {}", global(computed)),
        format!("(global (ref $lists) (array.new $lists {} (i32.const 0)))", array(long)),
        format!("(elem anyref (item {}))", array(long)),
        format!("(table 0 anyref {})", array(long)),
        "(table 3000000 funcref (ref.func $f))".into(),
        "(table 3000000 anyref)".into(),
        each(3, |n| {
            format!("(table 1000000 funcref) (elem (table {n}) (i32.const 999999) func $f)")
        }),
    ];
    for fields in too_many_elements {
        assert!(load(&fields).unwrap_err().to_string().contains("elements"), "{fields}");
    }
    let scattered = each(2000, |n| format!(r#"(data (i32.const {}) "x")"#, n << 21));
    assert!(load(&scattered).unwrap_err().to_string().contains("scattered"));
}

/// Compiled one by one, the segments would cost many times this limit.
#[test]
fn many_small_data_segments_cost_nothing_to_compile() {
    let mut wat = String::from(r#"(module (memory (export "memory") 20)"#);
    for n in 0..20_000 {
        write!(wat, r#"(data (i32.const {}) "\{:02x}")"#, 60 * n, n % 251).unwrap();
    }
    let load = r#"(func (export "load") (param i32) (result i32) (i32.load8_u (local.get 0)))"#;
    // An instruction that names a segment needs them all to keep their numbers.
    for more in ["", "(func data.drop 19999)"] {
        let runtime = Runtime::builder().max_compile_cost(1).build().unwrap();
        let program = runtime.load_bytes(format!("{wat} {load} {more})")).unwrap();
        let mut instance = program.command().instantiate().unwrap();
        for (address, byte) in [(60, 1), (61, 0), (60 * 19_999, 19_999 % 251)] {
            assert_eq!(instance.call::<i32, i32>("load", address).unwrap(), byte);
        }
    }
}

#[test]
fn a_link_error_names_all_that_host_functions_leave_missing() {
    let imports = each(3, |n| format!(r#"(import "env" "f{n}" (func))"#));
    let program = Runtime::new().unwrap().load_bytes(format!("(module {imports})")).unwrap();
    let mut command = program.command();
    command.host_fn("env", "f1", |_: &mut thinwall::Host<'_>| Ok(()));
    let Err(Error::Link { reason, .. }) = command.instantiate() else { panic!("it has linked") };
    assert!(reason.starts_with("2 unknown imports:\n  `env::f0`\n  `env::f2`\nA host"), "{reason}");
}

/// The modules that are known to make Cranelift panic are refused before it sees them.
#[test]
fn a_panic_while_loading_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, r#"(module (import "env" "f" (func)))"#).unwrap();
    let loaded = Runtime::new().unwrap().load_checked(&file, |_, _| panic!("too many"));
    assert!(loaded.unwrap_err().to_string().ends_with("too many"));
}
