//! The library, tested through its public API.

mod cache;
mod command;
mod embedding;
mod faults;
mod isolation;
mod layers;
mod locks;
mod mappings;
mod stopping;
mod trace;
mod wasm_layers;
mod wild_pointers;
