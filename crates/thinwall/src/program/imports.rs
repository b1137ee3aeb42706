//! Finds all the imports that nothing provides, and what kind of module has them.

use std::collections::BTreeSet;
use std::fmt::Write;

use thinwall_component::{World, names};

use crate::component;
use crate::host::exports::ADDED;
use crate::message::printable;
use crate::rewrite::reserved;

/// Whether Thinwall has added the imports from this module.
pub(crate) fn is_added(module: &str) -> bool {
    ADDED.contains(&module) || module == thinwall_component::TRAP.0
}

pub(crate) const MIXED: &str = "it imports both WASI and the Linux interface, which do not mix";

/// The most imports that a message lists.
const MOST_LISTED: usize = 1000;
/// The most bytes that a message shows of each import.
const LONGEST: usize = 200;

/// Checks that all imports are provided. Each is a module and a name. The error lists those that
/// are missing, with their types if they are in a `world`.
pub(crate) fn check<'a>(
    imports: impl IntoIterator<Item = (&'a str, &'a str)>,
    world: Option<&World>,
    is_provided: impl Fn(&str, &str) -> bool,
) -> Result<(), String> {
    let missing: BTreeSet<_> = imports
        .into_iter()
        .filter(|&(module, name)| !is_added(module) && !is_provided(module, name))
        .filter(|&(module, name)| world.is_none() || !component::has_default(module, name))
        .collect();
    let (mut message, separator) = match missing.len() {
        0 => return Ok(()),
        1 => ("unknown import".to_owned(), " "),
        count => (format!("{count} unknown imports:"), "\n  "),
    };
    for &(module, name) in missing.iter().take(MOST_LISTED) {
        let typed = world.and_then(|world| {
            let function =
                world.imports.iter().find(|it| it.interface == module && it.name == name)?;
            Some(format!("{}: {}", names::full(module, name), world.signature(function)))
        });
        let name = printable(&typed.unwrap_or_else(|| format!("{module}::{name}")), LONGEST);
        let _ = write!(message, "{separator}`{name}`");
    }
    if missing.len() > MOST_LISTED {
        let _ = write!(message, "{separator}and {} more", missing.len() - MOST_LISTED);
    }
    let advice = missing.iter().find_map(|(module, name)| advice(module, name)).unwrap_or(
        "A host has to provide what is missing. For functions that it never calls, use \
         `Command::stub_unknown_imports` or --stub-unknown-imports.",
    );
    Err(format!("{message}\n{advice}"))
}

/// What a module with this import is, and how to get one that runs.
fn advice(module: &str, name: &str) -> Option<&'static str> {
    const EMSCRIPTEN: [&str; 7] = [
        "emscripten_",
        "_emscripten_",
        "__syscall_",
        "_embind_",
        "_emval_",
        "_abort_js",
        "_tzset_js",
    ];

    let is_emscripten = match module {
        "env" => EMSCRIPTEN.iter().any(|start| name.starts_with(start)),
        // An optimised build has its names minified.
        "a" => name.len() <= 2,
        _ => false,
    };
    match (module, name) {
        ("wasi_unstable", _) => Some(
            "It was built for `wasi_unstable`, the WASI of 2019. Rebuild it for WASI preview 1, \
             with a current wasi-sdk or Rust's target wasm32-wasip1.",
        ),
        (thinwall_abi::MODULE, "__call_ctors" | "__call_dtors") => Some(
            "It was built with a WALI toolchain from before September 2025. Rebuild it with a \
             current one, whose C library runs constructors itself.",
        ),
        reserved::WASI_THREAD_SPAWN => Some(
            "To start threads it must have one memory, which is shared, and export \
             `wasi_thread_start(i32, i32)`. Rebuild it for the target wasm32-wasip1-threads.",
        ),
        _ if is_emscripten => Some(
            "It was built by Emscripten, and needs the JavaScript that came with it. Rebuild it \
             with wasi-sdk, or with `emcc -sSTANDALONE_WASM -sPURE_WASI`.",
        ),
        _ => None,
    }
}
