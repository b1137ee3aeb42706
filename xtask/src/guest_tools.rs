//! What `thinwall cc` and `thinwall cargo` need, and `cargo xtask rust`, which tests the latter.

use std::env;
use std::process::Command;

use anyhow::{Context, Result};
use xtask::packages;
use xtask::process::CommandExt;
use xtask::workspace::Workspace;

use crate::test::EVERYTHING;
use crate::toolchain::Toolchain;

/// Installs Zig as `thinwall cc` advises, unless it is there. Without it, its tests say so.
pub(crate) fn provide_zig() -> Result<()> {
    let dir = env::home_dir().context("there is no home folder")?.join(".local/share/thinwall");
    if !dir.join("ziglang-0.14.1.dist-info").exists() {
        let pip = || Command::new("python3").args(["-m", "pip", "--version"]).works();
        if pip() || packages::provide(&[("pip3", "python3-pip")]) {
            let install = ["-m", "pip", "install", "--quiet", "--upgrade", "ziglang==0.14.1"];
            Command::new("python3").args(install).arg("--target").arg(dir).attempt();
        }
    }
    Ok(())
}

pub(crate) fn test_rust(workspace: &Workspace) -> Result<()> {
    provide_zig()?;
    packages::require(&[("clang-22", "clang-22")])?;
    let bin = Toolchain::pinned()?.with_source()?.join("bin");
    let path = env::var_os("PATH").unwrap_or_default();

    // The pinned toolchain may not be rustup's, so the tests get it on their PATH.
    let path = env::join_paths([bin].into_iter().chain(env::split_paths(&path)))?;
    let runner = format!("target.'cfg(all())'.runner = ['env', 'PATH={}']", path.display());
    let mut cargo = workspace.cargo(&["test", "--config", &runner]);
    cargo.args(EVERYTHING).args(["--test=toolchain", "--", "--ignored"]).run()
}
