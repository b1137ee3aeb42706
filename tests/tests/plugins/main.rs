//! What a host needs for plug-ins: calls in both directions, state, allocators and stubs.

mod allocators;
mod backtraces;
mod dynamic;
mod items;
mod nested;
mod state;
mod stubs;

use thinwall::{Backend, Error, ExitStatus, Program, Runtime, RuntimeBuilder, Target};

const BACKENDS: [Backend; 3] = [Backend::Cranelift, Backend::Rustc, Backend::SafeRust];

fn load(module: impl AsRef<[u8]>) -> Program {
    Runtime::new().unwrap().load_bytes(module).unwrap()
}

#[expect(unsafe_code, reason = "loads native code")]
fn precompiled(options: &RuntimeBuilder, backend: Backend, module: impl AsRef<[u8]>) -> Program {
    let code = options.precompile_bytes(&Target::default().backend(backend), module).unwrap();
    // SAFETY: it has just been compiled.
    unsafe { options.build().unwrap().load_precompiled_bytes(code) }.unwrap()
}

#[track_caller]
fn ended<T: std::fmt::Debug>(result: Result<T, Error>) -> ExitStatus {
    match result {
        Err(Error::Ended(status)) => status,
        other => panic!("the guest has not ended: {other:?}"),
    }
}

#[track_caller]
fn assert_says(message: impl std::fmt::Display, part: &str) {
    assert!(message.to_string().contains(part), "{message}");
}

/// Imports `tick`, and exports `run`, which calls it.
const COMPONENT: &str = r#"(component
    (import "tick" (func $tick (param "count" u32)))
    (core func $lowered (canon lower (func $tick)))
    (core module $m (import "" "tick" (func $tick (param i32)))
        (func (export "run") (result i32) (call $tick (i32.const 1)) i32.const 7))
    (core instance $i (instantiate $m (with "" (instance (export "tick" (func $lowered))))))
    (func (export "run") (result u32) (canon lift (core func $i "run"))))"#;
