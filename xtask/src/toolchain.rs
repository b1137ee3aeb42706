//! The pinned toolchain, which builds the guests.
//!
//! rustup and conda-forge ship the same binaries, so either gives the same bytes.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use xtask::packages::conda_create;
use xtask::process::{CommandExt, Unavailable};
use xtask::workspace::DEFAULT_GUEST_TARGET;

const VERSION: &str = "1.96.0";

pub(crate) struct Toolchain {
    sysroot: PathBuf,
    commit: String,
}

impl Toolchain {
    /// Finds the toolchain, or installs it.
    pub(crate) fn pinned() -> Result<Self> {
        Self::with_targets(&[DEFAULT_GUEST_TARGET])
    }

    /// Finds the toolchain with the standard libraries of these targets, or installs it.
    pub(crate) fn with_targets(targets: &[&str]) -> Result<Self> {
        // Both places are searched before either installer runs, so that a
        // machine where rustup cannot download waits for it only once.
        if let Some(toolchain) = Self::in_rustup(targets) {
            return Ok(toolchain);
        }
        let conda = CondaPrefix::lock()?;
        if let Some(toolchain) = conda.toolchain(targets) {
            return Ok(toolchain);
        }

        let list = targets.join(",");
        eprintln!("installing Rust {VERSION} for {list}");
        let install = ["toolchain", "install", VERSION, "--profile=minimal", "--no-self-update"];
        let parts = ["--target", &list, "--component=clippy"];
        if rustup().args(install).args(parts).attempt()
            && let Some(toolchain) = Self::in_rustup(targets)
        {
            return Ok(toolchain);
        }
        if let Some(toolchain) = conda.install(targets)? {
            return Ok(toolchain);
        }
        bail!(Unavailable(format!(
            "Rust {VERSION} for {list} is missing: run `rustup {} {}`, \
             or put micromamba on the PATH to have it installed from conda-forge",
            install.join(" "),
            parts.join(" "),
        )))
    }

    fn in_rustup(targets: &[&str]) -> Option<Self> {
        let output = rustup().args(["run", VERSION, "rustc", "--print=sysroot"]).output().ok()?;
        let sysroot = str::from_utf8(&output.stdout).ok().filter(|_| output.status.success())?;
        Self::at(Path::new(sysroot.trim_end()), targets)
    }

    /// The toolchain in this folder, if it is the pinned one and can build for these targets.
    fn at(sysroot: &Path, targets: &[&str]) -> Option<Self> {
        // rustc resolves symlinks in its own path, and `source_remap` must spell it the same way.
        let sysroot = sysroot.canonicalize().ok()?;
        let about = Command::new(sysroot.join("bin/rustc")).arg("-vV").read().ok()?;
        let field = |name| about.lines().find_map(|line| line.strip_prefix(name));
        let commit = field("commit-hash: ")?.to_owned();
        (field("release: ")? == VERSION && targets.iter().all(|name| has_target(&sysroot, name)))
            .then_some(Self { sysroot, commit })
    }

    pub(crate) fn cargo(&self) -> Command {
        self.tool("cargo")
    }

    /// `cargo clippy`, if the toolchain has it or rustup can add it.
    pub(crate) fn clippy(&self) -> Result<Command> {
        if !self.provides("clippy", "bin/cargo-clippy") {
            bail!(Unavailable(format!(
                "linting the guests needs `rustup component add clippy --toolchain {VERSION}`"
            )));
        }
        // `cargo clippy` would find the default toolchain's on the PATH.
        let mut clippy = self.tool("cargo-clippy");
        clippy.arg("clippy");
        Ok(clippy)
    }

    /// The toolchain's folder, if it has rust-src or rustup can add it.
    pub(crate) fn with_source(&self) -> Result<&Path> {
        if !self.provides("rust-src", "lib/rustlib/src/rust/library") {
            bail!(Unavailable(format!(
                "building std needs `rustup component add rust-src --toolchain {VERSION}`"
            )));
        }
        Ok(&self.sysroot)
    }

    /// A Cargo that accepts `-Zbuild-std`.
    pub(crate) fn cargo_with_build_std(&self) -> Result<Command> {
        self.with_source()?;
        let mut cargo = self.cargo();
        cargo.env("RUSTC_BOOTSTRAP", "1");
        Ok(cargo)
    }

