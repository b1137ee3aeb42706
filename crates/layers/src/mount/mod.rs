//! Files that a guest may use, and the layers that give it those.

mod answers;
mod confinement;
mod namespace;
mod table;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use thinwall_kernel::LayerList;

pub(crate) use self::confinement::Confinement;
pub(crate) use self::namespace::Namespace;
use crate::scratch::{Quota, Space};
use crate::{Error, Scratch, Tar};

/// Files for a guest, under a name of your choice.
///
/// A WASI guest has no others. Neither has a Linux guest, once it has any mount.
#[derive(Clone)]
pub struct Mount {
    pub(crate) source: Backing,
    pub(crate) guest: OsString,
    pub(crate) read_only: bool,
}

#[derive(Clone)]
pub(crate) enum Backing {
    Directory(PathBuf),
    Tar(Tar),
    Scratch(Arc<Space>),
}

impl Mount {
    /// The directory `host` and everything beneath it, which the guest knows as
    /// `guest`. No path and no symlink leads out of it. Each run opens it anew.
    ///
    /// A Linux guest can know it only by the host's name.
    pub fn dir(host: impl AsRef<Path>, guest: impl AsRef<OsStr>) -> Self {
        let source = Backing::Directory(host.as_ref().into());
        Self { source, guest: guest.as_ref().into(), read_only: false }
    }

    /// A read-only file system in memory.
    pub fn tar(tar: &Tar, guest: impl AsRef<OsStr>) -> Self {
        Self { source: Backing::Tar(tar.clone()), guest: guest.as_ref().into(), read_only: true }
    }

    /// A directory of limited size. Once `scratch` has been dropped, no guest starts with this.
    pub fn scratch(scratch: &Scratch, guest: impl AsRef<OsStr>) -> Self {
        let source = Backing::Scratch(Arc::clone(&scratch.0));
        Self { source, guest: guest.as_ref().into(), read_only: false }
    }

    /// Makes any change through this mount fail: with `EROFS`, or for a Linux guest
    /// mostly with `EACCES`.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    fn host_path(&self) -> Option<&Path> {
        match &self.source {
            Backing::Directory(path) => Some(path),
            Backing::Scratch(space) => Some(&space.path),
            Backing::Tar(_) => None,
        }
    }

    /// Whether it needs [`mount_for_wasi`].
    fn needs_layer(&self) -> bool {
        !matches!(self.source, Backing::Directory(_))
    }
}

impl fmt::Debug for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mount")
            .field("host", &self.host_path())
            .field("guest", &self.guest)
            .field("read_only", &self.read_only)
            .finish()
    }
}

/// A mount as WASI has it.
pub struct Preopen<'a> {
    /// `None` if a layer gives the guest the descriptor.
    pub host: Option<&'a Path>,
    /// The guest's name for it.
    pub guest: &'a OsStr,
    /// Whether changes are refused.
    pub read_only: bool,
}

/// Adds the layers for a WASI guest whose preopens, from the descriptor `first` on, are these mounts.
pub fn mount_for_wasi(layers: &mut LayerList, mounts: &[Mount], first: u16) -> io::Result<()> {
    if !mounts.iter().any(Mount::needs_layer) {
        return Ok(());
    }
    if let Some(namespace) = Namespace::for_wasi(mounts, first) {
        layers.push(namespace);
    }
    add_quota(layers, mounts)
}

/// Adds the layers for a Linux guest, and starts it in `directory`, which may be in a mount.
pub fn mount_for_linux(
    layers: &mut LayerList,
    mounts: &[Mount],
    directory: &mut Option<OsString>,
) -> io::Result<()> {
    let confinement = Confinement::new(mounts)?;
    if mounts.iter().any(Mount::needs_layer) {
        let (namespace, real) = Namespace::for_linux(mounts, directory.as_ref().map(Path::new))?;
        layers.push(namespace);
        *directory = Some(real.into());
    }
    layers.push(confinement);
    add_quota(layers, mounts)
}

fn add_quota(layers: &mut LayerList, mounts: &[Mount]) -> io::Result<()> {
    let spaces = mounts.iter().filter_map(|mount| match &mount.source {
        Backing::Scratch(space) => Some(Arc::clone(space)),
        _ => None,
    });
    let spaces: Vec<_> = spaces.collect();
    if !spaces.is_empty() {
        layers.push(Quota(spaces));
    }
    let needs = |error| Error::io("these mounts need procfs at /proc", error);
    Ok(rustix::fs::access("/proc/thread-self/fd", rustix::fs::Access::EXISTS).map_err(needs)?)
}

impl<'a> From<&'a Mount> for Preopen<'a> {
    fn from(mount: &'a Mount) -> Self {
        Self { host: mount.host_path(), guest: &mount.guest, read_only: mount.read_only }
    }
}
