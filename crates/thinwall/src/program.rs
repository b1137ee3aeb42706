//! A compiled module, and how it is linked.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use wasmtime::{ExternType, ImportType, Linker};

use crate::error::describe;
use crate::host::{HostImport, StoreData};
use crate::kernel::{self, LayeredPre, Startup, WasmLayer};
use crate::memory::{Linked, Prepared};
use crate::rewrite::reserved;
use crate::{Command, Error, Runtime, imports};

/// A module that is ready to run, any number of times. Clones are cheap.
#[derive(Clone)]
pub struct Program(Arc<Inner>);

struct Inner {
    name: OsString,
    runtime: Runtime,
    prepared: Prepared,
    /// The serialised code, once a process has been spawned with it.
    code: OnceLock<Vec<u8>>,
    interface: Interface,
    is_command: bool,
    /// Without the time to instantiate.
    startup: Startup,
    /// For the commands that have no host functions.
    linking: Linking,
}

/// What a module imports, besides host functions.
pub(crate) enum Interface {
    Nothing,
    Wasi(WasmLayer),
    Linux,
}

impl Interface {
    /// That of a module with these imports, each of which is a module and a name.
    pub(crate) fn of(
        runtime: &Runtime,
        name: &OsStr,
        imports: &[(&str, &str)],
    ) -> Result<Self, Error> {
        let uses = |from| imports.iter().any(|&(module, _)| module == from);
        match (uses(thinwall_abi::MODULE), uses(crate::wasi::IMPORT_MODULE)) {
            (true, true) => Err(Error::Link {
                program: name.display().to_string(),
                reason: "it imports both WASI and the Linux interface, which do not mix".into(),
            }),
            (true, false) => Ok(Self::Linux),
            (false, true) => Ok(Self::Wasi(runtime.wasi()?)),
            (false, false) => Ok(Self::Nothing),
        }
    }

    /// Reports all the imports that neither this interface nor the embedder provides.
    pub(crate) fn check(
        &self,
        name: &OsStr,
        imports: &[(&str, &str)],
        embedder_provides: impl Fn(&str, &str) -> bool,
    ) -> Result<(), Error> {
        let provides = |module: &str, name: &str| match self {
            Self::Nothing => false,
            Self::Wasi(layer) => layer.provides(module, name),
            Self::Linux => kernel::internal::provides(module, name),
        };
        imports::check(imports.iter().copied(), |module, name| {
            provides(module, name) || embedder_provides(module, name)
        })
        .map_err(|reason| Error::Link { program: name.display().to_string(), reason })
    }
}

fn imports_of(prepared: &Prepared) -> Vec<(&str, &str)> {
    prepared.module().imports().map(|import| (import.module(), import.name())).collect()
}

/// A program's imports, which are resolved when it first runs.
#[derive(Clone, Default)]
pub(crate) struct Linking {
    imports: Vec<HostImport>,
    /// These may have an API of their own.
    layers: Vec<WasmLayer>,
    resolved: Arc<OnceLock<Resolved>>,
}

pub(crate) enum Resolved {
    Direct(Linked<StoreData>),
    Layered(LayeredPre<StoreData>),
    /// The linker has all but the memory, which each run gets from the other module.
    Threaded {
        linker: Linker<StoreData>,
        memory: Linked<()>,
    },
}

impl Linking {
    /// Adds a host function, in place of any with the same name.
    pub(crate) fn add(&mut self, module: &str, name: &str, import: HostImport) {
        self.imports.retain(|other| !other.is_named(module, name));
        self.imports.push(import);
        self.resolved = Arc::default();
    }

    pub(crate) fn add_layer(&mut self, layer: WasmLayer) {
        self.layers.push(layer);
        self.resolved = Arc::default();
    }

    fn provides(&self, module: &str, name: &str) -> bool {
        self.imports.iter().any(|import| import.is_named(module, name))
            || self.layers.iter().any(|layer| layer.provides(module, name))
    }

    pub(crate) fn has_host_functions(&self) -> bool {
        !self.imports.is_empty()
    }

