//! Functions that trap, in place of imports that nothing provides.

use thinwall_component::names;
use wasmtime::{ExternType, ImportType, Linker, Result, bail};

use crate::host::StoreData;

/// Defines each of these imports that is a function.
pub(super) fn define<'a>(
    linker: &mut Linker<StoreData>,
    imports: impl Iterator<Item = ImportType<'a>>,
    is_component: bool,
) -> Result<()> {
    for import in imports {
        let ExternType::Func(ty) = import.ty() else { continue };
        let (module, name) = (import.module(), import.name());
        let full =
            if is_component { names::full(module, name) } else { format!("{module}::{name}") };
        linker.func_new(module, name, ty, move |_, _, _| {
            bail!("it called `{full}`, which the host does not provide")
        })?;
    }
    Ok(())
}
