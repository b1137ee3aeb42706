//! Type-checks for the other supported architectures.

use std::env;

use anyhow::Result;
use xtask::process::CommandExt;
use xtask::workspace::Workspace;

use super::ARCHITECTURES;
use crate::toolchain::{Toolchain, provide_target};

pub(crate) fn check(workspace: &Workspace) -> Result<()> {
    let [aarch64, riscv64] = ARCHITECTURES.map(|it| it.target);
    let mut everything = vec!["--all-targets", "--all-features"];
    for package in workspace.packages.iter().filter(|it| it.is_published) {
        everything.extend(["--package", &package.name]);
    }
    check_target(workspace, aarch64, &everything)?;
    // The rest takes minutes, and hardly tells these two apart.
    check_target(workspace, riscv64, &["--package=thinwall", "--no-default-features"])
}

fn check_target(workspace: &Workspace, target: &str, selection: &[&str]) -> Result<()> {
    let mut cargo;
    if provide_target(target) {
        cargo = workspace.cargo(&["check"]);
    } else {
        eprintln!("rustup has no standard library for {target}, so it is built from source");
        cargo = Toolchain::pinned()?.cargo_with_build_std()?;
        cargo.args(["check", "-Zbuild-std"]);
    }
    cargo.args(["--target", target]).args(selection);

    // Wasmtime's build script insists on compiling a C file. A type check never
    // links the result, so the host's compiler will do, and nobody has to install
    // a cross compiler. A real cross build does not inherit the object: the
    // script runs again when this variable changes.
    let c_compiler = format!("CC_{}", target.replace('-', "_"));
    if env::var_os(&c_compiler).is_none() {
        cargo.env(c_compiler, "cc").env("CRATE_CC_NO_DEFAULTS", "1");
    }
    cargo.run()
}
