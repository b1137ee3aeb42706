//! The engine, and everything that affects the code that it generates.

pub(crate) mod artifact;
mod compiled;
#[cfg(feature = "compiler")]
pub(crate) mod compiler;
pub(crate) mod cost;
pub(crate) mod source;
mod text;
mod wasi;

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use thinwall_rewrite::Rewriter;
use wasmtime::{Collector, Config, Engine, MemoryType, WasmFeatures};

pub(crate) use self::compiled::Compiled;
#[cfg(feature = "compiler")]
pub use self::compiler::{Backend, Cpu, Target, accesses};
pub(crate) use self::wasi::WasiModule;
use crate::kernel::WasmLayer;
use crate::memory::{Memories, MemoriesBuilder, Prepared};
use crate::runtime::cost::{Budget, DEFAULT_LIMIT};
use crate::runtime::source::ModuleSource;
use crate::{Bounds, Error};

/// Compiles and loads programs. Make one and share it; clones are cheap.
#[derive(Clone)]
pub struct Runtime {
    compiler: Arc<Compiler>,
    /// The WASI modules, each of which is compiled when the first guest that needs it is loaded.
    wasi: Arc<Mutex<HashMap<WasiModule, WasmLayer>>>,
    /// Has a permit for each async run or call that may go on at once.
    #[cfg(feature = "tokio")]
    pub(crate) permits: Arc<tokio::sync::Semaphore>,
}

/// The engine, with all else that turns a module's bytes into a [`Prepared`] module.
#[cfg_attr(not(feature = "compiler"), expect(dead_code, reason = "nothing can be compiled"))]
pub(crate) struct Compiler {
    pub(crate) engine: Engine,
    pub(crate) memories: Memories,
    pub(crate) rewriter: Rewriter,
    pub(crate) options: RuntimeBuilder,
    /// WASI's modules, and the helpers that came with precompiled programs, by their WebAssembly.
    helpers: Mutex<HashMap<Bytes, Arc<Compiled>>>,
}

/// What a module is for, which decides the passes that it gets.
#[derive(Clone, Copy, Hash)]
pub(crate) enum Role {
    Guest,
    Layer,
}

/// A check that sees the module and the name of each import before anything is compiled, and can
/// refuse them. It also gets the section with the WIT types of a component.
pub(crate) type CheckImports<'a> = dyn Fn(&[(&str, &str)], &[u8]) -> Result<(), Error> + 'a;

/// Configures a [`Runtime`].
#[derive(Clone, Debug, Default)]
pub struct RuntimeBuilder {
    pub(crate) bounds: Bounds,
    pub(crate) pool_size: Option<usize>,
    pub(crate) switches: Switches,
    pub(crate) sizes: Sizes,
    pub(crate) cache_dir: Option<PathBuf>,
}

/// A runtime's numeric limits, as the `max_*` methods of [`RuntimeBuilder`] set them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sizes {
    pub(crate) stack: usize,
    pub(crate) module: u64,
    pub(crate) compile_cost: u64,
    #[cfg(feature = "tokio")]
    pub(crate) concurrent: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            // As much as a Linux process gets.
            stack: 8 << 20,
            module: 256 << 20,
            compile_cost: DEFAULT_LIMIT,
            #[cfg(feature = "tokio")]
            concurrent: 1024,
        }
    }
}

/// A runtime's options that are on or off, named as the methods of [`RuntimeBuilder`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Switches {
    spectre_hardening: bool,
    huge_pages: bool,
    interruptible: bool,
    adapt_casts: bool,
}

impl Default for Switches {
    fn default() -> Self {
        Self { spectre_hardening: true, huge_pages: true, interruptible: true, adapt_casts: true }
    }
}

impl RuntimeBuilder {
    /// Chooses how accesses outside a guest's memory are dealt with.
    ///
    /// Under [`Bounds::None`] and [`Bounds::Clamp`] they do not trap, although
    /// the specification says they must.
    pub fn bounds(&mut self, bounds: Bounds) -> &mut Self {
        self.bounds = bounds;
        self
    }

    /// Whether [`Bounds::Trap`] is hardened against Spectre, which is the default; see
    /// [`MemoriesBuilder::spectre_hardening`].
    pub fn spectre_hardening(&mut self, enable: bool) -> &mut Self {
        self.switches.spectre_hardening = enable;
        self
    }

    /// How many memories are kept for reuse; see [`MemoriesBuilder::pool_size`].
    pub fn pool_size(&mut self, memories: usize) -> &mut Self {
        self.pool_size = Some(memories);
        self
    }

    /// Whether large memories get huge pages; see [`MemoriesBuilder::huge_pages`].
    pub fn huge_pages(&mut self, enable: bool) -> &mut Self {
        self.switches.huge_pages = enable;
        self
    }

