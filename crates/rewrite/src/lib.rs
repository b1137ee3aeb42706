//! The passes that Thinwall applies to a module before it is compiled.
//!
//! A [`Rewriter`] validates a module and then, in this order:
//!
//! 1. repairs it, if it imports `wali`: returning from `main` flushes stdio,
//!    the host can give it a larger stack, and `longjmp`, signal handlers, calls through
//!    a function pointer that was cast to another type, and [threads](Rewriter::threads) work;
//! 2. turns `memory.atomic.wait` and `notify` into host calls, and its start
//!    function into an export, so that the host can interrupt them;
//! 3. splits large bulk instructions, and inserts checks where control comes back from
//!    the engine or an import, so that the host can stop it while it computes.
//!
//! `thinwall-memory` adds two passes before the last: one takes large data
//! segments out, and one clamps addresses.
//!
//! The result is meant for `thinwall-kernel-iface`, which provides the added
//! imports and uses the added exports. Functions keep their names; other
//! custom sections are dropped, because their code offsets no longer hold.
//!
//! ```
//! # let wasm = wat::parse_str(r#"(module (func (export "_start") (loop br 0)))"#)?;
//! let stoppable = thinwall_rewrite::Rewriter::new().rewrite(&wasm)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod constants;
mod cost;
mod error;
#[doc(hidden)]
pub mod layer;
mod module;
mod passes;
#[doc(hidden)]
pub mod reserved;
mod validate;

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

#[doc(hidden)]
pub use cost::Estimate;
pub use error::Error;
use module::Module;
#[doc(hidden)]
pub use passes::{Image, shared_memory_module, shared_memory_module_for};
#[doc(hidden)]
pub use validate::{function_imports, imports};

/// The export that a module's start function becomes. Call it before any other,
/// unless you start the guest with `spawn`, which does.
pub const START_EXPORT: &str = reserved::START;

/// A choice of passes.
///
/// Its [`Hash`] covers the options and the code of the passes themselves, so it
/// can be part of a cache key.
#[derive(Clone, Debug)]
pub struct Rewriter {
    interruptible: bool,
    adapt_casts: bool,
    /// By default, if it is interruptible.
    signals: Option<bool>,
    threads: bool,
    functions: bool,
}

impl Rewriter {
    /// Starts from the default options.
    pub fn new() -> Self {
        Self {
            interruptible: true,
            adapt_casts: true,
            signals: None,
            threads: false,
            functions: false,
        }
    }

    /// Whether the guest can be stopped while it computes, which is the default. If not,
    /// it can be stopped only when it calls the host.
    pub fn interruptible(&mut self, enable: bool) -> &mut Self {
        self.interruptible = enable;
        self
    }

    /// Whether a Linux program can call a function through a pointer of another
    /// type, as native code can. That is the default, and bash depends on it.
    ///
    /// Surplus arguments are dropped, and missing arguments and results are zero.
    /// Turn it off to have such a call trap, as the specification says, which
    /// leaves a corrupted pointer fewer functions to reach. With it on, the engine
    /// needs [`wasm_gc`], as it has by default, but nothing is allocated.
    ///
    /// [`wasm_gc`]: https://docs.rs/wasmtime/48/wasmtime/struct.Config.html#method.wasm_gc
    pub fn adapt_casts(&mut self, enable: bool) -> &mut Self {
        self.adapt_casts = enable;
        self
    }

    /// Whether a Linux program that imports `rt_sigaction` can run signal handlers. By
    /// default it can if it is [interruptible](Self::interruptible).
    ///
    /// For such a program the engine needs [`wasm_custom_page_sizes`].
    ///
    /// [`wasm_custom_page_sizes`]: https://docs.rs/wasmtime/48/wasmtime/struct.Config.html#method.wasm_custom_page_sizes
    pub fn signals(&mut self, enable: bool) -> &mut Self {
        self.signals = Some(enable);
        self
    }

    /// Whether a Linux program can start threads. By default `pthread_create` fails.
    ///
    /// A thread is another instance, so the program then imports its memory. Instantiate it with
    /// `instantiate_with_threads` of `thinwall-kernel-iface`, which provides that.
    pub fn threads(&mut self, enable: bool) -> &mut Self {
        self.threads = enable;
        self
    }

    /// Whether a pure function defines the memory that it would import.
    #[doc(hidden)]
    pub fn functions(&mut self, enable: bool) -> &mut Self {
        self.functions = enable;
        self
    }

    /// Validates a binary module and applies the passes.
    pub fn rewrite(&self, wasm: &[u8]) -> Result<Vec<u8>, Error> {
        let plan = Plan { guest: Some(self), clamp: false, image: false };
        Ok(plan.apply(wasm)?.0.into_owned())
    }
}

/// Every pass, for `thinwall-memory`, which alone can run what its own produce.
#[doc(hidden)]
pub struct Plan<'a> {
    pub guest: Option<&'a Rewriter>,
    pub clamp: bool,
    pub image: bool,
}

impl Plan<'_> {
    /// A module that no pass has to change is returned as it is.
    pub fn apply<'w>(&self, wasm: &'w [u8]) -> Result<(Cow<'w, [u8]>, Option<Image>), Error> {
        validate::validate(wasm)?;
        let mut module = Module::parse(wasm)?;
        if let Some(guest) = self.guest {
            validate::check_exports(wasm)?;
            if module.imports_from(thinwall_abi::MODULE) {
                passes::flush(&mut module)?;
                passes::stack(&mut module);
                // Each of these treats the calls that the earlier ones add as the guest's.
                passes::longjmp(&mut module)?;
                if guest.signals.unwrap_or(guest.interruptible) {
                    passes::signals(&mut module)?;
                }
                if guest.threads {
                    passes::threads(&mut module)?;
                }
                if guest.adapt_casts {
                    passes::casts(&mut module)?;
                }
            }
            if guest.functions {
                passes::function(&mut module);
            }
            passes::waits(&mut module)?;
            passes::start(&mut module);
            if guest.interruptible {
                passes::bulk(&mut module)?;
            }
        }
        let image = if self.image { passes::image(&mut module)? } else { None };
        if self.clamp {
            passes::clamp(&mut module)?;
        }
        if let Some(deliver) = module.deliver {
            passes::polls(&mut module, deliver)?;
        }
        if self.guest.is_some_and(|guest| guest.interruptible) {
            // The kernel's own imports do not return to a guest that has been stopped.
            let is_kernels = |from: &str| matches!(from, thinwall_abi::MODULE | reserved::MODULE);
            passes::checks(&mut module, |from| !is_kernels(from))?;
        }
        let is_changed = self.guest.is_some() || self.clamp || image.is_some();
        Ok((if is_changed { module.encode().into() } else { wasm.into() }, image))
    }
}

impl Default for Rewriter {
    fn default() -> Self {
        Self::new()
    }
}

impl Hash for Rewriter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { interruptible, adapt_casts, signals, threads, functions } = self;
        (env!("THINWALL_REWRITE_SOURCE"), interruptible, adapt_casts, signals, threads, functions)
            .hash(state);
    }
}
