//! Layers that are WebAssembly modules.

mod imports;
mod linked;

use std::fmt;
use std::sync::{Arc, OnceLock};

pub use linked::LayeredPre;
use thinwall_memory::Prepared;
use thinwall_rewrite::{layer, reserved};
use wasmtime::{ExternType, ModuleExport, Result, bail, format_err};

type Compile = dyn Fn(&[u8]) -> Result<Prepared> + Send + Sync;

/// A module that implements a guest's imports, in a memory of its own, by making
/// syscalls. Clones are cheap.
///
/// Its export `module#name` answers the guest's import `name` from `module`. It
/// also exports `memory`. A guest can reach nothing else of it, and none of its
/// imports, which are these:
///
/// | Module | Functions |
/// |---|---|
/// | `wali` | The syscalls, with pointers into the layer's memory |
/// | `wali.guest` | The same [on the guest's data](thinwall_abi::GUEST_MODULE) |
/// | `guest` | `size() -> i64`, `load64(at) -> i64`, `store32(at, i32)`, `store64(at, i64)`, `copy_in(to, from, len)` and `copy_out(to, from, len)`, on the guest's export `memory`. They trap outside it. |
/// | `layer` | `settings(buffer, capacity) -> i32` returns the length of the [settings](crate::Kernel::set_layer_settings), and copies them if they fit. `check_stop()` does not return if the guest has been stopped. `out_of_descriptors()` reports that it has hit [that limit](crate::Limit::Descriptors). |
///
/// A layer is as trusted as the embedder: it has the whole kernel interface, less
/// what host [layers](crate::Layer) take away, but for mapping memory and changing
/// its thread. It has no stop checks, so it must not compute for long without
/// calling the host. It must call its imports directly, and not through a table.
#[derive(Clone)]
pub struct WasmLayer(Arc<Inner>);

struct Inner {
    prepared: Prepared,
    memory: ModuleExport,
    table: ModuleExport,
    token: ModuleExport,
    table_size: u64,
    /// For a guest whose memory is plain, and for one whose memory is shared.
    accessors: [OnceLock<Prepared>; 2],
    compile: Box<Compile>,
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
    /// the layer, and later for the small modules that hold the accessors.
    pub fn with_compiler(
        wasm: &[u8],
        compile: impl Fn(&[u8]) -> Result<Prepared> + Send + Sync + 'static,
    ) -> Result<Self> {
        let prepared = compile(&layer::prepare(wasm)?)?;
        let export = |name| {
            let module = prepared.module();
            let found = module.get_export_index(name).zip(module.get_export(name));
            found.ok_or_else(|| format_err!("the layer does not export `{name}`"))
        };
        let token = export(reserved::LAYER_TOKEN)?.0;
        match (export("memory")?, export(reserved::LAYER_TABLE)?) {
            ((memory, ExternType::Memory(ty)), (table, ExternType::Table(slots)))
                if !ty.is_shared() =>
            {
                Ok(Self(Arc::new(Inner {
                    prepared,
                    memory,
                    table,
                    token,
                    table_size: slots.minimum(),
                    accessors: Default::default(),
                    compile: Box::new(compile),
                })))
            }
            _ => bail!("the layer's export `memory` must be a memory that is not shared"),
        }
    }

    fn accessors(&self, guest_is_shared: bool) -> Result<&Prepared> {
        let slot = &self.0.accessors[usize::from(guest_is_shared)];
        if let Some(compiled) = slot.get() {
            return Ok(compiled);
        }
        let compiled = (self.0.compile)(&layer::accessors(self.0.table_size, guest_is_shared))?;
        Ok(slot.get_or_init(|| compiled))
    }
}

impl fmt::Debug for WasmLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WasmLayer").finish_non_exhaustive()
    }
}
