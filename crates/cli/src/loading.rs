//! The options that say how a file becomes a program.

use std::cell::Cell;
use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, bail, ensure};
use thinwall::{Bounds, Error, Program, Runtime, RuntimeBuilder};

use crate::{bounds, progress, size};

/// Which modules are accepted.
#[derive(clap::Args)]
pub(crate) struct Limits {
    /// Refuse a module whose estimated cost to compile is above this percentage of the default limit
    #[arg(long, value_name = "PERCENT", default_value_t = 100)]
    max_compile_cost: u64,

    /// Refuse a larger module [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_module_size: Option<u64>,
}

impl Limits {
    pub(crate) fn builder(&self) -> RuntimeBuilder {
        let mut builder = Runtime::builder();
        builder.max_compile_cost(self.max_compile_cost);
        if let Some(bytes) = self.max_module_size {
            builder.max_module_size(bytes);
        }
        builder
    }
}

/// The limits of a runtime in which guests also run.
#[derive(clap::Args)]
pub(crate) struct RunLimits {
    /// The native stack for each of the guest's threads, up to 1GiB; beyond it the guest traps [default: 8MiB]
    #[arg(long, value_name = "SIZE", value_parser = size::stack)]
    max_stack: Option<usize>,

    #[command(flatten)]
    modules: Limits,
}

impl RunLimits {
    pub(crate) fn builder(&self) -> RuntimeBuilder {
        let mut builder = self.modules.builder();
        if let Some(bytes) = self.max_stack {
            builder.max_stack(bytes);
        }
        builder
    }
}

/// The limits, and the cache.
#[derive(clap::Args)]
pub(crate) struct Compiling {
    #[command(flatten)]
    limits: RunLimits,

    /// Neither use nor fill the cache of compiled code
    #[arg(long)]
    no_cache: bool,
}

impl Compiling {
    pub(crate) fn builder(&self) -> RuntimeBuilder {
        let mut builder = self.limits.builder();
        if let Some(directory) = cache_dirs().next().filter(|_| !self.no_cache) {
            builder.cache_dir(directory.join("code"));
        }
        builder
    }
}

#[derive(clap::Args)]
#[group(id = "loading")]
pub(crate) struct Options {
    /// What happens to an access outside the guest's memory; none and clamp let it go unnoticed
    #[arg(long, value_name = "STRATEGY", value_parser = bounds::one(), default_value = "mprotect")]
    bounds: Bounds,

    #[command(flatten)]
    compiling: Compiling,

    /// Accept a file from `thinwall compile`, which is native code and can do whatever you can
    #[arg(long)]
    allow_precompiled: bool,

    /// In a container, the code that the node has compiled for the module.
    #[arg(skip)]
    pub(crate) code: Cell<Option<Vec<u8>>>,
}

impl Options {
    pub(crate) fn runtime(&self) -> Result<Runtime> {
        Ok(self.compiling.builder().bounds(self.bounds).build()?)
    }

    /// Loads the program in `file`. Besides Thinwall's, it can have the imports that are `provided`.
    #[expect(unsafe_code, reason = "loads native code")]
    pub(crate) fn load(
        &self,
        runtime: &Runtime,
        file: &Path,
        provided: impl Fn(&str, &str) -> bool,
    ) -> Result<Program> {
        // The node can read what the container's user cannot.
        if let Some(code) = self.code.take().filter(|_| File::open(file).is_ok()) {
            // SAFETY: `thinwall-oci` has had it compiled, and has sealed it.
            match unsafe { runtime.load_with_code(file, code) } {
                // The node has been upgraded since the container started.
                Err(Error::Artifact { reason, .. }) => crate::report(format_args!(
                    "compiling {} in the container, since the node's code does not suit: {reason}",
                    file.display()
                )),
                loaded => return Ok(loaded?),
            }
        }
        match progress::while_compiling(file, || runtime.load_checked(file, provided)) {
            Err(Error::Precompiled { .. }) if self.allow_precompiled => {
                ensure!(
                    file.is_file(),
                    "{} is precompiled, and so has to be a regular file",
                    file.display()
                );
                // SAFETY: with this option, the user vouches for the file.
                Ok(unsafe { runtime.load_precompiled(file) }?)
            }
            Err(Error::Precompiled { .. }) => bail!(
                "{} is precompiled native code, which no sandbox holds. If you trust it, pass \
                 --allow-precompiled before the file",
                file.display()
            ),
            loaded => Ok(loaded?),
        }
    }
}

static MOVED_CACHE: OnceLock<Option<PathBuf>> = OnceLock::new();

/// Gives this process another cache than the user's, or none.
pub(crate) fn move_cache(directory: Option<PathBuf>) {
    MOVED_CACHE.get_or_init(|| directory);
}

/// Where the cache of code and sysroots is, and then where it would be without `XDG_CACHE_HOME`.
pub(crate) fn cache_dirs() -> impl Iterator<Item = PathBuf> {
    let moved = MOVED_CACHE.get().cloned();
    let bases = [
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from),
        env::home_dir().map(|it| it.join(".cache")),
    ];
    let usual = bases
        .into_iter()
        .flatten()
        .filter(|base| base.is_absolute())
        .map(|base| base.join("thinwall"));
    moved.map_or_else(|| usual.collect(), Vec::from_iter).into_iter()
}
