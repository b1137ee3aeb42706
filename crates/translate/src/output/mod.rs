//! What can be made of a module.

mod library;
mod object;
mod package;
mod stub;

use wasmparser::ValType;

pub use self::package::Package;
use crate::source::inline_module;

const WASI: &str = "wasi_snapshot_preview1";

/// The root of a library or an object file, with this module `host`.
fn foreign_root(host: &str) -> String {
    let shared = include_str!("../runtime/foreign.rs");
    format!("use trap::Trap;\n{shared}{}", inline_module("host", host))
}

/// Each type with the first of its [slots](crate::protocol::Link::slots).
fn with_slots(types: &[ValType]) -> Vec<(ValType, u16)> {
    let slots = types.iter().scan(0, |next, &ty| {
        Some((ty, std::mem::replace(next, *next + 1 + u16::from(ty == ValType::V128))))
    });
    slots.collect()
}
