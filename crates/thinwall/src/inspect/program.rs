//! The imports and exports of a program that has been loaded.

use std::fmt;

use wasmtime::{ExternType, Mutability, ValType};

use super::{Item, Provision};
use crate::component::has_default;
use crate::host::exports;
use crate::program::{Program, imports};

impl Program {
    /// What it imports, in order. For a component, those are the functions that it calls, by their
    /// names in WIT. Your host functions have to answer those that are [`Provision::Missing`].
    ///
    /// What loading has resolved is no longer an import: the memory of a guest with threads or of a
    /// pure function, and a Linux guest's `setjmp` and `longjmp`. An
    /// [`Inspection`](super::Inspection) lists those too.
    ///
    /// ```
    /// let program = thinwall::Runtime::new()?.load_bytes(r#"(module
    ///     (import "env" "log" (func (param i32 i32))) (memory (export "memory") 1))"#)?;
    ///
    /// let describe = |item: &thinwall::inspect::Item| format!("{item}: {}", item.ty());
    /// assert_eq!(describe(&program.imports()[0]), "env.log: (func (param i32 i32))");
    /// assert_eq!(describe(&program.exports()[0]), "memory: (memory 1)");
    /// # Ok::<(), thinwall::Error>(())
    /// ```
    pub fn imports(&self) -> Vec<Item> {
        let items = match self.world() {
            Some(world) => Item::all(world, &world.imports),
            None => (self.prepared().module().imports())
                .filter(|import| !imports::is_added(import.module()))
                .map(|import| core_item(import.module(), import.name(), import.ty()))
                .collect(),
        };
        let with_provision = |item: Item| {
            let provision = match (item.module(), item.name()) {
                (module, name) if self.interface().provides(module, name) => Provision::Provided,
                (module, name) if self.world().is_some() && has_default(module, name) => {
                    Provision::Refused
                }
                _ => Provision::Missing,
            };
            item.with(provision)
        };
        items.into_iter().map(with_provision).collect()
    }

    /// What it exports, in order. For a component, those are its functions, by their names in WIT.
    ///
    /// A guest with threads always exports `memory`. Code from rustc exports no tables, and no
    /// globals that can change.
    pub fn exports(&self) -> Vec<Item> {
        match self.world() {
            Some(world) => Item::all(world, &world.exports),
            None => (self.prepared().module().exports())
                .filter(|export| !exports::is_added(export.name()))
                .map(|export| core_item("", export.name(), export.ty()))
                .collect(),
        }
    }
}

fn core_item(module: &str, name: &str, ty: ExternType) -> Item {
    // Wasmtime does not abbreviate these two.
    let text = text(&ty).to_string();
    let text = text.replace("(ref null func)", "funcref").replace("(ref null extern)", "externref");
    Item::new(module, name, text).with_core_type(ty)
}

/// A type in WebAssembly's text.
fn text(ty: &ExternType) -> impl fmt::Display {
    fn list(keyword: &str, types: impl Iterator<Item = ValType>) -> String {
        let types = String::from_iter(types.map(|ty| format!(" {ty}")));
        if types.is_empty() { types } else { format!(" ({keyword}{types})") }
    }

    fmt::from_fn(move |f| match ty {
        ExternType::Func(it) => {
            write!(f, "(func{}{})", list("param", it.params()), list("result", it.results()))
        }
        ExternType::Table(it) => write!(f, "(table {} {})", it.minimum(), it.element()),
        ExternType::Memory(it) => {
            write!(f, "(memory {}", it.minimum())?;
            it.maximum().iter().try_for_each(|pages| write!(f, " {pages}"))?;
            f.write_str(if it.is_shared() { " shared)" } else { ")" })
        }
        ExternType::Global(it) => match it.mutability() {
            Mutability::Var => write!(f, "(global (mut {}))", it.content()),
            Mutability::Const => write!(f, "(global {})", it.content()),
        },
        ExternType::Tag(_) => f.write_str("(tag)"),
    })
}
