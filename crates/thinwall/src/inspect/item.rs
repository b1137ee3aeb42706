//! An import or an export, as it is shown.

use std::fmt;

use thinwall_component::World;
use thinwall_component::world::{Function, ROOT, shorten};
use wasmtime::ExternType;

use crate::message::printable;

/// The most bytes that are shown of a name or a type. A component's types can be huge.
const LONGEST: usize = 1000;

/// An import or an export. It displays as its module and its name, escaped for a terminal.
#[derive(Clone, Debug)]
pub struct Item {
    module: String,
    name: String,
    ty: String,
    core_type: Option<ExternType>,
    provision: Provision,
}

/// What a guest gets for an import.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provision {
    /// Thinwall provides it. Every export counts as this too.
    Provided,
    /// It is a part of WASI that Thinwall lacks. It links, and its calls are refused.
    Refused,
    /// A host function or a Wasm layer has to provide it.
    Missing,
    /// WASI has a function of this name, with another type.
    Mistyped,
}

impl Item {
    pub(super) fn new(module: &str, name: &str, ty: impl fmt::Display) -> Self {
        let ty = printable(&shorten(ty, LONGEST), usize::MAX);
        Self {
            module: module.into(),
            name: name.into(),
            ty,
            core_type: None,
            provision: Provision::Provided,
        }
    }

    /// Some functions of a component.
    pub(super) fn all(world: &World, functions: &[Function]) -> Vec<Self> {
        functions.iter().map(|it| Self::new(&it.interface, &it.name, world.signature(it))).collect()
    }

    pub(super) fn with(self, provision: Provision) -> Self {
        Self { provision, ..self }
    }

    pub(super) fn with_core_type(self, ty: ExternType) -> Self {
        Self { core_type: Some(ty), ..self }
    }

    /// The module of an import, or the interface of a component's function, which is `$root` if it
    /// has none. It is empty for a module's export.
    pub fn module(&self) -> &str {
        &self.module
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its type, for people to read: in WIT for a component, and else as in WebAssembly's text.
    pub fn ty(&self) -> &str {
        &self.ty
    }

    /// Its type as Wasmtime has it. There is none in a component, nor in an
    /// [`Inspection`](super::Inspection), for which nothing is compiled.
    pub fn core_type(&self) -> Option<&ExternType> {
        self.core_type.as_ref()
    }

    /// What the guest gets for it.
    pub fn provision(&self) -> Provision {
        self.provision
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !["", ROOT].contains(&self.module()) {
            let separator = if self.module.contains('/') { '#' } else { '.' };
            write!(f, "{}{separator}", printable(&self.module, LONGEST))?;
        }
        f.write_str(&printable(&self.name, LONGEST))
    }
}
