//! What a file is, what it asks of its host, and whether it will run.

mod declarations;
mod item;
mod program;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use thinwall_abi::component::WORLD_SECTION;
use thinwall_abi::{GUEST_MODULE, IMPORT_PREFIX, MODULE};
use thinwall_component::World;

use self::declarations::Declarations;
pub use self::item::{Item, Provision};
use crate::program::{imports, world_of};
use crate::rewrite::internal::{Estimate, custom_section, function_imports};
use crate::rewrite::{self, reserved};
use crate::runtime::cost::Budget;
use crate::runtime::source::ModuleSource;
use crate::runtime::{WasiModule, artifact};
use crate::snapshot::Origin;
use crate::{Error, RuntimeBuilder, Syscall, SyscallSet};

/// What a module or a component is, found without compiling it.
///
/// A module can reach no syscall that it does not import.
#[derive(Clone, Debug)]
pub struct Inspection {
    kind: Kind,
    is_command: bool,
    snapshot_mounts: Option<Vec<OsString>>,
    syscalls: SyscallSet,
    others: BTreeSet<(String, String)>,
    imports: Vec<Item>,
    exports: Vec<Item>,
    problem: Option<String>,
}

/// What an [`Inspection`] has found a file to be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A module that imports neither WASI nor Linux.
    Plain,
    /// A module for WASI preview 1.
    Wasi,
    /// A module for WASI preview 1 that can start threads.
    WasiThreads,
    /// A component, which can use WASI 0.2.
    Component,
    /// A module that imports Linux's syscalls.
    Linux,
    /// A pure [function](crate::functions).
    Function,
    /// A [Wasm layer](crate::WasmLayer).
    Layer,
    /// Precompiled code, with what it was made for, such as `("bounds", "trap")`. Its imports and
    /// exports are not read.
    Precompiled(Vec<(String, String)>),
}

impl RuntimeBuilder {
    /// As [`Inspection::of_file`], under these options and limits.
    pub fn inspect(&self, path: impl AsRef<Path>) -> Result<Inspection, Error> {
        let path = path.as_ref();
        let source = ModuleSource::read(path, self.sizes.module)?;
        match source.bytes.starts_with(artifact::MAGIC) && path.is_file() {
            true => Inspection::of(&ModuleSource::read_precompiled(path)?, self),
            false => Inspection::of(&source, self),
        }
    }
}

