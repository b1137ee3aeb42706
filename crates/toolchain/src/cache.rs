//! Folders that are built once, and are either whole or absent.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use rayon::prelude::*;

use crate::{Toolchain, process};

/// A build in progress.
pub(crate) struct Build<'a> {
    /// What is left here becomes the folder.
    pub(crate) dir: &'a Path,
    what: &'a str,
    lock: &'a File,
    progress: fn(Option<&str>),
}

/// Calls `build` unless `dir` exists. Processes that come meanwhile wait for it.
pub(crate) fn build_once(
    toolchain: &Toolchain,
    dir: &Path,
    what: &str,
    build: impl FnOnce(&Build<'_>) -> Result<()>,
) -> Result<()> {
    if dir.exists() {
        return Ok(());
    }
    let locked = || {
        let lock = File::create(dir.with_added_extension("lock"))?;
        lock.lock()?;
        if dir.exists() {
            return Ok(());
        }
        let partial = dir.with_added_extension("partial");
        if partial.exists() {
            fs::remove_dir_all(&partial)?;
        }
        fs::create_dir(&partial)?;
        let progress = toolchain.progress;
        progress(Some(&format!("building {what}, which is needed only once")));
        let built = build(&Build { dir: &partial, what, lock: &lock, progress });
        progress(None);
        built?;
        anyhow::Ok(fs::rename(&partial, dir)?)
    };
    locked().with_context(|| format!("cannot build {what} in {}", dir.display()))
}

impl Build<'_> {
    /// Runs a step. It holds the lock too, so that if this process is killed, the next build waits
    /// until the step can write no more.
    pub(crate) fn run(&self, step: &mut Command) -> Result<()> {
        // What one project's build has set must not end up in the cache of all.
        for name in ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "CCC_OVERRIDE_OPTIONS"] {
            step.env_remove(name);
        }
        process::output(step.stdin(self.lock.try_clone()?)).map(drop)
    }

    /// Runs steps on all cores, in roughly their order.
    pub(crate) fn run_all(&self, steps: Vec<Command>) -> Result<()> {
        let (total, done) = (steps.len(), AtomicUsize::new(0));
        steps.into_iter().par_bridge().try_for_each(|mut step| {
            self.run(&mut step)?;
            let percent = (done.fetch_add(1, Ordering::Relaxed) + 1) * 100 / total;
            (self.progress)(Some(&format!("building {}, {percent}%", self.what)));
            Ok(())
        })
    }
}
