//! The library, tested through its public API.

mod api;
mod cache;
mod command;
mod differences;
mod embedding;
mod executables;
mod faults;
mod isolation;
mod layers;
mod locks;
mod mappings;
mod processes;
mod signals;
mod stopping;
mod threads;
mod trace;
mod wasm_layers;
mod wild_pointers;
