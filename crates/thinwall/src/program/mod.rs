//! A compiled module, and how it is linked.

pub(crate) mod imports;
pub(crate) mod launcher;
mod linking;
mod load;
mod stubs;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use thinwall_component::World;
use thinwall_component::values::Abi;
use wasmtime::ExternType;

pub(crate) use self::linking::{Linking, Resolved};
use crate::kernel::{self, Startup, WasmLayer};
use crate::memory::Prepared;
use crate::message::describe;
use crate::rewrite::reserved;
use crate::runtime::source::ModuleSource;
use crate::runtime::{Compiled, WasiModule};
use crate::snapshot::Snapshot;
use crate::{Error, Runtime};

/// A module that is ready to run, any number of times. Clones are cheap.
#[derive(Clone)]
pub struct Program(Arc<Inner>);

struct Inner {
    name: OsString,
    file: Option<PathBuf>,
    runtime: Runtime,
    module: Compiled,
    interface: Interface,
    /// The types of its imports and exports, if it is a component.
    abi: Option<Arc<Abi>>,
    snapshot: Option<Snapshot>,
    /// Whether it exports `_start`, with no parameters and no results.
    is_command: bool,
    /// How long loading and compiling took. Each run adds its own time to instantiate.
    startup: Startup,
    /// The imports that its commands share until they add a host function or a Wasm layer.
    linking: Linking,
}

/// What a module imports, besides host functions.
pub(crate) enum Interface {
    Nothing,
    Wasi(WasmLayer),
    Linux,
}

impl Interface {
    /// Finds the interface of a module from its imports, each of which is a module and a name.
    pub(crate) fn of(
        runtime: &Runtime,
        name: &OsStr,
        imports: &[(&str, &str)],
    ) -> Result<Self, Error> {
        let uses_linux = imports.iter().any(|&(module, _)| module == thinwall_abi::MODULE);
        match (uses_linux, WasiModule::of(imports)) {
            (true, Some(_)) => Err(Error::Link {
                program: name.display().to_string(),
                reason: imports::MIXED.into(),
            }),
            (true, None) => Ok(Self::Linux),
            (false, Some(module)) => Ok(Self::Wasi(runtime.wasi(module)?)),
            (false, None) => Ok(Self::Nothing),
        }
    }

    pub(crate) fn provides(&self, module: &str, name: &str) -> bool {
        match self {
            Self::Nothing => false,
            Self::Wasi(layer) => layer.provides(module, name),
            Self::Linux => kernel::internal::provides(module, name),
        }
    }

    /// Reports all the imports that neither this interface nor the embedder provides. A component
    /// has a `world`.
    pub(crate) fn check(
        &self,
        name: &OsStr,
        imports: &[(&str, &str)],
        world: Option<&World>,
        embedder_provides: impl Fn(&str, &str) -> bool,
    ) -> Result<(), Error> {
        imports::check(imports.iter().copied(), world, |module, name| {
            self.provides(module, name) || embedder_provides(module, name)
        })
        .map_err(|reason| Error::Link { program: name.display().to_string(), reason })
    }
}

fn imports_of(prepared: &Prepared) -> Vec<(&str, &str)> {
    prepared.module().imports().map(|import| (import.module(), import.name())).collect()
}

/// Reads the custom section of a fused component, which is empty for any other module.
pub(crate) fn world_of(name: &OsStr, section: &[u8]) -> Result<Option<World>, Error> {
    let damaged = || Error::Invalid {
        program: name.display().to_string(),
        reason: "the section with its WIT types is damaged".into(),
    };
    (!section.is_empty()).then(|| World::decode(section).ok_or_else(damaged)).transpose()
}

