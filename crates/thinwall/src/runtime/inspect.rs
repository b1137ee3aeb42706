//! What a module can ask of its host.

use std::collections::BTreeSet;
use std::path::Path;

use thinwall_abi::{IMPORT_PREFIX, MODULE};

use crate::runtime::cost::Budget;
use crate::runtime::source::ModuleSource;
use crate::{Error, RuntimeBuilder, Syscall, SyscallSet};

/// The functions that a module imports, found without compiling it.
///
/// A module can reach no syscall that it does not import.
#[derive(Clone, Debug)]
pub struct Inspection {
    syscalls: SyscallSet,
    others: BTreeSet<(String, String)>,
}

impl RuntimeBuilder {
    /// As [`Inspection::of_file`], under these limits on a module's size and cost.
    pub fn inspect(&self, path: impl AsRef<Path>) -> Result<Inspection, Error> {
        Inspection::of(
            &ModuleSource::read(path.as_ref(), self.sizes.module)?,
            self.sizes.compile_cost,
        )
    }
}

impl Inspection {
    /// Inspects a file, in binary or as text, under a runtime's default limits.
    pub fn of_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        RuntimeBuilder::default().inspect(path)
    }

    /// As [`of_file`](Self::of_file), for a module in memory.
    pub fn of_bytes(bytes: impl AsRef<[u8]>) -> Result<Self, Error> {
        let sizes = RuntimeBuilder::default().sizes;
        Self::of(&ModuleSource::unnamed(bytes.as_ref()).within(sizes.module)?, sizes.compile_cost)
    }

    fn of(source: &ModuleSource<'_>, max_cost: u64) -> Result<Self, Error> {
        let (_, wasm) = Budget::admit(source, u64::MAX, max_cost)?;
        let imports = thinwall_rewrite::internal::function_imports(&wasm)
            .map_err(|error| source.invalid(error))?;
        let mut inspection = Self { syscalls: SyscallSet::new(), others: BTreeSet::new() };
        for (module, name) in imports {
            match name.strip_prefix(IMPORT_PREFIX).and_then(Syscall::from_name) {
                Some(syscall) if module == MODULE => inspection.syscalls.insert(syscall),
                _ => drop(inspection.others.insert((module, name))),
            }
        }
        Ok(inspection)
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
