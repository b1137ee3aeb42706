//! Files that a guest may use.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// A part of the host's file system, for [`Command::mount`](crate::Command::mount).
#[derive(Clone, Debug)]
pub struct Mount {
    pub(crate) host: PathBuf,
    pub(crate) guest: OsString,
    pub(crate) read_only: bool,
}

impl Mount {
    /// The directory `host` and everything beneath it, which the guest knows as
    /// `guest`. No path and no symlink leads out of it. Each run opens it anew.
    pub fn dir(host: impl AsRef<Path>, guest: impl AsRef<OsStr>) -> Self {
        Self { host: host.as_ref().into(), guest: guest.as_ref().into(), read_only: false }
    }

    /// Makes any change through this mount fail with `EROFS`.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }
}
