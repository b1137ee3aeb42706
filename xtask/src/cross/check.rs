//! Type-checks the published crates, and their tests, for the other supported architecture.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::process::CommandExt;
use crate::toolchain::{Toolchain, has_target, rustup};
use crate::workspace::Workspace;

const TARGET: &str = "aarch64-unknown-linux-gnu";

pub(crate) fn check(workspace: &Workspace) -> Result<()> {
    let installed = || {
        let rustc = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
        let sysroot = Command::new(rustc).arg("--print=sysroot").read();
        sysroot.is_ok_and(|sysroot| has_target(Path::new(sysroot.trim_end()), TARGET))
    };
    let mut cargo;
    if installed() || rustup().args(["target", "add", TARGET]).attempt() && installed() {
        cargo = workspace.cargo(&["check"]);
    } else {
        eprintln!("rustup has no standard library for {TARGET}, so it is built from source");
        cargo = Toolchain::pinned()?.cargo_with_build_std()?;
        cargo.args(["check", "-Zbuild-std"]);
    }
    cargo.args(["--target", TARGET, "--all-targets", "--all-features"]);

    let crates = workspace.root.join("crates");
    for package in &workspace.packages {
        if package.dir.starts_with(&crates) && package.guest_output.is_none() {
            cargo.args(["--package", &package.name]);
        }
    }

    // Wasmtime's build script insists on compiling a C file. A type check never
    // links the result, so the host's compiler will do, and nobody has to install
    // a cross compiler. A real cross build does not inherit the object: the
    // script runs again when this variable changes.
    let c_compiler = format!("CC_{}", TARGET.replace('-', "_"));
    if env::var_os(&c_compiler).is_none() {
        cargo.env(c_compiler, "cc");
    }
    cargo.run()
}
