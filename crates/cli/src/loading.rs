//! The options that say how a file becomes a program.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use thinwall::{Bounds, Error, Program, Runtime};

use crate::bounds;

#[derive(clap::Args)]
#[group(id = "loading")]
pub(crate) struct Options {
    /// What happens to an access outside the guest's memory; none and clamp let it go unnoticed
    #[arg(long, value_name = "STRATEGY", value_parser = bounds::one(), default_value = "mprotect")]
    bounds: Bounds,

    /// Neither use nor fill the cache of compiled code
    #[arg(long)]
    no_cache: bool,

    /// Accept a file from `thinwall compile`, which is native code and can do whatever you can
    #[arg(long)]
    allow_precompiled: bool,
}

impl Options {
    pub(crate) fn runtime(&self) -> Result<Runtime> {
        let mut runtime = Runtime::builder();
        runtime.bounds(self.bounds);
        if let Some(directory) = cache_dir().filter(|_| !self.no_cache) {
            runtime.cache_dir(directory);
        }
        Ok(runtime.build()?)
    }

    #[expect(unsafe_code, reason = "loads native code")]
    pub(crate) fn load(&self, runtime: &Runtime, file: &Path) -> Result<Program> {
        match runtime.load(file) {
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

fn cache_dir() -> Option<PathBuf> {
    let absolute = |path: PathBuf| path.is_absolute().then_some(path);
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).and_then(absolute);
    Some(base.or_else(|| absolute(env::home_dir()?.join(".cache")))?.join("thinwall").join("code"))
}
