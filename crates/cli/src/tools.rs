//! The subcommands that stand in for other programs, and so leave all their arguments alone.

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use thinwall_toolchain::Toolchain;

use crate::{loading, progress, run};

#[derive(clap::Parser)]
pub(crate) enum Tool {
    /// Compiles C into a Linux guest that can be executed, with the options of clang
    Cc,
    /// The same for C++
    #[command(name = "c++")]
    Cxx,
    /// Makes a static library for `cc` and `c++`
    Ar,
    /// Indexes a static library
    Ranlib,
    /// Runs Cargo, which then builds Rust programs as Linux guests
    Cargo,
    #[command(hide = true)]
    Ld,
    /// Runs FILE [ARG]... as a native program would run: the `#!` line that `cc` writes names this
    Exec,
}

impl Tool {
    pub(crate) fn execute(self, args: Vec<OsString>) -> Result<ExitCode> {
        let tool = match self {
            Self::Cc => Toolchain::cc,
            Self::Cxx => Toolchain::cxx,
            Self::Ar => Toolchain::ar,
            Self::Ranlib => Toolchain::ranlib,
            Self::Cargo => Toolchain::cargo,
            Self::Ld => Toolchain::ld,
            Self::Exec => return run::exec(args),
        };
        let cache =
            loading::cache_dirs().next().context("there is no cache: set XDG_CACHE_HOME")?;
        let cache = cache.join("toolchain");
        thinwall_os::private_directory(&cache).with_context(|| {
            format!("cannot use {}; set XDG_CACHE_HOME to another folder", cache.display())
        })?;
        let thinwall = env::current_exe().context("cannot find the path of thinwall")?;
        tool(&Toolchain { thinwall, cache, progress: show_progress }, args)
    }
}

/// A terminal gets every step. A log gets the first, which says why the tool is slow.
fn show_progress(step: Option<&str>) {
    static IS_BUILDING: AtomicBool = AtomicBool::new(false);
    let was_building = IS_BUILDING.swap(step.is_some(), Ordering::Relaxed);
    match step {
        Some(step) if progress::is_shown() => {
            progress::replace_line(format_args!("thinwall: {step}"))
        }
        None if progress::is_shown() => progress::replace_line(format_args!("")),
        Some(step) if !was_building => crate::report(step),
        _ => {}
    }
}
