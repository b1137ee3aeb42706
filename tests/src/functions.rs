//! Pure functions, written as text.

/// The example, which multiplies each matrix by its transpose.
pub const MATMUL: &[u8] = include_bytes!("../../examples/function/matmul.wasm");

/// A pure function with these further fields, which runs `body`. It starts with four pages.
///
/// `$get` and `$set` take the position of a field in the system data. `$echo` returns the input
/// sets as they are, and `$choice` is the first byte of the first input.
pub fn pure_function(fields: &str, body: &str) -> String {
    format!(
        r#"(module (import "env" "memory" (memory 4))
        (global (export "__dandelion_system_data") i32 (i32.const 16))
        (func $get (param i32) (result i32)
            (i32.load offset=16 (i32.shl (local.get 0) (i32.const 2))))
        (func $set (param i32 i32)
            (i32.store offset=16 (i32.shl (local.get 0) (i32.const 2)) (local.get 1)))
        (func $choice (result i32) (i32.load8_u (i32.load offset=8 (call $get (i32.const 7)))))
        (func $echo
            (call $set (i32.const 8) (call $get (i32.const 7)))
            (memory.copy (call $get (i32.const 6)) (call $get (i32.const 4))
                (i32.mul (i32.const 12) (i32.add (i32.const 1) (call $get (i32.const 5))))))
        {fields}
        (func $main (export "_start") (local $at i32) {body}))"#
    )
}
