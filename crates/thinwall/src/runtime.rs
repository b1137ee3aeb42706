//! The engine, and everything that affects the code that it generates.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use thinwall_rewrite::Rewriter;
use wasmtime::{Config, Engine, MemoryType};

use crate::error::describe;
use crate::kernel::WasmLayer;
use crate::memory::{Memories, MemoriesBuilder, Prepared};
use crate::source::Source;
use crate::{Bounds, Error, Program};

/// The native stack for a guest's frames: as much as a Linux process gets.
const WASM_STACK: usize = 8 << 20;

/// Compiles and loads programs. Make one and share it; clones are cheap.
#[derive(Clone)]
pub struct Runtime {
    compiler: Arc<Compiler>,
    /// Compiled when the first WASI guest is loaded.
    wasi: Arc<Mutex<Option<WasmLayer>>>,
}

#[cfg_attr(not(feature = "compiler"), expect(dead_code, reason = "nothing can be compiled"))]
pub(crate) struct Compiler {
    pub(crate) engine: Engine,
    pub(crate) memories: Memories,
    pub(crate) rewriter: Rewriter,
    pub(crate) options: RuntimeBuilder,
}

/// What a module is for, which decides the passes that it gets.
#[derive(Clone, Copy, Hash)]
pub(crate) enum Role {
    Guest,
    Layer,
}

/// Configures a [`Runtime`].
#[derive(Clone, Debug, Default)]
pub struct RuntimeBuilder {
    pub(crate) bounds: Bounds,
    pub(crate) pool_size: Option<usize>,
    pub(crate) switches: Switches,
    pub(crate) cache_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Switches {
    spectre_hardening: bool,
    huge_pages: bool,
    interruptible: bool,
    adapt_casts: bool,
}

impl Default for Switches {
    fn default() -> Self {
        Self { spectre_hardening: false, huge_pages: true, interruptible: true, adapt_casts: true }
    }
}

impl Switches {
    pub(crate) fn to_array(self) -> [bool; 4] {
        let Self { spectre_hardening, huge_pages, interruptible, adapt_casts } = self;
        [spectre_hardening, huge_pages, interruptible, adapt_casts]
    }
}

impl From<[bool; 4]> for Switches {
    fn from([spectre_hardening, huge_pages, interruptible, adapt_casts]: [bool; 4]) -> Self {
        Self { spectre_hardening, huge_pages, interruptible, adapt_casts }
    }
}

impl RuntimeBuilder {
    /// Chooses how accesses outside a guest's memory are dealt with.
    ///
    /// Under [`Bounds::None`] and [`Bounds::Clamp`] they do not trap, although
    /// the specification says they must. [`Bounds::Trap`] gives up hardening against
    /// Spectre unless you [ask for it](Self::spectre_hardening).
    pub fn bounds(&mut self, bounds: Bounds) -> &mut Self {
        self.bounds = bounds;
        self
    }

    /// See [`MemoriesBuilder::spectre_hardening`].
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
    /// Turning it off saves a check in each loop and function. A timeout or a
    /// kill then takes effect only in a syscall, so a guest can run for ever.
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

    /// Keeps compiled code in this directory, which is created if need be.
    /// By default nothing is cached.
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
        let mut config = Config::new();
        let Switches { spectre_hardening, huge_pages, interruptible, adapt_casts } = self.switches;
        let (mut memories, mut rewriter) = (MemoriesBuilder::default(), Rewriter::new());
        memories.bounds(self.bounds).spectre_hardening(spectre_hardening).huge_pages(huge_pages);
        if let Some(size) = self.pool_size {
            memories.pool_size(size);
        }
        rewriter.interruptible(interruptible).adapt_casts(adapt_casts).signals(true).threads(true);
        let memories = memories.configure(&mut config).map_err(Error::Bounds)?;
        config
            .shared_memory(true)
            // For the stop flag. Guests are validated without it.
            .wasm_custom_page_sizes(true)
            .max_wasm_stack(WASM_STACK)
            .async_stack_size(WASM_STACK)
            // Offsets in a rewritten module would only mislead.
            .generate_address_map(false)
            // Wasmtime walks its own frames; registering them costs time at each load.
            .native_unwind_info(false);
        let engine = Engine::new(&config).map_err(|error| Error::Engine(describe(error)))?;
        let compiler = Arc::new(Compiler { engine, memories, rewriter, options: self.clone() });
        Ok(Runtime { compiler, wasi: Arc::default() })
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

    /// Loads a module from a file, in binary or as text. The path becomes the
    /// program's first argument.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Program, Error> {
        self.load_source(&Source::read(path.as_ref())?)
    }

    /// Loads a module from memory, in binary or as text.
    pub fn load_bytes(&self, bytes: impl AsRef<[u8]>) -> Result<Program, Error> {
        self.load_source(&Source::unnamed(bytes.as_ref()))
    }

    pub(crate) fn load_source(&self, source: &Source<'_>) -> Result<Program, Error> {
        Program::new(self, source.name, self.compiler.compile(source, Role::Guest)?)
    }

    pub(crate) fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    /// A module that only defines a shared memory of this type.
    pub(crate) fn shared_memory(&self, ty: &MemoryType) -> Result<Prepared, Error> {
        let wasm =
            thinwall_rewrite::shared_memory_module(ty.minimum(), ty.maximum().unwrap_or(1 << 16));
        self.compiler.compile(&Source::unnamed(&wasm), Role::Layer)
    }

    pub(crate) fn wasi(&self) -> Result<WasmLayer, Error> {
        let mut wasi = self.wasi.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(layer) = &*wasi {
            return Ok(layer.clone());
        }
        let compiler = Arc::clone(&self.compiler);
        let compile = move |wasm: &[u8]| Ok(compiler.compile(&Source::unnamed(wasm), Role::Layer)?);
        let layer = WasmLayer::with_compiler(crate::wasi::MODULE_BYTES, compile)
            .map_err(|error| Error::Engine(describe(error)))?;
        Ok(wasi.insert(layer).clone())
    }
}

#[cfg(not(feature = "compiler"))]
impl Compiler {
    fn compile(&self, _: &Source<'_>, _: Role) -> Result<Prepared, Error> {
        Err(Error::NoCompiler)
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
