//! A translated module must do what the original does on stock Wasmtime.
//!
//! rustc is too slow for coverage to guide it, and takes nearly as long for a small module as for a
//! large one. So an input is only the seed of the noise that a large one is made of.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use arbitrary::{Result, Unstructured};
use thinwall::memory::Prepared;
use thinwall::wasmtime::{Module, Trap};
use thinwall::{Backend, Bounds};
use thinwall_test_translated::{Compiled, Compiler, adapt};
use wasmparser::{ExternalKind, Parser, Payload};

use crate::behaviour::{Run, STOCK};

/// One for each kind of accesses.
const MODES: [(Backend, Bounds); 3] = [
    (Backend::Rustc, Bounds::Mprotect),
    (Backend::SafeRust, Bounds::Mprotect),
    (Backend::SafeRust, Bounds::Trap),
];

static IMPORTS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let text = r#"(module
        (import "host" "nothing" (func))
        (import "host" "i32" (func (param i32) (result i32)))
        (import "host" "i64" (func (param i64)))
        (import "host" "f32" (func (param f32) (result f64)))
        (import "host" "f64" (func (param f64 i32) (result i64 f32)))
        (import "host" "v128" (func (param v128) (result i32 v128))))"#;
    wat::parse_str(text).unwrap()
});

/// Compares a module, unless that would take more than half of the process's time. It always does
/// for the first input, so a finding can be replayed.
pub(crate) fn run_if_due(input: &[u8]) {
    static DUE: Mutex<Option<Instant>> = Mutex::new(None);
    let (mut due, start) = (DUE.lock().unwrap(), Instant::now());
    if due.is_none_or(|due| due <= start) {
        let seed = hash(input);
        let (backend, bounds) = MODES[usize::try_from(seed).unwrap() % MODES.len()];
        compare(seed, &mut Compiler::new(backend, bounds).unwrap());
        *due = Some(Instant::now() + start.elapsed());
    }
}

fn hash(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// A module that ends, gives the same results each time, and exports all that it has.
fn generate(input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    let config = wasm_smith::Config {
        available_imports: Some(IMPORTS.clone()),
        export_everything: true,
        min_types: 12,
        min_funcs: 60,
        min_globals: 4,
        min_memories: 1,
        max_memory32_bytes: 1 << 18,
        memory_max_size_required: true,
        min_tables: 1,
        max_tables: 3,
        max_table_elements: 100,
        table_max_size_required: true,
        max_instructions: *input.choose(&[30, 100, 300])?,
        canonicalize_nans: true,
        disallow_traps: input.ratio(2, 3)?,
        simd_enabled: input.arbitrary()?,
        allow_start_export: input.ratio(1, 8)?,
        exceptions_enabled: false,
        extended_const_enabled: false,
        gc_enabled: false,
        memory64_enabled: false,
        relaxed_simd_enabled: false,
        tail_call_enabled: false,
        threads_enabled: false,
        ..Default::default()
    };
    let mut module = wasm_smith::Module::new(config, input)?;
    module.ensure_termination(200).map_err(|_| arbitrary::Error::IncorrectFormat)?;
    Ok(module.to_bytes())
}

/// The names of the exports of these kinds.
fn exports<'a>(wasm: &'a [u8], kinds: &[ExternalKind]) -> Vec<&'a str> {
    let sections = Parser::new(0).parse_all(wasm).filter_map(|payload| match payload.unwrap() {
        Payload::ExportSection(exports) => Some(exports),
        _ => None,
    });
    let exports = sections.flatten().map(|export| export.unwrap());
    exports.filter(|export| kinds.contains(&export.kind)).map(|export| export.name).collect()
}

/// Returns how many calls have returned, and not trapped.
fn compare(seed: u64, compiler: &mut Compiler) -> usize {
    let noise = Vec::from_iter((0..20_000).flat_map(|n| hash((seed, n)).to_le_bytes()));
    let Ok(wasm) = generate(&mut Unstructured::new(&noise)) else { return 0 };
    let adapted = adapt(&wasm).unwrap();
    let stock = Compiled::from(Prepared::from(&Module::new(&STOCK, &adapted).unwrap()));
    if Run::start(&stock).1.is_err() {
        return 0;
    }
    let translated = compiler.compile(&adapted).unwrap();
    let start = || {
        [&stock, &translated].map(|module| {
            let (run, ending) = Run::start(module);
            ending.map(|_| run).expect("at the start")
        })
    };

    let functions = exports(&wasm, &[ExternalKind::Func]);
    let memories = exports(&wasm, &[ExternalKind::Memory]);
    let getters = exports(&wasm, &[ExternalKind::Global, ExternalKind::Table]);
    let ([mut theirs, mut ours], mut returned) = (start(), 0);
    for (name, &number) in functions.repeat(3).into_iter().zip(&noise) {
        let expected = theirs.call(name, number).unwrap();
        if expected != Err(Some(Trap::StackOverflow)) {
            assert_eq!(ours.call(name, number).unwrap(), expected, "{name:?}");
            assert_eq!(ours.calls(), theirs.calls(), "in {name:?}");
            for memory in &memories {
                assert!(
                    ours.contents(memory) == theirs.contents(memory),
                    "the memory after {name:?}"
                );
            }
        }
        if expected.is_err() {
            // A trap leaves globals and tables in any state.
            [theirs, ours] = start();
            continue;
        }
        for getter in &getters {
            assert_eq!(ours.call(getter, 0), theirs.call(getter, 0), "{getter:?} after {name:?}");
        }
        returned += 1;
    }
    returned
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_modules_behave_as_on_stock_wasmtime() {
        let mut seeds = 0..;
        for (backend, bounds) in MODES {
            let mut compiler = Compiler::new(backend, bounds).unwrap();
            // Some modules trap at their start, or in nearly every function.
            let mut returned = 0;
            let is_enough = seeds.by_ref().take(20).any(|seed| {
                returned += compare(seed, &mut compiler);
                returned > 150
            });
            assert!(is_enough, "only {returned} calls have returned on {backend}");
        }
    }
}
