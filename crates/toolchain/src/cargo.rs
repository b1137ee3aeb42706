//! `cargo`: the pinned toolchain's, set to build for the guest's target.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::sysroot::{DataModel, Sysroot};
use crate::{TRIPLE, Toolchain, process};

/// The standard library is built from its source, with unstable options, so only one release will do.
pub(crate) const RUST_VERSION: &str = "1.96.0";

/// In a toolchain, the source of the standard library.
pub(crate) const LIBRARY: &str = "lib/rustlib/src/rust/library";

pub(crate) fn cargo(toolchain: &Toolchain, args: Vec<OsString>) -> Result<ExitCode> {
    let rust = find_rust()?;
    let sysroot = Sysroot::open(toolchain, DataModel::Wali)?;
    let wrappers = sysroot.rust(&rust)?.join("bin");

    let mut cargo = Command::new(rust.join("bin/cargo"));
    cargo.args(args).envs(sysroot.environment()).env("THINWALL_RUST", &rust);
    cargo.env("RUSTC", wrappers.join("rustc")).env("RUSTDOC", wrappers.join("rustdoc"));
    cargo.env("CARGO_BUILD_TARGET", TRIPLE);
    // For build scripts that compile C or C++.
    cargo.env("WASM_MUSL_SYSROOT", &sysroot.dir);
    for (variable, tool) in [("CC", "cc"), ("CXX", "c++"), ("AR", "ar"), ("RANLIB", "ranlib")] {
        let variable = format!("{variable}_{}", TRIPLE.replace('-', "_"));
        cargo.env(variable, sysroot.dir.join("bin").join(tool));
    }
    process::exec(&mut cargo)
}

/// The folder of the pinned toolchain: rustup's, or the one on the PATH.
fn find_rust() -> Result<PathBuf> {
    let ask = |words: &[&str]| {
        let mut rustc = Command::new(words[0]);
        rustc.args(&words[1..]).arg("--print=sysroot").env("RUSTUP_AUTO_INSTALL", "0");
        let dir = Path::new(process::ask(&mut rustc)?.trim_end()).to_owned();
        let version = process::ask(Command::new(dir.join("bin/rustc")).arg("--version"))?;
        (version.split(' ').nth(1) == Some(RUST_VERSION) && dir.join(LIBRARY).exists())
            .then_some(dir)
    };
    ask(&["rustup", "run", RUST_VERSION, "rustc"]).or_else(|| ask(&["rustc"])).with_context(|| {
        format!(
            "this needs Rust {RUST_VERSION} with its source. Install it with:\n    \
             rustup toolchain install {RUST_VERSION} --component rust-src"
        )
    })
}
