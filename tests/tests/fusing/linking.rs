//! Core instances become one module.

use thinwall::Runtime;

use crate::{RUNTIME, compile_on_stock, instantiate_on_stock};

#[test]
fn segments_and_start_functions_keep_their_order() {
    let text = include_str!("components/linked.wat");
    let mut ours = RUNTIME.load_bytes(text).unwrap().command().instantiate().unwrap();
    let found: u64 = ours.call_typed("read", ()).unwrap();
    let (mut store, theirs) = instantiate_on_stock(&compile_on_stock(text));
    let read = theirs.get_typed_func::<(), (u64,)>(&mut store, "read").unwrap();
    assert_eq!((found,), read.call(&mut store, ()).unwrap());
    assert_eq!(&found.to_le_bytes(), b"71253178");
}

/// Three instances, of which the first and the last have enough data for an image. Each function
/// adds to a byte of its own instance's data, and returns the sum.
fn three_memories() -> String {
    let part = |(name, letter, len): (&str, &str, usize)| {
        format!(
            r#"(core module ${name} (memory 3) (data (i32.const 65536) "{}")
                (func (export "f") (result i32)
                    (i32.store8 (i32.const 65540) (i32.add (i32.load8_u (i32.const 65540)) (i32.const 1)))
                    (i32.load8_u (i32.const 65540))))
            (core instance ${name} (instantiate ${name}))
            (func (export "{name}") (result char) (canon lift (core func ${name} "f")))"#,
            letter.repeat(len)
        )
    };
    let parts = [("first", "a", 70_000), ("second", "k", 10), ("third", "x", 70_000)];
    format!("(component {})", parts.map(part).concat())
}

#[test]
fn each_memory_starts_with_its_own_data_in_every_run() {
    let cache = tempfile::tempdir().unwrap();
    for &bounds in thinwall_tests::strategies() {
        // The second load is from the cache, and each later run reuses the memories.
        for _ in 0..2 {
            let mut options = Runtime::builder();
            let runtime = options.bounds(bounds).cache_dir(cache.path().join("code")).build();
            let program = runtime.unwrap().load_bytes(three_memories()).unwrap();
            for _ in 0..3 {
                let mut instance = program.command().instantiate().unwrap();
                let letters = ["first", "second", "third", "first"]
                    .map(|name| instance.call_typed::<_, char>(name, ()).unwrap());
                assert_eq!(letters, ['b', 'l', 'y', 'c'], "{bounds}");
            }
        }
    }
}

#[test]
fn a_backtrace_names_the_functions_of_every_instance() {
    let text = r#"(component
        (core module $inner (func $falls (export "f") unreachable))
        (core module $outer (import "" "f" (func $imported))
            (func $pushes (export "run") (result i32) (call $imported) (i32.const 0)))
        (core instance $inner (instantiate $inner))
        (core instance $outer (instantiate $outer (with "" (instance $inner))))
        (func $run (result (result)) (canon lift (core func $outer "run")))
        (instance $run (export "run" (func $run)))
        (export "wasi:cli/run@0.2.0" (instance $run)))"#;
    let status = RUNTIME.load_bytes(text).unwrap().command().status().unwrap();
    let trace = Vec::from_iter(status.trap().unwrap().backtrace()).join("\n");
    let [falls, pushes] = ["falls", "pushes"].map(|name| trace.find(name));
    assert!(falls.is_some() && falls < pushes && !trace.contains("imported"), "{trace}");
}
