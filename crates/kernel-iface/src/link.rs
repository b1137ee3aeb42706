//! Defines the imports in a linker.

use std::collections::BTreeSet;

use thinwall_abi::{IMPORT_PREFIX, Kind, MODULE, Syscall};
use thinwall_kernel::run;
use thinwall_rewrite::reserved;
use wasmtime::{ExternType, FuncType, Linker, Module, Result, ValType};

use crate::import::Declaration;
use crate::kernel::{Get, Kernel};
use crate::syscalls::Origin;
use crate::{atomics, signals, support, syscalls};

/// Defines every import that has a known type, at that type.
///
/// `get` finds the [`Kernel`] in the store's data. The guest must export its
/// memory as `memory`.
///
/// A module that imports a syscall that [has no type](Syscall::is_typed), or one at
/// an unusual type, needs [`add_imports_to_linker`] instead.
///
/// The first call of either function installs the signal handlers that the [crate's
/// documentation](crate#signals) describes.
pub fn add_to_linker<T: 'static>(
    linker: &mut Linker<T>,
    get: impl Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static,
) -> Result<()> {
    run::init()?;
    let engine = linker.engine().clone();
    let param = |kind: &Kind| if kind.is_wide() { ValType::I64 } else { ValType::I32 };
    for &syscall in Syscall::ALL {
        if syscall.is_typed() {
            let ty = FuncType::new(&engine, syscall.kinds().iter().map(param), [ValType::I64]);
            define(linker, &format!("{IMPORT_PREFIX}{syscall}"), ty, get)?;
        }
    }
    for import in support::IMPORTS {
        let i32s = |count| std::iter::repeat_n(ValType::I32, count);
        define(
            linker,
            import.name,
            FuncType::new(&engine, i32s(import.params), i32s(import.results)),
            get,
        )?;
    }
    atomics::NAMES
        .iter()
        .chain(&signals::NAMES)
        .try_for_each(|name| define_reserved(linker, name, get))
}

/// Defines an import that a pass has added: one for atomics or for signal handlers.
fn define_reserved<T: 'static>(linker: &mut Linker<T>, name: &str, get: impl Get<T>) -> Result<()> {
    atomics::define(linker, name, get)?;
    signals::define(linker, name, get)
}

/// Defines what `module` imports from the kernel, at the types that it declares.
///
/// Arguments are widened, and absent ones are zero. Any syscall links, even one
/// that Thinwall has never heard of; it then fails with `ENOSYS`. Imports from
/// other modules are left to you. A linker holds one type for each name, so a
/// module cannot import one syscall at two. See [`add_to_linker`] for the rest.
pub fn add_imports_to_linker<T: 'static>(
    linker: &mut Linker<T>,
    module: &Module,
    get: impl Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static,
) -> Result<()> {
    run::init()?;
    let mut seen = BTreeSet::new();
    for import in module.imports().filter(|import| seen.insert((import.module(), import.name()))) {
        match (import.module(), import.ty()) {
            (MODULE, ExternType::Func(ty)) => define(linker, import.name(), ty, get)?,
            (reserved::MODULE, _) => define_reserved(linker, import.name(), get)?,
            _ => {}
        }
    }
    Ok(())
}

/// Whether [`add_imports_to_linker`] defines a guest's function import of this name.
pub fn provides(module: &str, name: &str) -> bool {
    module == MODULE
        && (name.starts_with(IMPORT_PREFIX) || support::IMPORTS.iter().any(|it| it.name == name))
}

/// Defines the import `name` from `wali`. A name that is neither a syscall's nor one of
/// [`support::IMPORTS`] is left undefined.
fn define<T: 'static>(
    linker: &mut Linker<T>,
    name: &str,
    ty: FuncType,
    get: impl Get<T>,
) -> Result<()> {
    let import = Declaration { module: MODULE, name, ty, has_token: false };
    match name.strip_prefix(IMPORT_PREFIX) {
        Some(name) => {
            syscalls::define(linker, import, Syscall::from_name(name), Origin::Guest, get)
        }
        None => match support::IMPORTS.iter().find(|import| import.name == name) {
            Some(support) => import.define(linker, support::Support(get, support)),
            None => Ok(()),
        },
    }
}
