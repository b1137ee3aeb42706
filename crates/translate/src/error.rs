//! Why a module cannot be translated or compiled.

use std::ffi::OsString;
use std::io;
use std::process::ExitStatus;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a module cannot be translated, or its Rust cannot be compiled.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The module is not valid.
    #[error(transparent)]
    Invalid(#[from] wasmparser::BinaryReaderError),

    /// The module is valid, but beyond what is translated.
    #[error("{0}")]
    Unsupported(String),

    /// rustc cannot be started.
    #[error(
        "cannot run {}: {source}; install Rust with rustup, or name the compiler in the variable RUSTC",
        program.display()
    )]
    NoRustc {
        /// What was tried.
        program: OsString,
        /// What Linux reported.
        source: io::Error,
    },

    /// rustc does not know the target, or lacks its libraries.
    #[error(
        "rustc has no `core` library for {0}; add it with `rustup target add {0}`, or see `rustup target list`"
    )]
    NoTarget(String),

    /// rustc has failed.
    #[error("rustc, which has to be 1.95 or later, has failed ({status}):\n{output}")]
    Rustc {
        /// How it ended.
        status: ExitStatus,
        /// The start of what it wrote.
        output: String,
    },

    /// rustc's files cannot be written or read.
    #[error("cannot use the temporary directory, which the variable TMPDIR can change: {0}")]
    Scratch(#[from] io::Error),
}

/// Returns an [`Error::Unsupported`] with this message.
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::Error::Unsupported(format!($($message)*))) };
}

pub(crate) use refuse;
