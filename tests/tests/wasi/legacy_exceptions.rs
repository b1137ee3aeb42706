//! The legacy exception instructions work wherever a module can be loaded.

use std::sync::LazyLock;

use thinwall::{Inspection, Isolation, Program, Runtime, Target};
use thinwall_tests::pure_function;

const GUEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/guests/legacy_exceptions.wat");
/// Code that leaves 7 on the stack, given a tag `$tag` of one `i32`.
const SEVEN: &str = "try (result i32) (throw $tag (i32.const 7)) catch $tag end";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

fn printed(program: &Program) -> Vec<u8> {
    program.command().output().unwrap().stdout
}

#[test]
#[expect(unsafe_code, reason = "loads native code")]
fn a_guest_can_be_run_precompiled_and_inspected() {
    assert_eq!(printed(&RUNTIME.load(GUEST).unwrap()), b"caught\n");

    let code = Runtime::builder().precompile(&Target::default(), GUEST).unwrap();
    // SAFETY: this test has just compiled the code.
    assert_eq!(printed(&unsafe { RUNTIME.load_precompiled_bytes(&code) }.unwrap()), b"caught\n");

    let inspection = Inspection::of_file(GUEST).unwrap();
    assert!(inspection.other_imports().eq([("wasi_snapshot_preview1", "fd_write")]));
}

#[test]
fn a_linux_guest_a_layer_and_a_pure_function_can_catch() {
    let fields = r#"(tag $tag (param i32)) (memory (export "memory") 1)"#;
    let layer = format!(r#"(module {fields} (func (export "env#seven") (result i32) {SEVEN}))"#);
    let guest = format!(
        r#"(module (import "env" "seven" (func $seven (result i32)))
        (import "wali" "SYS_exit" (func $exit (param i32))) {fields}
        (func (export "_start") {SEVEN} call $seven i32.mul call $exit))"#
    );
    let mut command = RUNTIME.load_bytes(guest).unwrap().command();
    command.linux(Isolation::Thread).layer(RUNTIME.load_layer_bytes(layer).unwrap());
    assert_eq!(command.status().unwrap().code(), Some(49));

    let exits = pure_function("(tag $tag (param i32))", &format!("i32.const 0 {SEVEN} call $set"));
    let function = RUNTIME.load_bytes(exits).unwrap().command().function(["set"]).unwrap();
    let error = function.invoke(&[]).unwrap_err();
    assert!(matches!(&error, thinwall::Error::Ended(it) if it.code() == Some(7)), "{error}");
}

#[test]
fn exceptions_that_were_caught_do_not_fill_the_heap() {
    let mut command = RUNTIME.load(GUEST).unwrap().command();
    let mut instance = command.max_gc_heap(64 << 10).instantiate().unwrap();
    instance.call::<i32, ()>("repeat", 1_000).unwrap();
    let before = instance.usage().peak_memory();
    instance.call::<i32, ()>("repeat", 200_000).unwrap();
    assert_eq!(instance.usage().peak_memory(), before);
}
