//! Why a strategy cannot be had.

use std::io;

/// A strategy that does not exist, or that this host cannot provide.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No strategy has this name.
    #[error("{0:?} is not a strategy: choose none, clamp, trap, mprotect or uffd")]
    UnknownBounds(String),

    /// The Cargo feature `uffd` is off.
    #[error(
        "the strategy uffd is compiled out: enable the Cargo feature `uffd`, or choose mprotect"
    )]
    UffdCompiledOut,

    /// Linux refused a userfaultfd.
    #[error(
        "the strategy uffd is unavailable, because Linux refused a userfaultfd ({0}): it needs a \
         kernel built with CONFIG_USERFAULTFD, and a seccomp profile that allows the call, which \
         those of most containers do not; or choose mprotect"
    )]
    UffdUnavailable(io::Error),
}
