//! A compiled module, and how it is linked.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use wasmtime::{ExternType, ImportType, Linker};

use crate::host::{Data, Import};
use crate::kernel::{self, LayeredPre, Startup, WasmLayer};
use crate::memory::{Linked, Prepared};
use crate::rewrite::reserved;
use crate::{Command, Error, Runtime};

/// A module that is ready to run, any number of times. Clones are cheap.
#[derive(Clone)]
pub struct Program(Arc<Inner>);

struct Inner {
    name: OsString,
    runtime: Runtime,
    prepared: Prepared,
    /// The code in a sealed file, once a process has been spawned with it.
    code: OnceLock<OwnedFd>,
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

/// A program's imports, which are resolved when it first runs.
#[derive(Clone, Default)]
pub(crate) struct Linking {
    imports: Vec<Import>,
    /// These may have an API of their own.
    layers: Vec<WasmLayer>,
    resolved: Arc<OnceLock<Resolved>>,
}

pub(crate) enum Resolved {
    Direct(Linked<Data>),
    Layered(LayeredPre<Data>),
    /// The linker has all but the memory, which each run gets from the other module.
    Threaded {
        linker: Linker<Data>,
        memory: Linked<()>,
    },
}

impl Linking {
    /// Adds a host function, in place of any with the same name.
    pub(crate) fn add(&mut self, module: &str, name: &str, import: Import) {
        self.imports.retain(|other| !other.is_named(module, name));
        self.imports.push(import);
        self.resolved = Arc::default();
    }

    pub(crate) fn add_layer(&mut self, layer: WasmLayer) {
        self.layers.push(layer);
        self.resolved = Arc::default();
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
        let module = prepared.module();
        let imports = |from| module.imports().any(|import| import.module() == from);
        let interface = match (imports(thinwall_abi::MODULE), imports(crate::wasi::IMPORT_MODULE)) {
            (true, true) => {
                let reason = "it imports both WASI and the Linux interface, which do not mix";
                return Err(Error::Link {
                    program: name.display().to_string(),
                    reason: reason.into(),
                });
            }
            (true, false) => Interface::Linux,
            (false, true) => Interface::Wasi(runtime.wasi()?),
            (false, false) => Interface::Nothing,
        };
        let is_command = matches!(
            module.get_export("_start"),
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

    pub(crate) fn code(&self) -> &OnceLock<OwnedFd> {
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

    pub(crate) fn resolve<'a, S: 'static>(
        &self,
        linking: &'a Linking,
    ) -> wasmtime::Result<&'a Resolved> {
        linking.imports.iter().try_for_each(Import::check_state::<S>)?;
        if let Some(resolved) = linking.resolved.get() {
            return Ok(resolved);
        }
        let Inner { prepared, interface, .. } = &*self.0;
        let mut linker = Linker::new(prepared.module().engine());
        if !matches!(interface, Interface::Wasi(_)) {
            kernel::add_imports_to_linker(&mut linker, prepared.module(), Data::kernel)?;
        }
        linker.allow_shadowing(true);
        // The layer nearest to the guest has the last word, after host functions.
        let mut layers = linking.layers.iter().rev();
        layers.try_for_each(|layer| layer.add_to_linker(&mut linker, Data::kernel))?;
        linking.imports.iter().try_for_each(|import| import.define(&mut linker))?;
        let is_memory = |import: &ImportType<'_>| {
            (import.module(), import.name()) == (reserved::MODULE, reserved::SHARED_MEMORY)
        };
        let shared = prepared.module().imports().find(is_memory).map(|import| import.ty());
        let resolved = match (interface, shared) {
            (_, Some(ExternType::Memory(ty))) => {
                let memory =
                    self.0.runtime.shared_memory(&ty)?.link(&Linker::new(linker.engine()))?;
                Resolved::Threaded { linker, memory }
            }
            (Interface::Wasi(layer), _) => {
                Resolved::Layered(layer.link(&linker, prepared, Data::kernel)?)
            }
            _ => Resolved::Direct(prepared.link(&linker)?),
        };
        Ok(linking.resolved.get_or_init(|| resolved))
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
