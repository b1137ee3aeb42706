//! Translates WebAssembly to Rust, and has rustc compile that.
//!
//! Most users want `Backend` of the crate `thinwall`, or `thinwall compile`. A [`Module`] gives:
//!
//! - a [`library`](Module::library) and a [`stub`](Module::stub), which together run in Wasmtime as
//!   the module would, by the [`protocol`];
//! - an [`object`](Module::object) file, for a host in C or a board without a system;
//! - a [`package`](Module::package) of safe `no_std` Rust.
//!
//! ```
//! let wasm = wat::parse_str(r#"(module (func (export "answer") (result i32) i32.const 42))"#)?;
//! let package = thinwall_translate::Module::parse(&wasm)?.package("oracle")?;
//! assert!(package.source.contains("#![forbid(unsafe_code)]"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod function;
mod module;
mod output;
/// How a library, its stub and their host work together.
///
/// The library runs on a stack of its own. To call an import or to grow the memory, it suspends
/// itself with a *request*, which the stub carries out.
pub mod protocol;
mod recursion;
#[cfg(any())]
mod runtime;
mod rustc;
mod source;
mod syntax;
mod trap;

pub use error::Error;
pub use module::Module;
pub use output::Package;
pub use rustc::Target;
pub use syntax::Accesses;
pub use trap::Trap;

/// The source of [`protocol`]. A library suits any host that has the same.
pub const PROTOCOL: &str = include_str!("protocol.rs");