    /// Whether a guest can be stopped while it computes, which is the default.
    ///
    /// Turning it off saves a nanosecond after each bulk instruction, each call of a host function
    /// and each allocation on the GC heap. A timeout or a kill then takes effect only in a syscall,
    /// so a guest can run for ever.
    pub fn interruptible(&mut self, enable: bool) -> &mut Self {
        self.switches.interruptible = enable;
        self
    }

    /// Whether a Linux program can call a function through a pointer of another
    /// type, which is the default; see [`Rewriter::adapt_casts`].
    pub fn adapt_casts(&mut self, enable: bool) -> &mut Self {
        self.switches.adapt_casts = enable;
        self
    }

    /// The bytes of native stack for the Wasm frames of each of a guest's threads. The default is 8
    /// MiB, whatever the size of the thread that you call it from, and the most is 1 GiB.
    ///
    /// Beyond it the guest traps. The stack that a C or Rust program keeps in its linear
    /// memory is another, and counts as memory.
    pub fn max_stack(&mut self, bytes: usize) -> &mut Self {
        self.sizes.stack = bytes.min(1 << 30);
        self
    }

    /// The most bytes that a module may have, also one that a guest executes. The
    /// default is 256 MiB.
    ///
    /// The [limit on compiling](Self::max_compile_cost) grows with a module's size, so lower
    /// this if strangers give you modules.
    pub fn max_module_size(&mut self, bytes: u64) -> &mut Self {
        self.sizes.module = bytes;
        self
    }

    /// The most that compiling a module or a layer may cost, in percent of the default limit.
    ///
    /// Compiling cannot be interrupted, so its cost is estimated first, and a module beyond the
    /// limit is refused with [`Error::TooCostly`]. The default, 100, allows 10 s of CPU and 1 GB of
    /// memory for a module of up to 1 MB, and 30 s and 1 GB more for each further MB. The estimate
    /// errs on the high side, and is the same on every machine.
    pub fn max_compile_cost(&mut self, percent: u64) -> &mut Self {
        self.sizes.compile_cost = percent;
        self
    }

    /// How many async runs and calls may go on at once, at least one. The default is 1,024.
    ///
    /// Each takes a thread. Further ones wait, which does not count
    /// towards their timeouts.
    #[cfg(feature = "tokio")]
    pub fn max_concurrent(&mut self, guests: usize) -> &mut Self {
        self.sizes.concurrent = guests.clamp(1, tokio::sync::Semaphore::MAX_PERMITS);
        self
    }

    /// Keeps compiled code in this directory, which is created if need be.
    /// By default nothing is cached. Processes can share it. Beyond about 2 GiB, the entries that
    /// were used longest ago are removed.
    ///
    /// The cache holds native code that the host runs unchecked, so never let a
    /// guest write there. A directory that another user owns or can write is not
    /// used. That, like any other trouble with the cache, costs only time.
    pub fn cache_dir(&mut self, directory: impl Into<PathBuf>) -> &mut Self {
        self.cache_dir = Some(directory.into());
        self
    }

    /// Makes the runtime.
    pub fn build(&self) -> Result<Runtime, Error> {
        #[cfg(target_arch = "riscv64")]
        check_vectors()?;
        Ok(Runtime {
            compiler: Arc::new(self.compiler(|_| Ok(()))?),
            wasi: Arc::default(),
            #[cfg(feature = "tokio")]
            permits: Arc::new(tokio::sync::Semaphore::new(self.sizes.concurrent)),
        })
    }

    /// The passes for a guest.
    pub(crate) fn rewriter(&self) -> Rewriter {
        let mut rewriter = Rewriter::new();
        rewriter.interruptible(self.switches.interruptible).adapt_casts(self.switches.adapt_casts);
        rewriter.signals(true).threads(true).functions(true).snapshots(true).lines(true);
        rewriter
    }

    /// Makes the engine and the passes for these options. `adjust` changes Wasmtime's settings
    /// last.
    pub(crate) fn compiler(
        &self,
        adjust: impl FnOnce(&mut Config) -> wasmtime::Result<()>,
    ) -> Result<Compiler, Error> {
        let mut config = Config::new();
        let Switches { spectre_hardening, huge_pages, .. } = self.switches;
        let mut memories = MemoriesBuilder::default();
        memories.bounds(self.bounds).spectre_hardening(spectre_hardening).huge_pages(huge_pages);
        if let Some(size) = self.pool_size {
            memories.pool_size(size);
        }
        let memories = memories.configure(&mut config).map_err(Error::Bounds)?;
        config
            // The defaults of these two follow Wasmtime's Cargo features, which any other crate can
            // turn on. Precompiled code would then suit only hosts with the same dependencies.
            .wasm_features(WasmFeatures::COMPONENT_MODEL, false)
            .concurrency_support(false)
            // Reference counting can take 30 ms for each MiB that it frees, and keeps cycles.
            .collector(Collector::Copying)
            .shared_memory(true)
            // For the flag that a guest with signal handlers polls. Guests are validated without
            // it.
            .wasm_custom_page_sizes(true)
            .max_wasm_stack(self.sizes.stack)
            .async_stack_size(self.sizes.stack)
            // Wasmtime walks its own frames; registering them costs time at each load.
            .native_unwind_info(false);
        let engine = adjust(&mut config).and_then(|()| Engine::new(&config));
        let engine = engine.map_err(Error::engine)?;
        Ok(Compiler {
            engine,
            memories,
            rewriter: self.rewriter(),
            options: self.clone(),
            helpers: Mutex::default(),
        })
    }
}

