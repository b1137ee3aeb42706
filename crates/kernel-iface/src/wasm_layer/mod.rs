//! Layers that are WebAssembly modules.

mod accessors;
mod hosted;
mod imports;
mod linked;
mod memories;
pub(crate) mod snapshot;
mod threaded;
mod watcher;

use std::fmt;
use std::sync::{Arc, OnceLock};

pub use linked::LayeredPre;
use thinwall_memory::Prepared;
use thinwall_rewrite::{layer, reserved};
use wasmtime::{ExternType, FuncType, MemoryType, ModuleExport, Result, bail, format_err};

/// Compiles a binary module: the layer itself, or one of its helpers.
type Compile = dyn Fn(&[u8]) -> Result<Prepared> + Send + Sync;

/// A layer that is a WebAssembly module, with a memory of its own. Clones are cheap.
///
/// Its export `wali#SYS_name` gets the calls of that syscall, as any [`Layer`](crate::Layer)
/// would. Any other export `module#name` answers the guest's import `name` from `module`. It
/// also exports `memory`. A guest can reach nothing else of it, and none of its
/// imports, which are these:
///
/// | Module | Functions |
/// |---|---|
/// | `wali` | The syscalls, with pointers into the layer's memory |
/// | `wali.guest` | The syscalls [on the guest's data](thinwall_abi::GUEST_MODULE) |
/// | `guest` | The *accessors* of the guest's export `memory`, which trap outside it |
/// | `layer` | `settings`, `check_stop` and `out_of_descriptors` |
///
/// The accessors are `size() -> i64`, `load64(at) -> i64`, `store32(at, i32)`, `store64(at, i64)`,
/// `copy_in(to, from, len)` and `copy_out(to, from, len)`.
///
/// `settings(buffer, capacity) -> i32` returns the length of the
/// [settings](crate::Kernel::set_layer_settings), and copies them if they fit. `check_stop()` does
/// not return if the guest has been stopped. `out_of_descriptors()` reports that the guest has hit
/// [that limit](crate::Limit::Descriptors).
///
/// A layer is as trusted as the embedder: it can make any syscall, less what later layers take
/// away. It is stopped with its guest. It must call its imports directly, and not through a table.
///
/// # As a `Layer`
///
/// A syscall's export gets its arguments as `wali.guest` takes them, so calling that
/// import with them passes the call on, as confined as it came. The copies of paths and
/// structs lie in pages that the host adds to the layer's memory. Each of the guest's
/// threads has an instance of its own, whose `_initialize` runs first. There are no settings.
///
/// # Linked
///
/// [`link`](Self::link) makes the guest's calls into the layer direct, as WASI's are. That
/// suits one layer that is a guest's whole interface, on one thread. Its calls pass all
/// other layers, and cannot map memory or change the thread. It can export a function at
/// several types, as `module#name#1` and so on, and a guest gets the one that it declares.
///
/// A linked layer has three more imports, which serve components:
///
/// | Import | Does |
/// |---|---|
/// | `guest.alloc(align, size) -> i32` | Calls the guest's export `cabi_alloc`, and checks nothing |
/// | `layer.select_memory(n)` | Makes the export `memory#n` the guest's memory, or `memory` for 0 |
/// | `layer.fail(message, len)` | Traps with this message, of up to 1 KiB |
#[derive(Clone)]
pub struct WasmLayer(Arc<Inner>);

struct Inner {
    prepared: Prepared,
    memory: ModuleExport,
    /// The table through which the layer calls its accessors.
    table: ModuleExport,
    /// The global that holds the token which the layer passes with each call.
    token: ModuleExport,
    /// Its start function, which is deferred.
    start: Option<ModuleExport>,
    table_size: u64,
    /// The type of the memory that it imports, if it is for a guest with [threads](threaded).
    shared_memory: Option<MemoryType>,
    /// The module that implements the accessors for a memory that is not shared.
    accessors: OnceLock<Prepared>,
    compile: Box<Compile>,
    exports: Vec<Export>,
    /// The layer as a hosted one. Made when it is first used as a `Layer`.
    plan: OnceLock<hosted::Plan>,
    /// The module that times the guest's calls. Made when the layer is first linked in a timed run.
    watcher: OnceLock<Prepared>,
}

/// A function that a layer exports for its guest.
struct Export {
    module: Box<str>,
    name: Box<str>,
    ty: FuncType,
    index: ModuleExport,
}