    /// An async host function could wait for ever on an executor that its caller blocks.
    pub(crate) fn check_may_block(&self) -> Result<(), String> {
        match self.imports.iter().find(|import| import.is_async) {
            Some(import) => Err(format!(
                "the host function {import:?} is async, so use a method that ends in `_async`"
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn for_another_program(&self) -> Self {
        Self { resolved: Arc::default(), ..self.clone() }
    }
}

impl Program {
    /// The times are how long reading took, and when compiling began.
    pub(crate) fn new(
        runtime: &Runtime,
        name: &OsStr,
        prepared: Prepared,
        (load, compiling): (Duration, Instant),
    ) -> Result<Self, Error> {
        let interface = Interface::of(runtime, name, &imports_of(&prepared))?;
        let is_command = matches!(
            prepared.module().get_export("_start"),
            Some(ExternType::Func(ty)) if ty.params().len() + ty.results().len() == 0
        );
        let (runtime, code) = (runtime.clone(), OnceLock::new());
        let (name, linking) = (name.to_owned(), Linking::default());
        let mut startup = Startup::default();
        (startup.load, startup.compile) = (load, compiling.elapsed());
        let inner =
            Inner { name, runtime, prepared, code, interface, is_command, startup, linking };
        Ok(Self(Arc::new(inner)))
    }

    /// Starts to describe a run, with nothing granted.
    pub fn command(&self) -> Command {
        Command::new(self.clone(), &self.0.name, self.0.linking.clone())
    }

    /// Whether it imports Linux syscalls, and so needs [`Command::linux`].
    pub fn uses_linux(&self) -> bool {
        matches!(self.0.interface, Interface::Linux)
    }

    /// For a run whose setup began then, and is done.
    pub(crate) fn startup(&self, began: Instant) -> Startup {
        let mut startup = self.0.startup;
        startup.instantiate = began.elapsed();
        startup
    }

    pub(crate) fn interface(&self) -> &Interface {
        &self.0.interface
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    pub(crate) fn prepared(&self) -> &Prepared {
        &self.0.prepared
    }

    pub(crate) fn code(&self) -> &OnceLock<Vec<u8>> {
        &self.0.code
    }

    pub(crate) fn name(&self) -> String {
        self.0.name.display().to_string()
    }

    pub(crate) fn cannot_start(&self, source: kernel::Error) -> Error {
        Error::Start { program: self.name(), source }
    }

    pub(crate) fn check_is_command(&self) -> Result<(), Error> {
        if self.0.is_command { Ok(()) } else { Err(self.cannot_start(kernel::Error::NoEntryPoint)) }
    }

    pub(crate) fn cannot_link(&self, error: wasmtime::Error) -> Error {
        Error::Link { program: self.name(), reason: describe(error) }
    }

    pub(crate) fn check_imports(&self, provides: impl Fn(&str, &str) -> bool) -> Result<(), Error> {
        self.0.interface.check(&self.0.name, &imports_of(&self.0.prepared), provides)
    }

    pub(crate) fn resolve<'a, S: 'static>(
        &self,
        linking: &'a Linking,
    ) -> Result<&'a Resolved, Error> {
        let states = linking.imports.iter().try_for_each(HostImport::check_state::<S>);
        states.map_err(|error| self.cannot_link(error))?;
        if let Some(resolved) = linking.resolved.get() {
            return Ok(resolved);
        }
        // Wasmtime would name only the first that is missing.
        self.check_imports(|module, name| linking.provides(module, name))?;
        let resolved = self.link(linking).map_err(|error| self.cannot_link(error))?;
        Ok(linking.resolved.get_or_init(|| resolved))
    }

    fn link(&self, linking: &Linking) -> wasmtime::Result<Resolved> {
        let Inner { prepared, interface, .. } = &*self.0;
        let mut linker = Linker::new(prepared.module().engine());
        if !matches!(interface, Interface::Wasi(_)) {
            kernel::add_imports_to_linker(&mut linker, prepared.module(), StoreData::kernel)?;
        }
        linker.allow_shadowing(true);
        // The layer nearest to the guest has the last word, after host functions.
        let mut layers = linking.layers.iter().rev();
        layers.try_for_each(|layer| layer.add_to_linker(&mut linker, StoreData::kernel))?;
        linking.imports.iter().try_for_each(|import| import.define(&mut linker))?;
        let is_memory = |import: &ImportType<'_>| {
            (import.module(), import.name()) == (reserved::MODULE, reserved::SHARED_MEMORY)
        };
        let shared = prepared.module().imports().find(is_memory).map(|import| import.ty());
        Ok(match (interface, shared) {
            (_, Some(ExternType::Memory(ty))) => {
                let memory =
                    self.0.runtime.shared_memory(&ty)?.link(&Linker::new(linker.engine()))?;
                Resolved::Threaded { linker, memory }
            }
            (Interface::Wasi(layer), _) => {
                Resolved::Layered(layer.link(&linker, prepared, StoreData::kernel)?)
            }
            _ => Resolved::Direct(prepared.link(&linker)?),
        })
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("name", &self.0.name).finish_non_exhaustive()
    }
}

impl fmt::Debug for Linking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.imports).finish()
    }
}
