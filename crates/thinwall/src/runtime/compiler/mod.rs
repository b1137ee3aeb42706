//! From a module's bytes to native code.

mod aot;
mod rustc;
mod target;

pub use rustc::accesses;
pub use target::{Backend, Cpu, Target};
use thinwall_os::cache::Entry;
use wasmtime::Engine;

use crate::memory::{Prepared, Rewritten};
use crate::runtime::cost::{Budget, DEFAULT_LIMIT};
use crate::runtime::source::ModuleSource;
use crate::runtime::{CheckImports, Compiler, Role};
use crate::{Error, rewrite};

impl Compiler {
    pub(crate) fn serialize(&self, prepared: &Prepared) -> Result<Vec<u8>, Error> {
        prepared.serialize().map_err(Error::engine)
    }

    /// Takes a module from the cache, or else compiles and stores it. `check` is called only if the
    /// module is not in the cache.
    #[expect(unsafe_code, reason = "loads native code")]
    pub(crate) fn compile(
        &self,
        source: &ModuleSource<'_>,
        role: Role,
        check: &CheckImports<'_>,
    ) -> Result<Prepared, Error> {
        let Self { engine, memories, rewriter, options, .. } = self;
        // Wasmtime's hash covers its version, its settings and the processor's features.
        let settings = (engine.precompile_compatibility_hash(), memories.bounds(), rewriter);
        let settings = (settings, thinwall_component::FINGERPRINT);
        // With the limits in the key, what is refused does not depend on what has been cached.
        let limits =
            (self.max_cost(role), matches!(role, Role::Guest).then_some(options.sizes.module));
        let key = (settings, role, limits, thinwall_abi::skip_shebang(&source.bytes));
        let entry = options.cache_dir.as_ref().and_then(|it| Entry::open(it, key).ok());
        if let Some(code) = entry.as_ref().and_then(Entry::read)
            // SAFETY: an entry is what was stored below, for the same key.
            && let Ok(module) = unsafe { memories.deserialize(engine, &code) }
        {
            return Ok(module);
        }

        let module = self.generate(source, role, check, |module, engine| module.compile(engine))?;
        if let Some(entry) = entry {
            // A cache that cannot be written costs only time.
            let _ = module.serialize().map(|code| entry.store(&code));
        }
        Ok(module)
    }

    /// Applies the passes, and has `cranelift` make code of the result, within the budget.
    fn generate<R: Send>(
        &self,
        source: &ModuleSource<'_>,
        role: Role,
        check: &CheckImports<'_>,
        cranelift: impl FnOnce(Rewritten<'_>, &Engine) -> wasmtime::Result<R> + Send,
    ) -> Result<R, Error> {
        let (budget, wasm) = Budget::admit(source, self.options.sizes.module, self.max_cost(role))?;
        let rewriter = matches!(role, Role::Guest).then_some(&self.rewriter);
        let module = self.memories.rewrite(&wasm, rewriter).map_err(|it| source.invalid(it))?;
        let imports = rewrite::internal::imports(module.wasm()).map_err(|it| source.invalid(it))?;
        let world = rewrite::internal::custom_section(&wasm, rewrite::reserved::WORLD_SECTION);
        check(&imports, world.unwrap_or_default())?;
        let threads = budget.threads_for(module.wasm())?;
        in_pool(threads, || cranelift(module, &self.engine))?.map_err(|error| source.invalid(error))
    }

    /// The limit on the cost of compiling a module in this role.
    fn max_cost(&self, role: Role) -> u64 {
        let limit = self.options.sizes.compile_cost;
        match role {
            Role::Guest => limit,
            // A low limit must not refuse Thinwall's own modules. A user's layer has met it
            // already.
            Role::Layer => limit.max(DEFAULT_LIMIT),
        }
    }
}

/// Runs `compile` on a pool of its own. The threads of rayon's global pool would outlive the
/// compilation, take the host's signals, and be missing in a forked child.
pub(crate) fn in_pool<R: Send>(
    threads: usize,
    compile: impl FnOnce() -> R + Send,
) -> Result<R, Error> {
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build_scoped(rayon::ThreadBuilder::run, |pool| pool.install(compile))
        .map_err(Error::engine)
}
