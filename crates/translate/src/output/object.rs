//! An object file with the symbols of [Wasker](https://github.com/mewz-project/wasker)'s.

use std::collections::HashMap;

use wasmparser::types::EntityType;
use wasmparser::{FuncType, Import, ValType, Validator};

use super::{WASI, foreign_root};
use crate::error::{Result, refuse};
use crate::source::Glue;
use crate::syntax::{Dialect, identifier, list, names, push_line, tuple, type_name};
use crate::{Accesses, Module, Target};

/// Optimising at link time takes what is needed of `core` into the one object.
const ARGUMENTS: &[&str] = &["--crate-type=staticlib", "--emit=link,obj", "-Clto=fat"];

impl Module<'_> {
    /// Compiles a command to an object file that exports `wasker_main`.
    ///
    /// `wasi` is a module that exports each function of WASI as `wasi_snapshot_preview1#NAME`. Those
    /// are left undefined as `NAME`, and any other import as `wasker_import_MODULE_NAME`. So a guest
    /// cannot name another of its host's symbols, such as `system`.
    pub fn object(&self, accesses: Accesses, target: &Target<'_>, wasi: &[u8]) -> Result<Vec<u8>> {
        self.check_stands_alone()?;
        let has_room =
            ["x86_64-", "aarch64-", "riscv64"].iter().any(|it| target.triple.starts_with(it));
        if accesses != Accesses::Checked && (!has_room || target.triple.ends_with("32")) {
            refuse!(
                "{} has no 8 GiB to reserve for unchecked accesses; use the back end safe-rust",
                target.triple
            );
        }
        let is_main = |&(name, function): &(&str, u32)| {
            name == "_start" && *self.function_type(function) == FuncType::new([], [])
        };
        let Some((_, main)) = self.exported_functions().find(is_main) else {
            refuse!("an object file runs a command, and it exports no `_start`");
        };

        let wasi = Validator::new().validate_all(wasi)?;
        let is_wasi = |import: &Import<'_>, ty: &FuncType| {
            wasi.as_ref().core_exports().into_iter().flatten().any(|(name, export)| {
                name.split('#').take(2).eq([WASI, import.name])
                    && matches!(export, EntityType::Func(id) if wasi[id].unwrap_func() == ty)
            })
        };
        let dialect = Dialect { accesses, is_package: false };
        let mut root = foreign_root(include_str!("../runtime/object.rs"));
        let mut guest = self.initialize(dialect)?;
        let mut symbols = HashMap::new();
        for (function, import) in (0..).zip(&self.imports) {
            let (ty, name) = (self.function_type(function), identifier(import.name));
            if ty.results().len() > 1
                || [ty.params(), ty.results()].concat().contains(&ValType::V128)
            {
                refuse!("its import `{name}` has a vector or several results, which C lacks");
            }
            let symbol = match import.module {
                WASI if is_wasi(import, ty) => name,
                WASI => refuse!("WASI has no function `{name}` of the type that it imports"),
                other => format!("wasker_import_{}_{name}", identifier(other)),
            };
            let wanted = (import.module, import.name, ty);
            if *symbols.entry(symbol.clone()).or_insert(wanted) != wanted {
                refuse!("two of its imports differ, and would both be the symbol `{symbol}`");
            }
            push_line!(
                root,
                "unsafe extern \"C\" {{ #[link_name = \"{symbol}\"] safe fn import{function}({}) -> {}; }}",
                list(ty.params().iter().map(|ty| format!("_: {}", type_name(*ty)))),
                tuple(ty.results().iter().copied().map(type_name))
            );
            push_line!(
                guest,
                "fn f{function}{} {{ crate::import{function}({}) }}",
                dialect.signature(ty, ""),
                list(names('l', ty.params().len()))
            );
        }
        let call = dialect.call(format_args!("f{main}"), "");
        push_line!(guest, "pub fn main(c: &mut Context) {{ {} {call} }}", dialect.enter());
        target.compile(&self.source(dialect, &Glue { root, guest })?, ARGUMENTS, "guest.o")
    }
}
