//! [`Mount`]: files that a guest may use.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use thinwall_kernel::fs::{FileSystem, MountSource, MountSpec};

use crate::{Scratch, Tar};

/// Files for a guest, under a name of your choice.
///
/// A WASI guest has no others. Neither has a Linux guest, once it has any mount. Mounts can nest,
/// and no two can have the same name. For a Linux guest, a relative name starts at its working
/// directory.
#[derive(Clone, Debug)]
pub struct Mount(pub(crate) MountSpec);

impl Mount {
    fn new(source: MountSource, guest: impl AsRef<OsStr>, read_only: bool) -> Self {
        Self(MountSpec { source, upper: None, guest: guest.as_ref().into(), read_only })
    }

    /// The directory `host` and everything beneath it, which the guest knows as
    /// `guest`. No path and no symlink leads out of it. Each run opens it anew.
    pub fn dir(host: impl AsRef<Path>, guest: impl AsRef<OsStr>) -> Self {
        Self::new(MountSource::Directory(host.as_ref().into()), guest, false)
    }

    /// A read-only file system in memory.
    pub fn tar(tar: &Tar, guest: impl AsRef<OsStr>) -> Self {
        Self::new(MountSource::BuiltIn(Arc::new(tar.clone())), guest, true)
    }

    /// A directory of limited size. Once `scratch` has been dropped, no guest starts with this.
    pub fn scratch(scratch: &Scratch, guest: impl AsRef<OsStr>) -> Self {
        Self::new(MountSource::Scratch(scratch.into()), guest, false)
    }

    /// An archive that the guest can change. The changes go to `scratch`; see
    /// [`overlaid`](Self::overlaid).
    pub fn overlay(tar: &Tar, scratch: &Scratch, guest: impl AsRef<OsStr>) -> Self {
        Self::tar(tar, guest).overlaid(scratch)
    }

    /// A read-only file system of your own. It cannot go to a spawned process.
    pub fn file_system(files: impl FileSystem, guest: impl AsRef<OsStr>) -> Self {
        Self::new(MountSource::Foreign(Arc::new(files)), guest, true)
    }

    /// Makes an overlay of this mount. The guest can change any file, and the original stays as it
    /// is: the file is copied to the same path in `scratch`, and changed there.
    ///
    /// Runs that share the scratch see each other's changes. Use it for no other files.
    #[must_use]
    pub fn overlaid(self, scratch: &Scratch) -> Self {
        Self(MountSpec { upper: Some(scratch.into()), read_only: false, ..self.0 })
    }

    /// Makes any change through this mount fail with `EROFS`. If its directory lies inside another
    /// mount's, it is read-only there too.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self(MountSpec { read_only: true, ..self.0 })
    }
}

impl From<Mount> for MountSpec {
    fn from(mount: Mount) -> Self {
        mount.0
    }
}
