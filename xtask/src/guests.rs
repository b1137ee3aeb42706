//! `cargo xtask guests`: builds the .wasm files that are committed beside their source.
//!
//! A guest is a workspace package with this in its manifest:
//!
//! ```toml
//! [package.metadata.guest]
//! output = "name.wasm"
//! simd-output = "name-simd.wasm"  # optional
//! link-args = ["--stack-first"]   # optional
//! ```

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use xtask::process::CommandExt;
use xtask::workspace::{self, Package, Workspace};

use crate::generated::Mode;
use crate::toolchain::{GUEST_TARGET, Toolchain};

pub(crate) fn run(workspace: &Workspace, mode: Mode) -> Result<()> {
    let guests: Vec<_> = workspace
        .packages
        .iter()
        .filter_map(|package| Some((package, package.dir.join(package.guest_output.as_ref()?))))
        .collect();
    ensure!(!guests.is_empty(), "no package has a [package.metadata.guest] section");
    let toolchain = Toolchain::pinned()?;

    // One package at a time, so that no guest changes the features of another's dependencies.
    let builds = guests.iter().flat_map(|(package, output)| {
        let simd = package.simd_output.as_ref().map(|name| (package.dir.join(name), "+simd128"));
        [(output.clone(), "")].into_iter().chain(simd).map(move |build| (package, build))
    });
    for (package, (output, features)) in builds {
        let mut cargo = toolchain.cargo();
        cargo.args(["rustc", "--crate-type=cdylib"]);
        select(&mut cargo, &toolchain, package, features)?;
        let built =
            workspace::build(&mut cargo, |target| target["crate_types"].contains("cdylib"))?;
        let module = built.last().with_context(|| format!("{} built no module", package.name))?;
        mode.apply(&output, &fs::read(module)?, "guests")?;
    }
    // The host's clippy never sees the code under `cfg(target_arch = "wasm32")`.
    for (package, _) in &guests {
        let mut clippy = toolchain.clippy()?;
        select(&mut clippy, &toolchain, package, "")?;
        clippy.args(["--", "--deny=warnings"]).run()?;
    }
    Ok(())
}

/// Points a Cargo command at a guest, and shuts out what differs between users and machines.
fn select(
    cargo: &mut Command,
    toolchain: &Toolchain,
    package: &Package,
    features: &str,
) -> Result<()> {
    cargo.args(["--package", &package.name, "--lib", "--target", GUEST_TARGET, "--profile=guest"]);

    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"CARGO_PROFILE_") {
            cargo.env_remove(name);
        }
    }
    cargo.env_remove("RUSTC_BOOTSTRAP").env("CARGO_INCREMENTAL", "0");
    cargo.env("CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_LINKER", "rust-lld");

    // Cargo names the workspace's own files by relative paths, but not those of dependencies.
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .context("cannot find Cargo's home: set CARGO_HOME")?;
    let mut flags = vec![toolchain.source_remap()];
    flags.extend((!features.is_empty()).then(|| format!("-Ctarget-feature={features}")));
    flags.extend(package.link_args.iter().map(|arg| format!("-Clink-arg={arg}")));
    // There is a folder for each registry or mirror, named after its address.
    for registry in fs::read_dir(cargo_home.join("registry/src")).into_iter().flatten() {
        flags.push(format!("--remap-path-prefix={}=/registry", registry?.path().display()));
    }
    // This variable overrides RUSTFLAGS, and the flags in every configuration file.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(())
}
