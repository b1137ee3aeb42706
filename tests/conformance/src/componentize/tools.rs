//! The programs that make components, from their registries.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use xtask::process::CommandExt;
use xtask::workspace::Workspace;

use crate::npm;

const PYPI: &str = "componentize-py==0.25.1";
const NPM: [&str; 3] = [
    "@bytecodealliance/componentize-js@0.23.0",
    "@bytecodealliance/jco@1.42.0",
    // componentize-js uses this without depending on it, and cannot read its input with jco's.
    "@bytecodealliance/preview2-shim@0.17.9",
];

/// Returns componentize-py, after installing it beneath `target`.
pub(crate) fn python(workspace: &Workspace) -> Result<PathBuf> {
    let dir = workspace.target.join("componentize/python");
    let venv = Command::new("python3").args(["-m", "venv"]).arg(&dir).run();
    venv.context("componentize-py needs Python 3 with venv")?;
    Command::new(dir.join("bin/pip")).args(["install", "--quiet", PYPI]).run()?;
    Ok(dir.join("bin/componentize-py"))
}

/// Returns componentize-js or jco, after installing both beneath `target`.
pub(crate) fn node(workspace: &Workspace, name: &str) -> Result<PathBuf> {
    Ok(npm::install(workspace, "componentize/node", &NPM)?.join(".bin").join(name))
}
