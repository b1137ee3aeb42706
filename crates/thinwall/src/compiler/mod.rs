//! From a module's bytes to native code.

mod cache;

use std::path::Path;

use cache::Entry;
use thinwall_rewrite::Rewriter;
use wasmtime::Engine;

use crate::Error;
use crate::error::describe;
use crate::memory::{Memories, Prepared};
use crate::source::Source;

pub(crate) fn compile(
    engine: &Engine,
    memories: &Memories,
    rewriter: &Rewriter,
    cache_dir: Option<&Path>,
    source: &Source<'_>,
) -> Result<Prepared, Error> {
    // Wasmtime's hash covers its version, its settings and the processor's features.
    let key = (engine.precompile_compatibility_hash(), memories.bounds(), rewriter, &source.bytes);
    let entry = cache_dir.and_then(|directory| Entry::open(directory, key));
    if let Some(module) = entry.as_ref().and_then(|entry| entry.load(engine, memories)) {
        return Ok(module);
    }

    let wasm = source.binary()?;
    // The threads of rayon's global pool would outlive the compilation, take the
    // host's signals, and be missing in a forked child.
    let module = rayon::ThreadPoolBuilder::new()
        .build_scoped(rayon::ThreadBuilder::run, |pool| {
            pool.install(|| memories.compile_guest(engine, &wasm, rewriter))
        })
        .map_err(|error| Error::Engine(describe(error)))?
        .map_err(|error| source.invalid(error))?;
    if let Some(entry) = entry {
        // A cache that cannot be written costs only time.
        let _ = entry.store(&module);
    }
    Ok(module)
}
