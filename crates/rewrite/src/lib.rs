//! The passes that Thinwall applies to a module before it is compiled.
//!
//! A [`Rewriter`] validates a module and then, in this order:
//!
//! 1. translates the legacy exception instructions, such as `try`, to the standard ones;
//! 2. repairs it, if it imports `wali`: returning from `main` flushes stdio,
//!    the host can give it a larger stack, and `longjmp`, signal handlers, calls through
//!    a function pointer that was cast to another type, and [threads](Rewriter::threads) work;
//! 3. turns `memory.atomic.wait` and `notify` into host calls, and its start
//!    function into an export, so that the host can interrupt them;
//! 4. splits large bulk instructions, and inserts checks where control comes back from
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
#[doc(hidden)]
pub mod lines;
mod module;
mod passes;
mod plan;
#[doc(hidden)]
pub mod reserved;
#[doc(hidden)]
pub mod snapshot;
mod validate;

use std::hash::{Hash, Hasher};

pub use error::Error;
use plan::Plan;

/// What Thinwall's other crates use besides the hidden modules. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::cost::Estimate;
    pub use crate::passes::{Image, shared_memory_module, shared_memory_module_for};
    pub use crate::plan::Plan;
    pub use crate::validate::{custom_section, function_imports, imports, own_sections};
}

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
    snapshots: bool,
    lines: bool,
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
            snapshots: false,
            lines: false,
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
    ///
    /// This also prepares a module for wasi-threads, which only Thinwall's `Runtime` can run.
    pub fn threads(&mut self, enable: bool) -> &mut Self {
        self.threads = enable;
        self
    }

    /// Whether a pure function defines the memory that it would import.
    pub fn functions(&mut self, enable: bool) -> &mut Self {
        self.functions = enable;
        self
    }

    /// Whether the host can [capture](snapshot) the state of any but a Linux program.
    #[doc(hidden)]
    pub fn snapshots(&mut self, enable: bool) -> &mut Self {
        self.snapshots = enable;
        self
    }

    /// Whether a module with DWARF gets a table of its [`lines`].
    #[doc(hidden)]
    pub fn lines(&mut self, enable: bool) -> &mut Self {
        self.lines = enable;
        self
    }

    /// Validates a binary module and applies the passes.
    pub fn rewrite(&self, wasm: &[u8]) -> Result<Vec<u8>, Error> {
        let plan = Plan { guest: Some(self), clamp: false, image: false };
        Ok(plan.apply(wasm)?.0.into_owned())
    }
}

impl Hash for Rewriter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { interruptible, adapt_casts, signals, threads, functions, snapshots, lines } =
            self;
        let switches = [interruptible, adapt_casts, threads, functions, snapshots, lines];
        (env!("THINWALL_REWRITE_SOURCE"), signals, switches).hash(state);
    }
}
