//! A shared library, which runs inside an instance of the [stub](super::stub).

use wasmparser::ValType;

use super::{WASI, foreign_root, with_slots};
use crate::error::Result;
use crate::protocol::{CARRIED, FIRST_IMPORT};
use crate::source::{Glue, inline_module};
use crate::syntax::{Dialect, list, names, push_line, tuple, type_name};
use crate::{Accesses, Module, PROTOCOL, Target};

/// rustc brings its own linker, and nothing is linked from the system.
const ARGUMENTS: &[&str] = &[
    "--crate-type=cdylib",
    "-Clinker=rust-lld",
    "-Clinker-flavor=ld.lld",
    "-Cforce-unwind-tables=no",
    "-Cstrip=debuginfo",
];

fn gets(types: &[ValType]) -> impl Iterator<Item = String> {
    with_slots(types).into_iter().map(|(ty, slot)| format!("{}::get(c, {slot})", type_name(ty)))
}

/// Statements that put the variables `l0` and so on into the slots.
fn puts(types: &[ValType]) -> String {
    let put = |(n, (_, slot))| format!("l{n}.put(c, {slot}); ");
    with_slots(types).into_iter().enumerate().map(put).collect()
}

impl Module<'_> {
    /// Compiles the module's code to a shared library, which needs its [`stub`](Self::stub).
    pub fn library(&self, accesses: Accesses, target: &Target<'_>) -> Result<Vec<u8>> {
        target.compile(&self.library_source(accesses)?, ARGUMENTS, "libguest.so")
    }

    /// Whether an import may call the module: a host function can, and so does WASI 0.2, to allocate.
    fn is_reentrant(&self) -> bool {
        self.imports.iter().any(|import| import.module != WASI)
            || self.exported_functions().any(|(name, _)| name == thinwall_abi::ALLOC_EXPORT)
    }

    /// The source of the [`library`](Self::library).
    pub fn library_source(&self, accesses: Accesses) -> Result<String> {
        let dialect = Dialect { accesses, is_package: false };
        let types =
            self.imported_functions().chain(self.entries()).map(|it| self.function_type(it));
        let most = types.map(|ty| ty.params().len().max(ty.results().len())).max().unwrap_or(0);
        let mut guest = format!(
            "use crate::host::Slot;\npub const SLOTS: usize = {};\n\
             pub const IS_REENTRANT: bool = {};\n",
            (2 * most).max(CARRIED.into()),
            self.is_reentrant()
        );
        for function in self.imported_functions() {
            let ty = self.function_type(function);
            push_line!(
                guest,
                "fn f{function}{} {{ {}c.request({}); {} }}",
                dialect.signature(ty, ""),
                puts(ty.params()),
                FIRST_IMPORT + function,
                tuple(gets(ty.results()))
            );
        }
        push_line!(guest, "pub static ENTRIES: &[fn(&mut Context)] = &[");
        for function in self.entries() {
            let ty = self.function_type(function);
            push_line!(
                guest,
                "|c| {{ {} let {} = {}; {}}},",
                dialect.enter(),
                tuple(names('l', ty.results().len())),
                dialect.call(format_args!("f{function}"), list(gets(ty.params()))),
                puts(ty.results())
            );
        }
        push_line!(guest, "];");
        let root = foreign_root(include_str!("../runtime/hosted.rs"))
            + &inline_module("protocol", PROTOCOL);
        self.source(dialect, &Glue { root, guest })
    }
}
