//! Finds Zig's package, which has the tools and the sources for C and C++.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::process;

/// Later releases have replaced many of musl's files with code of their own.
pub(crate) const VERSION: &str = "0.14.1";

/// Below the home folder, where the advised command installs it. With `--target`, pip needs neither
/// root nor a virtual environment.
const INSTALLED: &str = ".local/share/thinwall";

/// What `zig env` prints.
#[derive(Deserialize)]
pub(crate) struct Zig {
    zig_exe: PathBuf,
    /// Has the sources and the headers.
    pub(crate) lib_dir: PathBuf,
    version: String,
}

impl Zig {
    pub(crate) fn find(cache: &Path) -> Result<Self> {
        // Python can take longer to start than a file to compile, so what was found is remembered.
        let link = cache.join("zig");
        if let Some(zig) = Self::ask(&mut Command::new(&link)) {
            return Ok(zig);
        }
        let installed = env::home_dir().unwrap_or_default().join(INSTALLED).join("ziglang/zig");
        let zig = Self::ask(&mut Command::new(installed))
            .or_else(|| Self::ask(&mut Command::new("zig")))
            .or_else(|| Self::ask(&mut Command::new("python-zig")))
            .or_else(|| Self::ask(Command::new("python3").args(["-m", "ziglang"])))
            .with_context(|| {
                format!(
                    "this needs Zig {VERSION}, for its clang and its copy of musl. Put that `zig` on \
                     the PATH, or install it with:\n    \
                     python3 -m pip install --upgrade --target ~/{INSTALLED} ziglang=={VERSION}"
                )
            })?;
        // Without the link, the next search is only slower.
        let _ = fs::remove_file(&link);
        let _ = symlink(&zig.zig_exe, link);
        Ok(zig)
    }

    fn ask(zig: &mut Command) -> Option<Self> {
        // Zig prints paths relative to its working directory, and Python imports from there.
        zig.arg("env").current_dir("/").env_remove("ZIG_LIB_DIR");
        // It would fail without a home for this folder, which it does not use.
        let printed = process::ask(zig.env("ZIG_GLOBAL_CACHE_DIR", "/"))?;
        let zig: Self = serde_json::from_str(&printed).ok()?;
        (zig.version == VERSION).then(|| Self { lib_dir: Path::new("/").join(zig.lib_dir), ..zig })
    }

    /// One of its subcommands, such as `clang`.
    pub(crate) fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(&self.zig_exe);
        command.arg(name);
        command
    }
}
