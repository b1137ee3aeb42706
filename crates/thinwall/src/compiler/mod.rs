//! From a module's bytes to native code.

mod ahead;
mod cache;

pub use ahead::{Cpu, Target};
use cache::Entry;

use crate::Error;
use crate::memory::Prepared;
use crate::runtime::{Compiler, Role, RuntimeBuilder};
use crate::source::Source;

/// The threads of rayon's global pool would outlive the compilation, take the
/// host's signals, and be missing in a forked child.
fn in_parallel<R: Send>(compile: impl FnOnce() -> R + Send) -> Result<R, Error> {
    rayon::ThreadPoolBuilder::new()
        .build_scoped(rayon::ThreadBuilder::run, |pool| pool.install(compile))
        .map_err(Error::engine)
}

impl Compiler {
    pub(crate) fn serialize(&self, prepared: &Prepared) -> Result<Vec<u8>, Error> {
        prepared.serialize().map_err(Error::engine)
    }

    pub(crate) fn compile(&self, source: &Source<'_>, role: Role) -> Result<Prepared, Error> {
        let Self { engine, memories, rewriter, options: RuntimeBuilder { cache_dir, .. }, .. } =
            self;
        // Wasmtime's hash covers its version, its settings and the processor's features.
        let settings = (engine.precompile_compatibility_hash(), memories.bounds(), rewriter);
        let key = (settings, role, &source.bytes);
        let entry = cache_dir.as_ref().and_then(|directory| Entry::open(directory, key));
        if let Some(module) = entry.as_ref().and_then(|entry| entry.load(engine, memories)) {
            return Ok(module);
        }

        let wasm = source.binary()?;
        let compile = || match role {
            Role::Guest => memories.compile_guest(engine, &wasm, rewriter),
            Role::Layer => memories.compile(engine, &wasm),
        };
        let module = in_parallel(compile)?.map_err(|error| source.invalid(error))?;
        if let Some(entry) = entry {
            // A cache that cannot be written costs only time.
            let _ = entry.store(&module);
        }
        Ok(module)
    }
}