impl Export {
    /// Lists the functions that `layer` exports as `module#name`. Fails if one passes a reference.
    fn all(layer: &wasmtime::Module) -> Result<Vec<Self>> {
        let exports = layer.exports().filter_map(|export| {
            let (module, name) = export.name().split_once('#')?;
            let name = name.split_once('#').map_or(name, |(name, _version)| name);
            let (ty, index) = (export.ty().func()?.clone(), layer.get_export_index(export.name())?);
            Some(match hosted::is_numeric(&ty) {
                true => Ok(Self { module: module.into(), name: name.into(), ty, index }),
                false => {
                    Err(format_err!("the layer's export `{module}#{name}` passes a reference"))
                }
            })
        });
        exports.collect()
    }
}

impl WasmLayer {
    /// Compiles a layer from a binary module, for an engine with Wasmtime's own memories.
    #[cfg(feature = "compiler")]
    pub fn new(engine: &wasmtime::Engine, wasm: &[u8]) -> Result<Self> {
        let engine = engine.clone();
        Self::with_compiler(wasm, move |wasm| {
            Ok(Prepared::from(&wasmtime::Module::from_binary(&engine, wasm)?))
        })
    }

    /// As [`new`](Self::new), with a compiler of your choice, such as one with a
    /// cache or [`Memories::compile`](thinwall_memory::Memories). It is called for
    /// the layer, and later for the small modules that hold the accessors or time its calls.
    pub fn with_compiler(
        wasm: &[u8],
        compile: impl Fn(&[u8]) -> Result<Prepared> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::from_prepared(compile(&layer::prepare(wasm)?)?, compile)
    }

    /// Whether it answers a guest's import with this module and name.
    pub fn provides(&self, module: &str, name: &str) -> bool {
        self.0.exports.iter().any(|export| (&*export.module, &*export.name) == (module, name))
            || self.0.shared_memory.is_some() && (module, name) == reserved::WASI_THREAD_SPAWN
    }

    /// The type of the memory that [`link_threaded`](Self::link_threaded) needs, if this layer is
    /// for a guest with threads.
    #[doc(hidden)]
    pub fn shared_memory(&self) -> Option<&MemoryType> {
        self.0.shared_memory.as_ref()
    }

    /// Its compiled module, for [`from_prepared`](Self::from_prepared).
    pub fn prepared(&self) -> &Prepared {
        &self.0.prepared
    }

    /// As [`with_compiler`](Self::with_compiler), from what [`prepared`](Self::prepared) has
    /// returned, such as after it was serialised.
    pub fn from_prepared(
        prepared: Prepared,
        compile: impl Fn(&[u8]) -> Result<Prepared> + Send + Sync + 'static,
    ) -> Result<Self> {
        let export = |name| {
            let module = prepared.module();
            let found = module.get_export_index(name).zip(module.get_export(name));
            found.ok_or_else(|| format_err!("the layer does not export `{name}`"))
        };
        let token = export(reserved::LAYER_TOKEN)?.0;
        let shared_memory = prepared.module().imports().find_map(|it| it.ty().memory().cloned());
        match (export("memory")?, export(reserved::LAYER_TABLE)?) {
            ((memory, ExternType::Memory(ty)), (table, ExternType::Table(slots)))
                if ty.is_shared() == shared_memory.is_some() =>
            {
                Ok(Self(Arc::new(Inner {
                    exports: Export::all(prepared.module())?,
                    start: prepared.module().get_export_index(reserved::START),
                    plan: OnceLock::new(),
                    watcher: OnceLock::new(),
                    prepared,
                    memory,
                    table,
                    token,
                    table_size: slots.minimum(),
                    shared_memory,
                    accessors: Default::default(),
                    compile: Box::new(compile),
                })))
            }
            _ => bail!("the layer's export `memory` must be a memory that is not shared"),
        }
    }

    /// Compiles now the small modules that the layer could need when it is linked.
    pub fn compile_helpers(&self) -> Result<()> {
        if self.0.shared_memory.is_none() {
            self.accessors()?;
        }
        self.watcher().map(drop)
    }

    fn accessors(&self) -> Result<&Prepared> {
        self.helper(&self.0.accessors, || layer::accessors(self.0.table_size))
    }

    /// Returns the helper module in `slot`, which is compiled from `wasm` when it is first needed.
    fn helper<'a>(
        &self,
        slot: &'a OnceLock<Prepared>,
        wasm: impl FnOnce() -> Vec<u8>,
    ) -> Result<&'a Prepared> {
        match slot.get() {
            Some(compiled) => Ok(compiled),
            None => (self.0.compile)(&wasm()).map(|compiled| slot.get_or_init(|| compiled)),
        }
    }
}

impl fmt::Debug for WasmLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WasmLayer").finish_non_exhaustive()
    }
}