impl Inspection {
    /// Inspects a file, in binary or as text, under a runtime's default limits.
    pub fn of_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        RuntimeBuilder::default().inspect(path)
    }

    /// As [`of_file`](Self::of_file), for a module in memory.
    pub fn of_bytes(bytes: impl AsRef<[u8]>) -> Result<Self, Error> {
        let options = RuntimeBuilder::default();
        Self::of(&ModuleSource::unnamed(bytes.as_ref()).within(options.sizes.module)?, &options)
    }

    /// As [`of_file`](Self::of_file), and also returns the module in binary.
    #[doc(hidden)]
    pub fn with_binary(path: &Path) -> Result<(Self, Vec<u8>), Error> {
        let options = RuntimeBuilder::default();
        let source = ModuleSource::read(path, options.sizes.module)?;
        let binary = source.binary()?.into_owned();
        Ok((Self::of(&source, &options)?, binary))
    }

    fn new(kind: Kind) -> Self {
        let (others, imports, exports, snapshot_mounts) = Default::default();
        let syscalls = SyscallSet::new();
        Self {
            kind,
            is_command: false,
            snapshot_mounts,
            syscalls,
            others,
            imports,
            exports,
            problem: None,
        }
    }

    fn of(source: &ModuleSource<'_>, options: &RuntimeBuilder) -> Result<Self, Error> {
        if source.bytes.starts_with(artifact::MAGIC) {
            let label = artifact::Artifact::read(source)?;
            let problem = label.check_build(options).err().map(|error| error.to_string());
            return Ok(Self { problem, ..Self::new(Kind::Precompiled(label.entries())) });
        }
        let (budget, wasm) =
            Budget::admit(source, options.sizes.module, options.sizes.compile_cost)?;
        let functions = function_imports(&wasm).map_err(|error| source.invalid(error))?;
        let declared = Declarations::of(&wasm);
        let world =
            world_of(source.name, custom_section(&wasm, WORLD_SECTION).unwrap_or_default())?;

        let origin = custom_section(&wasm, reserved::SNAPSHOT_SECTION);
        let origin = origin.map(|section| Origin::decode(source.name, section)).transpose()?;

        let mut this = Self::new(kind(&declared, world.is_some()));
        this.is_command = declared.is_command();
        this.snapshot_mounts = origin.map(|origin| origin.mounts);
        for (module, name) in functions {
            match name.strip_prefix(IMPORT_PREFIX).and_then(Syscall::from_name) {
                Some(syscall) if module == MODULE => this.syscalls.insert(syscall),
                _ => drop(this.others.insert((module, name))),
            }
        }

        // The passes answer some imports, and can refuse a module or make it costly.
        let rewritten = match this.kind {
            Kind::Layer => rewrite::layer::prepare(&wasm),
            _ => options.rewriter().rewrite(&wasm),
        };
        let remaining = Declarations::of(rewritten.as_deref().unwrap_or(&wasm));
        let lacking = match this.kind {
            Kind::Layer => Default::default(),
            _ => remaining.lacking(world.as_ref()),
        };
        this.list(&declared, world.as_ref(), |import| {
            lacking.get(&import).copied().unwrap_or(Provision::Provided)
        });
        this.problem = match rewritten {
            Ok(wasm) => budget.check(&Estimate::of(&wasm)).err().map(|error| error.to_string()),
            Err(error) => Some(error.to_string()),
        }
        .or_else(|| this.import_problem(&remaining.import_names(), world.as_ref()));
        Ok(this)
    }

    fn list(
        &mut self,
        declared: &Declarations,
        world: Option<&World>,
        provision: impl Fn((&str, &str)) -> Provision,
    ) {
        let (imports, exports) = match world {
            Some(world) => (Item::all(world, &world.imports), Item::all(world, &world.exports)),
            None => declared.items(),
        };
        let with_provision = |item: Item| {
            let provision = provision((item.module(), item.name()));
            item.with(provision)
        };
        self.imports = imports.into_iter().map(with_provision).collect();
        self.exports = exports;
    }

    /// `remaining` has the imports that the passes leave.
    fn import_problem(&self, remaining: &[(&str, &str)], world: Option<&World>) -> Option<String> {
        let with = |provision| self.imports.iter().filter(move |it| it.provision() == provision);
        if self.kind == Kind::Linux && WasiModule::of(remaining).is_some() {
            Some(imports::MIXED.into())
        } else if let Some(import) = with(Provision::Mistyped).next() {
            Some(format!("WASI has another type for its import `{import}`"))
        } else {
            let missing = with(Provision::Missing).map(|it| (it.module(), it.name()));
            imports::check(missing, world, |_, _| false).err()
        }
    }

    /// What it is.
    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// Whether it has an entry point: `_start`, or `wasi:cli/run`. If not, its exports are for an
    /// [`Instance`](crate::Instance) to call.
    pub fn is_command(&self) -> bool {
        self.is_command
    }

    /// If it is a [snapshot](crate::Command::snapshot), the guest's names for the mounts that it needs.
    pub fn snapshot_mounts(&self) -> Option<&[OsString]> {
        self.snapshot_mounts.as_deref()
    }

    /// All that it imports. For a component, those are the functions that it calls.
    pub fn imports(&self) -> &[Item] {
        &self.imports
    }

    /// All that it exports. For a component, those are its functions.
    pub fn exports(&self) -> &[Item] {
        &self.exports
    }

    /// Why it would not start, if it is given no host functions.
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    /// The syscalls that it imports; see [`Syscall::is_supported`].
    pub fn syscalls(&self) -> SyscallSet {
        self.syscalls
    }

    /// The module and name of each other function that it imports, in order.
    /// That includes syscalls that Thinwall has never heard of.
    pub fn other_imports(&self) -> impl Iterator<Item = (&str, &str)> {
        self.others.iter().map(|(module, name)| (module.as_str(), name.as_str()))
    }
}

fn kind(declared: &Declarations, is_component: bool) -> Kind {
    let imports = declared.import_names();
    let uses = |from| imports.iter().any(|&(module, _)| module == from);
    let answers_syscalls =
        |name: &str| name.split_once('#').is_some_and(|(module, _)| module == MODULE);
    if is_component {
        Kind::Component
    } else if uses(GUEST_MODULE) || declared.export_names().any(answers_syscalls) {
        Kind::Layer
    } else if uses(MODULE) {
        Kind::Linux
    } else if imports.contains(&reserved::WASI_THREAD_SPAWN) {
        Kind::WasiThreads
    } else if uses(crate::wasi::IMPORT_MODULE) {
        Kind::Wasi
    } else if declared.export_names().any(|name| name == reserved::SYSTEM_DATA) {
        Kind::Function
    } else {
        Kind::Plain
    }
}