impl Program {
    /// Wraps a compiled module. `load` is how long reading it took, and `compiling` is when
    /// compiling began.
    pub(crate) fn new(
        runtime: &Runtime,
        name: &OsStr,
        mut module: Compiled,
        (load, compiling): (Duration, Instant),
    ) -> Result<Self, Error> {
        let interface = Interface::of(runtime, name, &imports_of(&module.prepared))?;
        let snapshot = Snapshot::of(name, &module.prepared)?;
        let world = module.prepared.section(reserved::WORLD_SECTION).unwrap_or_default();
        let abi = world_of(name, world)?.map(|it| Abi::new(it.into()).into());
        if matches!(interface, Interface::Linux) {
            // Only a snapshot needs it.
            module.source = None;
        }
        let is_command = matches!(
            module.prepared.module().get_export("_start"),
            Some(ExternType::Func(ty)) if ty.params().len() + ty.results().len() == 0
        );
        let runtime = runtime.clone();
        let name = name.to_owned();
        let linking = Linking::default();
        let mut startup = Startup::default();
        (startup.load, startup.compile) = (load, compiling.elapsed());
        let file = (name != ModuleSource::UNNAMED).then(|| path::absolute(&name).ok()).flatten();
        let inner = Inner {
            name,
            file,
            runtime,
            module,
            interface,
            abi,
            snapshot,
            is_command,
            startup,
            linking,
        };
        Ok(Self(Arc::new(inner)))
    }

    /// The first argument of its runs, unless they set another.
    pub(crate) fn file_name(&self) -> &OsStr {
        &self.0.name
    }

    /// The file that it was loaded from.
    pub(crate) fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    /// The imports that a new command starts with: no host functions, and no Wasm layers.
    pub(crate) fn linking(&self) -> &Linking {
        &self.0.linking
    }

    /// Whether it imports Linux syscalls, and so needs [`Command::linux`](crate::Command::linux).
    pub fn uses_linux(&self) -> bool {
        matches!(self.0.interface, Interface::Linux)
    }

    /// Whether it is a WASI guest that can start threads.
    pub(crate) fn has_wasi_threads(&self) -> bool {
        matches!(&self.0.interface, Interface::Wasi(layer) if layer.shared_memory().is_some())
    }

    /// Whether it is any kind of guest that can start threads.
    pub(crate) fn has_threads(&self) -> bool {
        self.has_wasi_threads() || self.prepared().module().get_export(reserved::THREAD).is_some()
    }

    /// Whether it reads its variables from the lines of a file, as a program with WALI's own C
    /// library does. It then cannot be given a [variable](crate::Command::env) with a newline.
    pub fn reads_environment_file(&self) -> bool {
        kernel::internal::reads_environment_file(self.prepared().module())
    }

    /// The startup times of a run whose setup started at `began`, and has just finished.
    pub(crate) fn startup(&self, began: Instant) -> Startup {
        let mut startup = self.0.startup;
        startup.instantiate = began.elapsed();
        startup
    }

    pub(crate) fn interface(&self) -> &Interface {
        &self.0.interface
    }

    /// The types of its imports and exports, if it is a component.
    pub(crate) fn world(&self) -> Option<&Arc<World>> {
        self.abi().map(|abi| abi.world())
    }

    /// The same with their layouts.
    pub(crate) fn abi(&self) -> Option<&Arc<Abi>> {
        self.0.abi.as_ref()
    }

    /// What its instances start with, if it is a snapshot.
    pub(crate) fn snapshot(&self) -> Option<&Snapshot> {
        self.0.snapshot.as_ref()
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    pub(crate) fn prepared(&self) -> &Prepared {
        &self.0.module.prepared
    }

    pub(crate) fn compiled(&self) -> &Compiled {
        &self.0.module
    }

    pub(crate) fn name(&self) -> String {
        self.0.name.display().to_string()
    }

    pub(crate) fn cannot_start(&self, source: kernel::Error) -> Error {
        Error::Start { program: self.name(), source }
    }

    pub(crate) fn check_is_command(&self) -> Result<(), Error> {
        match self.world() {
            _ if self.0.is_command => Ok(()),
            Some(_) => Err(self.cannot_start(kernel::Error::NoRunExport)),
            None => Err(self.cannot_start(kernel::Error::NoEntryPoint)),
        }
    }

    pub(crate) fn cannot_link(&self, error: wasmtime::Error) -> Error {
        Error::Link { program: self.name(), reason: describe(error) }
    }

    pub(crate) fn check_imports(&self, provides: impl Fn(&str, &str) -> bool) -> Result<(), Error> {
        self.0.interface.check(
            &self.0.name,
            &imports_of(self.prepared()),
            self.world().map(Arc::as_ref),
            provides,
        )
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("name", &self.0.name).finish_non_exhaustive()
    }
}
