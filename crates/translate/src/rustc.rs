//! Runs rustc.

use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::error::{Error, Result};
use crate::source::PARTS;

/// rustc recurses on blocks. Only what it uses of this costs anything.
const STACK: usize = 512 << 20;

/// How much of rustc's complaints an error shows.
const SHOWN: usize = 4000;

/// What rustc says of a target that is not installed, and of one that it does not know.
const NO_TARGET: [&str; 2] = ["can't find crate for `core`", "could not find specification for"];

/// The machines that rustc compiles for. The compiler is the one that the variable `RUSTC` names,
/// or else `rustc`.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// Any that rustc has the `core` library for.
    pub triple: &'a str,
    /// A name from `rustc --print target-cpus`, or `None` for the triple's own.
    pub cpu: Option<&'a str>,
}

impl Target<'_> {
    /// Compiles a crate with these further arguments, and returns the file `output`.
    pub(crate) fn compile(
        &self,
        source: &str,
        arguments: &[&str],
        output: &str,
    ) -> Result<Vec<u8>> {
        let scratch = tempfile::Builder::new().prefix("thinwall-").tempdir()?;
        let input = scratch.path().join("guest.rs");
        fs::write(&input, source)?;

        let program = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
        let mut remap = OsString::from(scratch.path());
        remap.push("=");
        let mut rustc = Command::new(&program);
        rustc
            .args(["--edition=2024", "--error-format=short", "-Copt-level=3", "-Cpanic=abort"])
            .args(["-Coverflow-checks=off", "--cap-lints=allow"])
            .arg(format!("-Ccodegen-units={PARTS}"))
            .arg(format!("--target={}", self.triple))
            .args(self.cpu.map(|cpu| format!("-Ctarget-cpu={cpu}")))
            .args(arguments)
            .arg("--remap-path-prefix")
            .arg(remap)
            .arg("--out-dir")
            .args([scratch.path(), &input])
            .env("RUST_MIN_STACK", STACK.to_string())
            .stdin(Stdio::null());
        let ended = rustc.output().map_err(|source| Error::NoRustc { program, source })?;
        if !ended.status.success() {
            let output = String::from_utf8_lossy(&ended.stderr[..ended.stderr.len().min(SHOWN)]);
            if NO_TARGET.iter().any(|complaint| output.contains(complaint)) {
                return Err(Error::NoTarget(self.triple.into()));
            }
            return Err(Error::Rustc { status: ended.status, output: output.trim_end().into() });
        }
        let missing = |error| Error::Rustc {
            status: ended.status,
            output: format!("it has not written {output}: {error}"),
        };
        fs::read(scratch.path().join(output)).map_err(missing)
    }
}
