//! What Cargo knows about the workspace.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use jzon::JsonValue;

use crate::process::CommandExt;

/// The target of a guest whose manifest names none.
pub const DEFAULT_GUEST_TARGET: &str = "wasm32-unknown-unknown";

/// The workspace, as `cargo metadata` describes it.
pub struct Workspace {
    /// The folder of the top manifest.
    pub root: PathBuf,
    /// Cargo's target directory.
    pub target: PathBuf,
    /// The members.
    pub packages: Vec<Package>,
}

/// A member of the workspace.
pub struct Package {
    /// The name in its manifest.
    pub name: String,
    /// The version in its manifest.
    pub version: String,
    /// Whether it goes to crates.io.
    pub is_published: bool,
    /// The names of its features, `default` included.
    pub features: Vec<String>,
    /// The folder of its manifest.
    pub dir: PathBuf,
    /// The file name under `[package.metadata.guest]`, if the package is a guest.
    pub guest_output: Option<String>,
    /// Where a second build of the guest goes, which uses SIMD.
    pub simd_output: Option<String>,
    /// Where a second build of a layer goes, which is for guests with threads.
    pub threads_output: Option<String>,
    /// Where a second build of a guest goes, which is a component.
    pub component_output: Option<String>,
    /// The arguments for a guest's linker, from the same section.
    pub link_args: Vec<String>,
    /// The target that a guest is built for, from the same section.
    pub guest_target: String,
    /// Whether it has a library, and not only binaries.
    pub has_library: bool,
}

impl Workspace {
    pub(crate) fn load() -> Result<Self> {
        let metadata = cargo().args(["metadata", "--no-deps", "--format-version=1"]).read()?;
        let metadata = jzon::parse(&metadata)?;
        Ok(Self {
            root: string(&metadata, "workspace_root")?.into(),
            target: string(&metadata, "target_directory")?.into(),
            packages: metadata["packages"].members().map(Package::parse).collect::<Result<_>>()?,
        })
    }

    /// The user's own Cargo, at the root of the workspace.
    pub fn cargo(&self, args: &[&str]) -> Command {
        let mut cargo = cargo();
        cargo.current_dir(&self.root).args(args);
        cargo
    }

    /// Prints a table in CSV, and saves it for `cargo xtask bench-report`.
    pub fn save_results(&self, name: &str, csv: &[u8]) -> Result<()> {
        print!("{}", str::from_utf8(csv)?);
        let results = self.target.join("bench-results");
        fs::create_dir_all(&results)?;
        Ok(fs::write(results.join(name).with_extension("csv"), csv)?)
    }

    /// Builds one of the workspace's binaries in release mode.
    pub fn release_binary(&self, name: &str) -> Result<PathBuf> {
        // With these the dependencies have the benchmarks' features, so Wasmtime is built once.
        let selection =
            ["--workspace", "--all-features", "--exclude=thinwall-fuzz", "--example=hello"];
        self.build_program(&[&selection[..], &["--release", "--bin", name]].concat(), name)
    }

    /// Builds a program in the profile of the tests. `kind` is `--bin` or `--example`.
    pub fn test_program(&self, kind: &str, name: &str) -> Result<PathBuf> {
        // With an example, the dependencies have the features that the tests have built them with.
        self.build_program(&["--workspace", "--all-features", "--example=hello", kind, name], name)
    }

    /// Builds the binary or the example with this name, which `args` select.
    pub fn build_program(&self, args: &[&str], name: &str) -> Result<PathBuf> {
        let is_program = |it: &JsonValue| it["name"] == name && it["crate_types"].contains("bin");
        let programs = build(self.cargo(&["build"]).args(args), is_program)?;
        programs.into_iter().next_back().with_context(|| format!("Cargo built no {name}"))
    }
}

impl Package {
    fn parse(package: &JsonValue) -> Result<Self> {
        let manifest = string(package, "manifest_path")?;
        let guest = &package["metadata"]["guest"];
        let guest_output = (!guest.is_null())
            .then(|| string(guest, "output").map(str::to_owned))
            .transpose()
            .with_context(|| format!("in [package.metadata.guest] of {manifest}"))?;
        Ok(Self {
            name: string(package, "name")?.to_owned(),
            version: string(package, "version")?.to_owned(),
            is_published: package["publish"].is_null(),
            features: package["features"].entries().map(|(name, _)| name.to_owned()).collect(),
            dir: Path::new(manifest).parent().context("a manifest has no folder")?.to_owned(),
            guest_output,
            simd_output: guest["simd-output"].as_str().map(str::to_owned),
            threads_output: guest["threads-output"].as_str().map(str::to_owned),
            component_output: guest["component-output"].as_str().map(str::to_owned),
            link_args: guest["link-args"].members().map(JsonValue::to_string).collect(),
            guest_target: guest["target"].as_str().unwrap_or(DEFAULT_GUEST_TARGET).to_owned(),
            has_library: package["targets"].members().any(|target| {
                ["lib", "rlib", "cdylib"].into_iter().any(|kind| target["kind"].contains(kind))
            }),
        })
    }
}

/// Runs a Cargo command that builds, and returns the files of the targets that `wanted` accepts.
///
/// Asking Cargo spares us guessing where the user's configuration puts them.
pub fn build(cargo: &mut Command, wanted: impl Fn(&JsonValue) -> bool) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for line in cargo.arg("--message-format=json-render-diagnostics").read()?.lines() {
        let message = jzon::parse(line)?;
        if message["reason"] == "compiler-artifact" && wanted(&message["target"]) {
            files.extend(message["filenames"][0].as_str().map(PathBuf::from));
        }
    }
    Ok(files)
}

/// The user's own Cargo, in the current directory.
pub fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

fn string<'a>(object: &'a JsonValue, key: &str) -> Result<&'a str> {
    object[key].as_str().with_context(|| format!("`{key}` is missing or is not a string"))
}
