//! Builds C, C++ and Rust programs as Linux guests. This is what `thinwall cc` and its kin run.
//!
//! ```text
//! thinwall cc ────> clang ─┐
//!                          ├─> the sysroot's bin/wasm-ld ─> thinwall ld ─> wasm-ld, and a `#!` line
//! thinwall cargo ─> rustc ─┘
//! ```
//!
//! Zig's package has clang, wasm-ld, and the sources of musl and libc++. The files in `port` are
//! laid over those, and built into a sysroot in the cache on first use.

mod cache;
mod cargo;
mod cc;
mod link;
mod process;
mod sysroot;
mod zig;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::sysroot::{DataModel, Sysroot};
use crate::zig::Zig;

/// The target's name, for `configure --host` and for Cargo.
const TRIPLE: &str = "wasm32-unknown-linux-musl";

/// The tools. Each takes the arguments of the usual one of its name, and returns only if it has not
/// taken the place of the calling process.
pub struct Toolchain {
    /// The `thinwall` command, which the tools call back and which runs what they make.
    pub thinwall: PathBuf,
    /// The folder in which sysroots are kept.
    pub cache: PathBuf,
    /// Shows how far a long build is. It is called with `None` at the end.
    pub progress: fn(Option<&str>),
}

impl Toolchain {
    /// `cc`.
    pub fn cc(&self, args: Vec<OsString>) -> Result<ExitCode> {
        cc::compile(&Sysroot::open(self, DataModel::inherited())?, "gcc", args)
    }

    /// `c++`.
    pub fn cxx(&self, args: Vec<OsString>) -> Result<ExitCode> {
        cc::compile(&Sysroot::open(self, DataModel::inherited())?, "g++", args)
    }

    /// `cargo`.
    pub fn cargo(&self, args: Vec<OsString>) -> Result<ExitCode> {
        cargo::cargo(self, args)
    }

    /// `ld`, which the compilers call.
    pub fn ld(&self, args: Vec<OsString>) -> Result<ExitCode> {
        link::link(&Sysroot::open(self, DataModel::inherited())?, args)
    }

    /// `ar`.
    pub fn ar(&self, args: Vec<OsString>) -> Result<ExitCode> {
        process::exec(Zig::find(&self.cache)?.tool("ar").args(args))
    }

    /// `ranlib`.
    pub fn ranlib(&self, args: Vec<OsString>) -> Result<ExitCode> {
        process::exec(Zig::find(&self.cache)?.tool("ranlib").args(args))
    }
}
