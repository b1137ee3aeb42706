//! One step of a walk: a name in a directory, or a symlink.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use thinwall_abi::Errno;

use super::place::PIN;
use super::table::Point;
use super::{FileSystem, Node, Place, Resolver, Rules, dev, proc_guard};
use crate::fd::Site;
use crate::sys::errno;

/// Linux's limit on one name.
const NAME_MAX: usize = 255;

/// The longest path to a file that is not the host's. Each step of a walk copies it.
const DEEPEST: usize = 8192;

/// Where a symlink leads.
pub(super) enum Link<'a> {
    Text(Vec<u8>),
    /// Straight to a file, as some links of procfs do.
    Magic(Place<'a>),
}

/// Gets hold of a name in a directory of the host's, and does not follow it.
pub(super) fn pin(
    directory: BorrowedFd<'_>,
    name: &[u8],
) -> Result<(Node<'static>, FileType), Errno> {
    let file = fs::openat(directory, name, PIN | OFlags::NOFOLLOW, Mode::empty()).map_err(errno)?;
    let kind = FileType::from_raw_mode(fs::fstat(&file).map_err(errno)?.st_mode);
    Ok((file.into(), kind))
}

impl<'a> Resolver<'a, '_> {
    /// Calls a method of the file system that a [`Node::Virtual`] is in.
    pub(super) fn ask<R>(
        self,
        site: Site,
        method: impl FnOnce(&dyn FileSystem) -> Result<R, Errno>,
    ) -> Result<R, Errno> {
        let mount = self.files.table.mount(site).and_then(|mount| mount.file_system.as_deref());
        self.files.without_forks(|| method(mount.ok_or(Errno::EIO)?))
    }

    /// Fails unless names can be looked up in this file.
    pub(super) fn check_searchable(self, directory: &Place<'_>) -> Result<(), Errno> {
        match directory.real() {
            Some(fd) => fs::statat(fd, c".", AtFlags::empty()).map(drop).map_err(errno)?,
            None if directory.kind()?.is_dir() => {}
            None => return Err(Errno::ENOTDIR),
        }
        if directory.site.mount == Site::FOREIGN { Err(Errno::EACCES) } else { Ok(()) }
    }

    /// What the guest finds by this name, which is not `.` or `..`. That may be another mount.
    pub(super) fn child(self, directory: &Place<'_>, name: &[u8]) -> Result<Place<'static>, Errno> {
        let Some((id, point)) = self.point_named(directory, name) else {
            return self.lookup(directory, name);
        };
        if let Some(mount) = point.mount {
            return Ok(self.files.table.root_of(mount));
        }
        let mut child = match self.lookup(directory, name) {
            Ok(child) if !point.is_listed || child.kind == Some(FileType::Directory) => child,
            Ok(_) | Err(Errno::ENOENT) if point.is_listed => Place {
                kind: Some(FileType::Directory),
                path: Some(Arc::clone(&point.path)),
                ..Place::new(Site { read_only: true, ..directory.site }, Node::Empty)
            },
            missing => return missing,
        };
        child.site.point = id;
        child.site.read_only |= point.read_only;
        Ok(child)
    }

    /// The point of the mount table that this name means. Some file systems of the host's take
    /// several spellings for one name.
    pub(super) fn point_named(
        self,
        directory: &Place<'_>,
        name: &[u8],
    ) -> Option<(u16, &'a Point)> {
        let table = &self.files.table;
        table.child(directory.site.point, name).or_else(|| {
            let fd = directory.real()?;
            let inode = |name| fs::statat(fd, name, AtFlags::SYMLINK_NOFOLLOW).map(|it| it.st_ino);
            table.children(directory.site.point).find(|(_, point)| {
                let is_folded = point.name().eq_ignore_ascii_case(name);
                let may_be_alias = is_folded || !name.is_ascii() || name.contains(&b'~');
                may_be_alias
                    && match (inode(name), inode(point.name())) {
                        (Err(_), Err(_)) => is_folded && !point.is_listed,
                        (own, points) => own == points,
                    }
            })
        })
    }

    /// The file with this name in the directory's own file system.
    pub(super) fn lookup(
        self,
        directory: &Place<'_>,
        name: &[u8],
    ) -> Result<Place<'static>, Errno> {
        if directory.real().is_none() || directory.site.mount == Site::FOREIGN {
            self.check_searchable(directory)?;
        }
        if directory.is_lower {
            self.lookup_merged(directory, name)
        } else {
            self.step(directory, name)
        }
    }

    /// As [`lookup`](Self::lookup), but in an overlay this sees only the lower half.
    pub(super) fn step(self, directory: &Place<'_>, name: &[u8]) -> Result<Place<'static>, Errno> {
        let site = Site { point: Site::NO_POINT, is_ordinary: false, ..directory.site };
        let (node, kind) = match &directory.node {
            Node::Host(fd) => match self.own_proc_entry(directory, name) {
                Some(entry) => (Node::Proc(entry), entry.kind()),
                None => pin(fd.as_fd(), name)?,
            },
            _ if name.len() > NAME_MAX => return Err(Errno::ENAMETOOLONG),
            Node::Virtual(inode) => self.ask(site, |files| {
                let child = files.lookup(*inode, OsStr::from_bytes(name))?;
                Ok((Node::Virtual(child), files.metadata(child)?.kind.file_type()))
            })?,
            Node::Empty => return Err(Errno::ENOENT),
            Node::Dev(_) => dev::lookup(name, self.files.is_rooted)?,
            Node::Proc(entry) => {
                self.proc_lookup(*entry, name).map(|entry| (Node::Proc(entry), entry.kind()))?
            }
        };
        let is_real = matches!((&directory.node, &node), (Node::Host(_), Node::Host(_)));
        let path = match &directory.path {
            _ if is_real && !directory.is_lower => None,
            Some(parent) if parent.len() >= DEEPEST => return Err(Errno::ENAMETOOLONG),
            Some(parent) => Some([parent, &b"/"[..], name].concat().into()),
            None => Some([&self.path(directory)?, &b"/"[..], name].concat().into()),
        };
        Ok(Place { site, node, kind: Some(kind), path, is_lower: directory.is_lower, access: None })
    }

    /// The text of a symlink. For any other file, the error is `EINVAL`.
    pub(crate) fn read_link(self, link: &Place<'_>) -> Result<Vec<u8>, Errno> {
        match &link.node {
            _ if link.kind()? != FileType::Symlink => Err(Errno::EINVAL),
            Node::Host(fd) => Ok(fs::readlinkat(fd, c"", Vec::new()).map_err(errno)?.into_bytes()),
            Node::Virtual(inode) => Ok(self
                .ask(link.site, |files| files.read_link(*inode))?
                .into_os_string()
                .into_vec()),
            Node::Dev(Some(index)) => Ok(dev::LINKS[*index].1.into()),
            Node::Proc(entry) => self.proc_link(*entry),
            Node::Dev(None) | Node::Empty => Err(Errno::EINVAL),
        }
    }

    /// Where the symlink with this name in `directory` leads.
    pub(super) fn follow(
        self,
        directory: &Place<'_>,
        name: &[u8],
        link: &Place<'_>,
        rules: Rules,
    ) -> Result<Link<'a>, Errno> {
        if let Node::Proc(entry) = link.node
            && let Some(file) = self.proc_target(entry, link.site)
        {
            return file.map(Link::Magic);
        }
        match directory.real().filter(|fd| link.fd().is_some() && proc_guard::has_magic_links(*fd))
        {
            None => self.read_link(link).map(Link::Text),
            Some(fd) if link.site.mount == Site::HOST => {
                match fs::openat(fd, name, PIN, Mode::empty()) {
                    Ok(file) if rules.only_looks || proc_guard::is_namespace(file.as_fd()) => {
                        Ok(Link::Magic(Place::new(Site::ON_HOST, file)))
                    }
                    Err(error) if rules.only_looks => Err(errno(error)),
                    _ => Err(Errno::ELOOP),
                }
            }
            // It could lead to any file that the host has open.
            Some(_) => Err(Errno::ELOOP),
        }
    }
}
