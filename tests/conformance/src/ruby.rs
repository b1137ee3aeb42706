//! ruby.wasm, for the suites that run it in this process.
//!
//! [`link`] gives a command the imports and the allocator that Ruby needs, [`init`] starts the
//! interpreter in a new instance, and [`eval`] returns the value of some code as a string.

#[path = "../../../examples/examples/ruby.rs"]
#[expect(dead_code, reason = "it has the example's `main`")]
mod host;

use std::path::PathBuf;

use anyhow::Result;
use xtask::workspace::Workspace;

pub(crate) use self::host::{eval, init, link};
use crate::npm;

/// Returns the module, with its standard library inside, after installing it beneath `target`.
pub(crate) fn install(workspace: &Workspace) -> Result<PathBuf> {
    let packages = npm::install(workspace, "ruby", &["@ruby/3.4-wasm-wasi@2.10.1"])?;
    Ok(packages.join("@ruby/3.4-wasm-wasi/dist/ruby+stdlib.wasm"))
}
