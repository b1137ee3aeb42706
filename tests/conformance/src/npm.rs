//! Packages from npm.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use xtask::process::CommandExt;
use xtask::workspace::Workspace;

/// Installs `packages` in this folder beneath `target`, and returns its `node_modules`.
pub(crate) fn install(workspace: &Workspace, folder: &str, packages: &[&str]) -> Result<PathBuf> {
    let dir = workspace.target.join(folder);
    fs::create_dir_all(&dir)?;
    let mut npm = Command::new("npm");
    npm.args(["install", "--loglevel=error", "--prefix"]).arg(&dir).args(packages);
    npm.read().with_context(|| {
        format!("cannot install {}, which needs Node.js 20 or later, with npm", packages.join(", "))
    })?;
    Ok(dir.join("node_modules"))
}