/// Wasmtime uses vectors also for a module that has none, and does not look for them.
#[cfg(target_arch = "riscv64")]
#[expect(unsafe_code, reason = "rustix would need procfs for this")]
fn check_vectors() -> Result<(), Error> {
    // SAFETY: it takes no pointer.
    match unsafe { libc::getauxval(libc::AT_HWCAP) } & 1 << (b'v' - b'a') {
        0 => Err(Error::engine("riscv64 needs the vector extension 1.0, and Linux 6.5 for it")),
        _ => Ok(()),
    }
}

impl Runtime {
    /// Makes a runtime with the default options.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Starts from the default options.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// Loads a layer from a file, in binary or as text, for
    /// [`Command::layer`](crate::Command::layer).
    pub fn load_layer(&self, path: impl AsRef<Path>) -> Result<WasmLayer, Error> {
        self.load_layer_source(&ModuleSource::read(path.as_ref(), self.max_module_size())?)
    }

    /// Loads a layer from memory, in binary or as text.
    pub fn load_layer_bytes(&self, bytes: impl AsRef<[u8]>) -> Result<WasmLayer, Error> {
        self.load_layer_source(
            &ModuleSource::unnamed(bytes.as_ref()).within(self.max_module_size())?,
        )
    }

    fn load_layer_source(&self, source: &ModuleSource<'_>) -> Result<WasmLayer, Error> {
        source.catching(|| {
            if source::is_component(&source.binary()?) {
                return Err(source.invalid("it is a component, and a layer is a core module"));
            }
            let Sizes { module, compile_cost, .. } = self.compiler.options.sizes;
            let (_, wasm) = Budget::admit(source, module, compile_cost)?;
            let layer = WasmLayer::with_compiler(&wasm, self.layer_compiler());
            layer.and_then(|layer| layer.check().map(|()| layer)).map_err(|error| {
                match error.downcast_ref() {
                    Some(&Error::TooCostly { cost, limit, .. }) => {
                        Error::TooCostly { program: source.program(), cost, limit }
                    }
                    _ => source.invalid(error),
                }
            })
        })
    }

    /// The function with which a [`WasmLayer`] compiles itself and its helper modules.
    pub(crate) fn layer_compiler(&self) -> impl Fn(&[u8]) -> wasmtime::Result<Prepared> + use<> {
        let compiler = Arc::clone(&self.compiler);
        move |wasm| Ok(compiler.helper(wasm)?)
    }

    pub(crate) fn max_module_size(&self) -> u64 {
        self.compiler.options.sizes.module
    }

    pub(crate) fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    /// A module that only defines a shared memory of this type.
    pub(crate) fn shared_memory(&self, ty: &MemoryType) -> Result<Prepared, Error> {
        let wasm = thinwall_rewrite::internal::shared_memory_module(
            ty.minimum(),
            ty.maximum().unwrap_or(1 << 16),
        );
        self.compiler.helper(&wasm)
    }

    /// Returns a WASI module, which the first call compiles.
    pub(crate) fn wasi(&self, module: WasiModule) -> Result<WasmLayer, Error> {
        let mut wasi = thinwall_os::lock(&self.wasi);
        if let Some(layer) = wasi.get(&module) {
            return Ok(layer.clone());
        }
        let compiler = Arc::clone(&self.compiler);
        // Its modules are kept, so that a subprocess need not compile them again.
        let compile = move |wasm: &[u8]| {
            Ok(compiler.helper(wasm).inspect(|it| compiler.keep_helper(wasm, it.clone().into()))?)
        };
        let layer = WasmLayer::with_compiler(module.bytes(), compile).map_err(Error::engine)?;
        Ok(wasi.entry(module).or_insert(layer).clone())
    }
}

#[cfg(not(feature = "compiler"))]
impl Compiler {
    pub(crate) fn compile(
        &self,
        source: &ModuleSource<'_>,
        _: Role,
        _: &CheckImports<'_>,
    ) -> Result<Prepared, Error> {
        source.binary().and(Err(Error::NoCompiler))
    }

    pub(crate) fn serialize(&self, _: &Prepared) -> Result<Vec<u8>, Error> {
        Err(Error::NoCompiler)
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("options", &self.compiler.options).finish_non_exhaustive()
    }
}
