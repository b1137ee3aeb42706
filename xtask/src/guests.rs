//! `cargo xtask guests`: builds the .wasm files and the unikernel, which are committed with their
//! source.
//!
//! A guest is a workspace package with this in its manifest:
//!
//! ```toml
//! [package.metadata.guest]
//! output = "name.wasm"
//! simd-output = "name-simd.wasm"        # optional
//! threads-output = "name-threads.wasm"  # optional; built with the feature `threads`
//! component-output = "name-p2.wasm"     # optional; built for wasm32-wasip2
//! link-args = ["--stack-first"]         # optional
//! target = "wasm32-wasip2"              # optional; by default wasm32-unknown-unknown
//! ```
//!
//! The guest is the package's library or, if it has none, its only binary.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use xtask::process::CommandExt;
use xtask::workspace::{self, Package, Workspace};

use crate::generated::Mode;
use crate::toolchain::Toolchain;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The guests to build [default: all]
    #[arg(value_name = "PACKAGE")]
    packages: Vec<String>,
    #[command(flatten)]
    mode: Mode,
}

/// Fails if any committed guest differs from what its source builds.
pub(crate) fn check(workspace: &Workspace) -> Result<()> {
    run(workspace, &Options { packages: Vec::new(), mode: Mode { check: true } })
}

pub(crate) fn run(workspace: &Workspace, Options { packages, mode }: &Options) -> Result<()> {
    let mut builds: Vec<_> = workspace.packages.iter().flat_map(Build::all_of).collect();
    ensure!(!builds.is_empty(), "no package has a [package.metadata.guest] section");
    let names: BTreeSet<_> = builds.iter().map(|build| &build.package.name).collect();
    for name in packages {
        ensure!(names.contains(name), "{name} is none of the guests: {names:?}");
    }
    builds.retain(|build| packages.is_empty() || packages.contains(&build.package.name));
    let targets: BTreeSet<_> = builds.iter().map(|build| build.target).collect();
    let toolchain = Toolchain::with_targets(&Vec::from_iter(targets))?;

    // One package at a time, so that no guest changes the features of another's dependencies.
    for build @ Build { package, output, .. } in &builds {
        let mut cargo = toolchain.cargo();
        // The unikernel is a library, so that it can be empty on other targets.
        let kind = if build.target.ends_with("-none") { "bin" } else { "cdylib" };
        cargo.arg("rustc").args(package.has_library.then(|| format!("--crate-type={kind}")));
        select(&mut cargo, &toolchain, build)?;
        let built = workspace::build(&mut cargo, |target| {
            ["bin", "cdylib"].into_iter().any(|it| target["crate_types"].contains(it))
                && !target["kind"].contains("custom-build")
        })?;
        let module = built.last().with_context(|| format!("{} built no module", package.name))?;
        mode.apply(&package.dir.join(output), &fs::read(module)?, "guests")?;
    }
    // The host's clippy never sees the code under `cfg(target_arch = "wasm32")`.
    for build in &builds {
        let mut clippy = toolchain.clippy()?;
        select(&mut clippy, &toolchain, build)?;
        clippy.args(["--", "--deny=warnings"]).run()?;
    }
    Ok(())
}

/// How one file is built.
struct Build<'a> {
    package: &'a Package,
    output: &'a str,
    target: &'a str,
    feature: Option<&'a str>,
    rustc_flag: Option<&'a str>,
}

impl<'a> Build<'a> {
    fn all_of(package: &'a Package) -> impl Iterator<Item = Self> {
        let target = &package.guest_target;
        let plain = |output| Self { package, output, target, feature: None, rustc_flag: None };
        let simd = |output| Self { rustc_flag: Some("-Ctarget-feature=+simd128"), ..plain(output) };
        let threads = |output| Self {
            target: "wasm32-wasip1-threads",
            feature: Some("threads"),
            // The host gives each thread's instance of a layer a stack of its own.
            rustc_flag: Some("-Clink-arg=--export=__stack_pointer"),
            ..plain(output)
        };
        let component = |output| Self { target: "wasm32-wasip2", ..plain(output) };
        let builds = [
            package.guest_output.as_deref().map(plain),
            package.simd_output.as_deref().map(simd),
            package.threads_output.as_deref().map(threads),
            package.component_output.as_deref().map(component),
        ];
        builds.into_iter().flatten()
    }
}

/// Points a Cargo command at a guest, and shuts out what differs between users and machines.
fn select(cargo: &mut Command, toolchain: &Toolchain, build: &Build<'_>) -> Result<()> {
    let &Build { package, target, feature, rustc_flag, .. } = build;
    cargo.args(feature.map(|feature| format!("--features={feature}")));
    cargo.args(["--package", &package.name, "--target", target, "--profile=guest"]);
    cargo.arg("--config").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/guest-profile.toml"));
    cargo.arg(if package.has_library { "--lib" } else { "--bins" });

    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"CARGO_PROFILE_") {
            cargo.env_remove(name);
        }
    }
    cargo.env_remove("RUSTC_BOOTSTRAP").env("CARGO_INCREMENTAL", "0");
    // The target's default, which the user's configuration may have replaced.
    let linker = if target == "wasm32-wasip2" { "wasm-component-ld" } else { "rust-lld" };
    cargo.env(format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_")), linker);

    // Cargo names the workspace's own files by relative paths, but not those of dependencies.
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .context("cannot find Cargo's home: set CARGO_HOME")?;
    let mut flags = vec![toolchain.source_remap()];
    flags.extend(rustc_flag.map(String::from));
    flags.extend(package.link_args.iter().map(|arg| format!("-Clink-arg={arg}")));
    // There is a folder for each registry or mirror, named after its address.
    for registry in fs::read_dir(cargo_home.join("registry/src")).into_iter().flatten() {
        flags.push(format!("--remap-path-prefix={}=/registry", registry?.path().display()));
    }
    // This variable overrides RUSTFLAGS, and the flags in every configuration file.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(())
}
