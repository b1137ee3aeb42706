//! The mount table.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::fs::FileType;
use thinwall_abi::Errno;

use super::{FileSystem, Node, Place, Space};
use crate::fd::{Charge, Serving, Site};
use crate::limits::NativeRefusal;
use crate::sys::procfs;

/// The point at which the guest's root is.
pub(super) const ROOT_POINT: u16 = 0;

/// A guest's mounts, and the names that lead to them. It is empty for a guest without mounts.
#[derive(Default)]
pub(super) struct Table {
    pub(super) mounts: Vec<Mounted>,
    pub(super) points: Vec<Point>,
    pub(super) has_scratch: bool,
    /// Whether a [`FileSystem`] is the embedder's, which may open any file of the host's.
    pub(super) has_foreign_code: bool,
    /// Set if Landlock could not keep a native program to this table.
    pub(super) native_refusal: Option<NativeRefusal>,
    /// The counts of the mounts' descriptors against the guest.
    pub(super) charges: Vec<Charge>,
}

/// One mount.
pub(super) struct Mounted {
    pub(super) point: u16,
    /// Its root directory, which for an overlay is that of the lower half.
    pub(super) root: Node<'static>,
    pub(super) file_system: Option<Arc<dyn FileSystem>>,
    /// The scratch that it is, or that is the upper half of an overlay.
    pub(super) scratch: Option<Arc<Space>>,
    pub(super) is_overlay: bool,
    pub(super) read_only: bool,
    /// See [`Site::is_ordinary`].
    pub(super) is_ordinary: bool,
}

/// A name that the guest cannot remove, move or replace. The points form a tree, and a directory
/// that is no point has none beneath it.
#[derive(Default)]
pub(super) struct Point {
    /// The guest's path to it, which is empty for the root.
    pub(super) path: Arc<[u8]>,
    pub(super) children: Vec<u16>,
    pub(super) mount: Option<u16>,
    /// Whether it is a mount or leads to one, and so exists whatever its directory holds. Any other
    /// point only [protects](super::protecting) a name of the host's.
    pub(super) is_listed: bool,
    /// Whether all that lies beneath it, within its mount, is read-only.
    pub(super) read_only: bool,
}

impl Point {
    pub(super) fn name(&self) -> &[u8] {
        self.path.rsplit(|byte| *byte == b'/').next().unwrap_or_default()
    }
}

impl Mounted {
    /// A read-only mount that holds no file of the host's.
    pub(super) fn of(root: Node<'static>) -> Self {
        Self {
            point: ROOT_POINT,
            root,
            file_system: None,
            scratch: None,
            is_overlay: false,
            read_only: true,
            is_ordinary: false,
        }
    }

    /// The directory of the host's that holds its [real](Place::real) files.
    pub(super) fn host_root(&self) -> Option<BorrowedFd<'_>> {
        match (&self.scratch, &self.root) {
            (Some(space), _) => Some(space.root()),
            (None, Node::Host(root)) => Some(root.as_fd()),
            (None, _) => None,
        }
    }
}

/// The names in a path.
pub(super) fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').filter(|name| !name.is_empty())
}

/// What follows `directory` in `path`, if that is beneath it: nothing, or a slash and more.
pub(super) fn beneath<'p>(path: &'p [u8], directory: &[u8]) -> Option<&'p [u8]> {
    let rest = path.strip_prefix(directory.strip_suffix(b"/").unwrap_or(directory))?;
    match rest {
        b"/" => Some(b""),
        [] | [b'/', ..] => Some(rest),
        _ => None,
    }
}

impl Table {
    #[inline]
    pub(super) fn mount(&self, site: Site) -> Option<&Mounted> {
        self.mounts.get(usize::from(site.mount))
    }

    #[inline]
    pub(super) fn point(&self, id: u16) -> Option<&Point> {
        self.points.get(usize::from(id))
    }

    /// The points directly beneath one, with their ids.
    pub(super) fn children(&self, id: u16) -> impl Iterator<Item = (u16, &Point)> {
        let ids = self.point(id).map_or(&[][..], |point| &point.children);
        ids.iter().map(|id| (*id, &self.points[usize::from(*id)]))
    }

    pub(super) fn child(&self, id: u16, name: &[u8]) -> Option<(u16, &Point)> {
        self.children(id).find(|(_, point)| point.name() == name)
    }

    /// The point with this name beneath `parent`, which is added if need be. Returns `None` if there
    /// are too many points.
    pub(super) fn add_point(&mut self, parent: u16, name: &[u8]) -> Option<u16> {
        if let Some((id, _)) = self.child(parent, name) {
            return Some(id);
        }
        let id = u16::try_from(self.points.len()).ok().filter(|id| *id < Site::FOREIGN)?;
        let parent = &mut self.points[usize::from(parent)];
        parent.children.push(id);
        let path = [&parent.path, &b"/"[..], name].concat().into();
        self.points.push(Point { path, ..Point::default() });
        Some(id)
    }

    /// The root directory of the mount with this index.
    pub(super) fn root_of(&self, mount: u16) -> Place<'static> {
        let Mounted { point, root, is_overlay, read_only, is_ordinary, .. } =
            &self.mounts[usize::from(mount)];
        let site = Site {
            mount,
            point: *point,
            read_only: *read_only,
            is_ordinary: *is_ordinary,
            serving: Serving::Real,
        };
        Place {
            kind: Some(FileType::Directory),
            path: self.point(*point).map(|point| Arc::clone(&point.path)),
            is_lower: *is_overlay,
            ..Place::new(site, root.clone())
        }
    }

    /// The guest's root directory.
    pub(super) fn root(&self) -> Result<Place<'static>, Errno> {
        let mount = self.point(ROOT_POINT).and_then(|root| root.mount);
        Ok(self.root_of(mount.ok_or(Errno::ENOENT)?))
    }

    /// The site of a file of the host's, and the guest's path to it, by its path without links. Of
    /// several mounts that hold it, a scratch is chosen first, and then one that is writable.
    pub(super) fn find_host_path(&self, host: &[u8]) -> Option<(Site, Vec<u8>)> {
        let within = |(index, mount): (u16, &Mounted)| {
            let root = procfs::path_of(mount.host_root()?).ok()?;
            let rest = beneath(host, root.as_os_str().as_encoded_bytes())?;
            let mut site = Site { is_ordinary: false, ..self.root_of(index).site };
            for name in names(rest) {
                let point = self.child(site.point, name);
                // Another mount hides it.
                if point.is_some_and(|(_, point)| point.mount.is_some()) {
                    return None;
                }
                site.read_only |= point.is_some_and(|(_, point)| point.read_only);
                site.point = point.map_or(Site::NO_POINT, |(id, _)| id);
            }
            Some((site, [&self.point(mount.point)?.path, rest].concat()))
        };
        let rank = |site: Site| (self.mount(site).map(|it| it.scratch.is_some()), !site.read_only);
        (0..).zip(&self.mounts).filter_map(within).max_by_key(|(site, _)| rank(*site))
    }
}
