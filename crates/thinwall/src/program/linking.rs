//! Resolves a program's imports.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use thinwall_component::TRAP;
use thinwall_rewrite::reserved;
use wasmtime::{ExternType, ImportType, Linker};

use super::{Interface, Program, imports, stubs};
use crate::component;
use crate::error::Error;
use crate::host::{AllocatorNames, HostImport, StoreData};
use crate::kernel::{self, LayeredPre, WasmLayer};
use crate::memory::Linked;

/// The host functions and Wasm layers that a program can import from. Its imports are resolved when
/// it first runs.
#[derive(Clone, Default)]
pub(crate) struct Linking {
    imports: Vec<HostImport>,
    /// The command's Wasm layers, which may export functions for the guest to import.
    layers: Vec<WasmLayer>,
    /// Whether a function that nothing provides links, and traps when it is called.
    stubs_unknown: bool,
    /// The exports through which host functions and the embedder allocate, if they were named.
    pub(crate) allocator: Option<Arc<AllocatorNames>>,
    resolved: Arc<OnceLock<Resolved>>,
}

/// A program with its imports resolved, ready to be instantiated.
pub(crate) enum Resolved {
    /// All imports come from the linker.
    Direct(Linked<StoreData>),
    /// A WASI guest, with the WASI module as its linked layer.
    Layered(LayeredPre<StoreData>),
    /// A program with threads. `linker` has all its imports but the shared memory and WASI, so each
    /// run links it anew.
    Threaded { linker: Linker<StoreData>, memories: Box<SharedMemories> },
}

/// The modules whose instances give each run its shared memories. Only a memory that a module
/// defines comes from the strategy's creator.
pub(crate) struct SharedMemories {
    pub(super) guest: Linked<()>,
    /// That of the WASI module.
    pub(super) layer: Option<Linked<()>>,
}

impl Linking {
    /// Adds a host function, in place of any with the same name.
    pub(crate) fn add(&mut self, import: HostImport) {
        self.imports.retain(|other| !other.has_names_of(&import));
        self.imports.push(import);
        self.resolved = Arc::default();
    }

    pub(crate) fn add_layer(&mut self, layer: WasmLayer) {
        self.layers.push(layer);
        self.resolved = Arc::default();
    }

    pub(crate) fn stub_unknown_imports(&mut self) {
        self.stubs_unknown = true;
        self.resolved = Arc::default();
    }

    pub(crate) fn stubs_unknown_imports(&self) -> bool {
        self.stubs_unknown
    }

    fn provides(&self, module: &str, name: &str) -> bool {
        self.imports.iter().any(|import| import.provides(module, name))
            || self.layers.iter().any(|layer| layer.provides(module, name))
    }

    pub(crate) fn has_host_functions(&self) -> bool {
        !self.imports.is_empty()
    }

    /// Fails if a host function is async, and so rules out the blocking methods. Such a function
    /// could wait for ever on an executor that its caller blocks.
    pub(crate) fn check_may_block(&self) -> Result<(), String> {
        match self.imports.iter().find(|import| import.is_async) {
            Some(import) => Err(format!(
                "the host function {import:?} is async, so use a method that ends in `_async`"
            )),
            None => Ok(()),
        }
    }

    /// The same host functions and layers, not yet resolved, for a program that the guest executes.
    pub(crate) fn for_another_program(&self) -> Self {
        Self { resolved: Arc::default(), ..self.clone() }
    }
}

impl Program {
    /// Resolves the imports, once for each [`Linking`]. Checks each time that the host functions
    /// can take state of type `S`.
    pub(crate) fn resolve<'a, S: 'static>(
        &self,
        linking: &'a Linking,
    ) -> Result<&'a Resolved, Error> {
        let states = linking.imports.iter().try_for_each(HostImport::check_state::<S>);
        states.map_err(|error| self.cannot_link(error))?;
        if !linking.imports.is_empty() && self.has_threads() {
            let states = linking.imports.iter().try_for_each(HostImport::check_stateless);
            states.map_err(|error| self.cannot_link(error))?;
        }
        if let Some(resolved) = linking.resolved.get() {
            return Ok(resolved);
        }
        // Wasmtime would name only the first that is missing.
        let stubbed: HashSet<_> = (self.prepared().module().imports())
            .filter(|import| linking.stubs_unknown && import.ty().func().is_some())
            .map(|import| (import.module(), import.name()))
            .collect();
        self.check_imports(|module, name| {
            linking.provides(module, name) || stubbed.contains(&(module, name))
        })?;
        let resolved = self.link(linking).map_err(|error| self.cannot_link(error))?;
        Ok(linking.resolved.get_or_init(|| resolved))
    }

    fn link(&self, linking: &Linking) -> wasmtime::Result<Resolved> {
        let (prepared, interface) = (self.prepared(), self.interface());
        let mut linker = self.compiled().linker(|data: &mut StoreData| &mut data.native)?;
        if !matches!(interface, Interface::Wasi(_)) {
            kernel::add_imports_to_linker(&mut linker, prepared.module(), StoreData::kernel)?;
        }
        linker.func_wrap(TRAP.0, TRAP.1, component_trap)?;
        linker.allow_shadowing(true);
        if linking.stubs_unknown {
            let is_unknown = |import: &ImportType<'_>| {
                let (module, name) = (import.module(), import.name());
                !(imports::is_added(module)
                    || interface.provides(module, name)
                    || linking.provides(module, name))
            };
            let unknown = prepared.module().imports().filter(is_unknown);
            stubs::define(&mut linker, unknown, self.abi().is_some())?;
        }
        // Later definitions win: host functions first, and then the layer nearest to the guest.
        let mut layers = linking.layers.iter().rev();
        layers.try_for_each(|layer| layer.add_to_linker(&mut linker, StoreData::kernel))?;
        linking
            .imports
            .iter()
            .try_for_each(|import| import.define(&mut linker, prepared.module(), self.abi()))?;
        if let Some(abi) = self.abi() {
            component::define_defaults(&mut linker, prepared.module(), abi, |module, name| {
                interface.provides(module, name) || linking.provides(module, name)
            })?;
        }
        let is_memory = |import: &ImportType<'_>| {
            (import.module(), import.name()) == (reserved::MODULE, reserved::SHARED_MEMORY)
        };
        let shared = prepared.module().imports().find(is_memory).map(|import| import.ty());
        Ok(match (interface, shared) {
            (_, Some(ExternType::Memory(ty))) => {
                let definer =
                    |ty| self.0.runtime.shared_memory(ty)?.link(&Linker::new(linker.engine()));
                let layer = match interface {
                    Interface::Wasi(layer) => layer.shared_memory().map(definer).transpose()?,
                    _ => None,
                };
                let memories = Box::new(SharedMemories { guest: definer(&ty)?, layer });
                Resolved::Threaded { linker, memories }
            }
            (Interface::Wasi(layer), _) => {
                Resolved::Layered(layer.link(&linker, prepared, StoreData::kernel)?)
            }
            _ => Resolved::Direct(prepared.link(&linker)?),
        })
    }
}

/// The import [`TRAP`].
fn component_trap(code: u32) -> wasmtime::Result<()> {
    match u8::try_from(code).ok().and_then(wasmtime::Trap::from_u8) {
        Some(trap) => Err(trap.into()),
        None => wasmtime::bail!("a component passed a string that is not valid in its encoding"),
    }
}

impl fmt::Debug for Linking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.imports).finish()
    }
}
