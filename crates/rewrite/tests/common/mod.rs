//! What the tests of the passes for Linux programs share.

#![allow(dead_code, reason = "each test file uses a part")]

pub(crate) mod host;

use std::sync::LazyLock;

use proptest::test_runner::{Config as ProptestConfig, RngSeed};
use thinwall_rewrite::Rewriter;
use wasmtime::{Config, Engine, Module, WasmBacktrace};

pub(crate) static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    Engine::new(Config::new().wasm_custom_page_sizes(true).shared_memory(true)).unwrap()
});

pub(crate) fn rewrite(rewriter: &Rewriter, wat: &str) -> Vec<u8> {
    rewriter.rewrite(&wat::parse_str(wat).unwrap()).unwrap()
}

pub(crate) fn compile(rewriter: &Rewriter, wat: &str) -> Module {
    Module::new(&ENGINE, rewrite(rewriter, wat)).unwrap()
}

/// The names in the backtrace of a trap, innermost first.
pub(crate) fn frames(error: &wasmtime::Error) -> Vec<&str> {
    let frames = error.downcast_ref::<WasmBacktrace>().unwrap().frames();
    frames.iter().map(|frame| frame.func_name().unwrap_or("?")).collect()
}

/// The settings of a property test that tries the same cases on every run.
pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}