    /// The flag that hides where the toolchain is installed.
    ///
    /// Panic messages name files of the standard library. rustc spells them
    /// `/rustc/<commit>/..` unless rust-src is installed, and then by their real paths.
    pub(crate) fn source_remap(&self) -> String {
        let source = self.sysroot.join("lib/rustlib/src/rust");
        format!("--remap-path-prefix={}=/rustc/{}", source.display(), self.commit)
    }

    fn provides(&self, component: &str, file: &str) -> bool {
        let file = self.sysroot.join(file);
        file.exists()
            || rustup().args(["component", "add", component, "--toolchain", VERSION]).attempt()
                && file.exists()
    }

    fn tool(&self, name: &str) -> Command {
        let bin = self.sysroot.join("bin");
        let mut command = Command::new(bin.join(name));
        command.env("CARGO", bin.join("cargo")).env("RUSTC", bin.join("rustc"));
        // Empty values also override Cargo's configuration files.
        command.env("RUSTC_WRAPPER", "").env("RUSTC_WORKSPACE_WRAPPER", "");
        command
    }
}

/// The folder in the user's cache for conda-forge's build, locked against other runs.
struct CondaPrefix {
    path: PathBuf,
    /// Exists while an installation is unfinished. A conda prefix cannot be
    /// moved, which rules out installing elsewhere and renaming.
    unfinished: PathBuf,
    lock: File,
}

impl CondaPrefix {
    fn lock() -> Result<Self> {
        let dir = env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|dir| dir.is_absolute())
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .context("cannot find a cache folder: set XDG_CACHE_HOME")?
            .join("thinwall");
        let entry = |suffix| dir.join(format!("rust-{VERSION}{suffix}"));
        // The command line keeps compiled code in this folder too, so it must be private.
        let lock = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&dir)
            .and_then(|()| File::create(entry(".lock")))
            .and_then(|lock| lock.lock().map(|()| lock))
            .with_context(|| format!("cannot lock {}", entry(".lock").display()))?;
        Ok(Self { path: entry(""), unfinished: entry(".unfinished"), lock })
    }

    fn toolchain(&self, targets: &[&str]) -> Option<Toolchain> {
        if self.unfinished.exists() { None } else { Toolchain::at(&self.path, targets) }
    }

    fn install(&self, targets: &[&str]) -> Result<Option<Toolchain>> {
        if !Command::new("micromamba").arg("--version").works() {
            return Ok(None);
        }
        eprintln!("installing Rust {VERSION} from conda-forge into {}", self.path.display());
        File::create(&self.unfinished)?;
        if self.path.exists() {
            fs::remove_dir_all(&self.path)
                .with_context(|| format!("cannot clear {}", self.path.display()))?;
        }
        let packages = ["rust", "rust-src"]
            .map(String::from)
            .into_iter()
            .chain(targets.iter().map(|target| format!("rust-std-{target}")));
        let installed = conda_create(&self.path)
            .args(packages.map(|package| format!("{package}={VERSION}")))
            // If we are killed and micromamba is not, it holds the lock until it ends.
            .stdin(self.lock.try_clone()?)
            .attempt();
        if installed {
            fs::remove_file(&self.unfinished)?;
        }
        Ok(self.toolchain(targets))
    }
}

/// rustup, set to give up soon when it cannot download, and to install only what it is told to.
pub(crate) fn rustup() -> Command {
    let mut rustup = Command::new("rustup");
    rustup.env("RUSTUP_AUTO_INSTALL", "0");
    for (name, value) in [("RUSTUP_DOWNLOAD_TIMEOUT", "10"), ("RUSTUP_MAX_RETRIES", "1")] {
        if env::var_os(name).is_none() {
            rustup.env(name, value);
        }
    }
    rustup
}

/// The user's own rustc.
pub(crate) fn rustc() -> Command {
    Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
}

/// Whether the user's own rustc has the standard library of this target, or rustup can add it.
pub(crate) fn provide_target(target: &str) -> bool {
    let installed = || {
        let sysroot = rustc().arg("--print=sysroot").read();
        sysroot.is_ok_and(|sysroot| has_target(Path::new(sysroot.trim_end()), target))
    };
    installed() || rustup().args(["target", "add", target]).attempt() && installed()
}

/// Whether a toolchain has the standard library of this target.
fn has_target(sysroot: &Path, target: &str) -> bool {
    sysroot.join("lib/rustlib").join(target).join("lib").is_dir()
}
