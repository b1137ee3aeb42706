//! The attributes of files, where Linux cannot be left to tell them.

use std::os::fd::BorrowedFd;

use rustix::fs::{self, FileType};
use rustix::process::{getegid, geteuid};
use thinwall_abi::Errno;
use thinwall_abi::consts::*;
use thinwall_abi::layout::{Stat, Statfs, Timespec};
use thinwall_os::lock;
use zerocopy::FromZeros;

use super::{FileKind, Metadata, Node, Place, Resolver, dev};
use crate::fd::Site;
use crate::sys::{self, errno};

pub(super) const BLOCK: u32 = 4096;

/// The major number of the mounts that are not the host's. No real device has it.
const MAJOR: u32 = 1 << 12;

/// Set in the inodes of an overlay's lower half, to keep them apart from those of the upper.
pub(super) const LOWER_INODE: u64 = 1 << 63;

/// The flags of `statfs`: `ST_RDONLY`, and `ST_NOSUID | ST_NODEV | ST_VALID`.
const READ_ONLY: i64 = 0x1;
const USUAL_FLAGS: i64 = 0x26;

impl Resolver<'_, '_> {
    /// Whether Linux's own `stat` of this file is right for the guest.
    pub(crate) fn has_real_stat(self, file: &Place<'_>) -> bool {
        file.real().is_some() && !self.files.scratch(file.site).is_some_and(|it| it.has_removed())
    }

    pub(crate) fn stat(self, file: &Place<'_>) -> Result<Stat, Errno> {
        let mut stat = self.own_stat(file)?;
        match self.files.scratch(file.site) {
            Some(space) if file.is_lower => {
                if let Some(upper) = self.upper_half(file)? {
                    stat = Stat { st_ino: stat.st_ino, st_nlink: 1, ..sys::fstat(&upper)? };
                }
                stat.st_dev = space.device();
                stat.st_ino |= LOWER_INODE;
            }
            Some(space) if file.fd().is_some() && space.keeps(stat.st_ino) => {
                stat.st_nlink = stat.st_nlink.saturating_sub(1);
            }
            _ => {}
        }
        Ok(stat)
    }

    /// The attributes that a file has in its own file system.
    pub(super) fn own_stat(self, file: &Place<'_>) -> Result<Stat, Errno> {
        let directory = Metadata::new(FileKind::Directory, 0);
        let (mount, inode, metadata) = match &file.node {
            Node::Host(fd) => return sys::fstat(fd),
            Node::Virtual(inode) => {
                (file.site.mount, *inode, self.ask(file.site, |files| files.metadata(*inode))?)
            }
            Node::Empty => (0, u64::from(file.site.point) + 1, directory),
            Node::Dev(None) => (file.site.mount, 1, directory),
            Node::Dev(Some(link)) => {
                let len = dev::LINKS[*link].1.len() as u64;
                (file.site.mount, 2 + *link as u64, Metadata::new(FileKind::Symlink, len))
            }
            Node::Proc(entry) => {
                let metadata = match entry.kind() {
                    FileType::Directory => Metadata { permissions: 0o555, ..directory },
                    FileType::Symlink => Metadata::new(FileKind::Symlink, 64),
                    _ => Metadata { permissions: 0o444, ..Metadata::new(FileKind::File, 0) },
                };
                (Site::HOST, entry.inode(), metadata)
            }
        };
        let time = Timespec { tv_sec: metadata.modified, tv_nsec: 0 };
        Ok(Stat {
            st_dev: fs::makedev(MAJOR, mount.into()),
            st_ino: inode,
            st_nlink: metadata.links.into(),
            st_mode: metadata.kind.file_type().as_raw_mode() | metadata.permissions & 0o7777,
            st_uid: geteuid().as_raw(),
            st_gid: getegid().as_raw(),
            st_size: metadata.len.cast_signed(),
            st_blksize: BLOCK.into(),
            st_blocks: metadata.len.div_ceil(512).cast_signed(),
            st_atim: time,
            st_mtim: time,
            st_ctim: time,
            ..Stat::new_zeroed()
        })
    }

    pub(crate) fn statfs(self, file: &Place<'_>) -> Result<Statfs, Errno> {
        let in_memory = Statfs {
            f_type: if let Node::Proc(_) = file.node {
                libc::PROC_SUPER_MAGIC
            } else {
                libc::TMPFS_MAGIC
            },
            f_bsize: BLOCK.into(),
            f_namelen: 255,
            f_frsize: BLOCK.into(),
            f_flags: USUAL_FLAGS,
            ..Statfs::new_zeroed()
        };
        let mut statfs = match (self.files.scratch(file.site), file.fd()) {
            (Some(space), _) => {
                let [(bytes, free_bytes), (f_files, f_ffree)] = space.room(&self.open_inodes());
                let [f_blocks, f_bfree] = [bytes, free_bytes].map(|it| it / u64::from(BLOCK));
                Statfs { f_blocks, f_bfree, f_bavail: f_bfree, f_files, f_ffree, ..in_memory }
            }
            (None, Some(fd)) => sys::fstatfs(fd)?,
            (None, None) => in_memory,
        };
        if file.site.read_only && file.site.mount != Site::FOREIGN {
            statfs.f_flags |= READ_ONLY;
        }
        Ok(statfs)
    }

    /// Carries out `faccessat2` with a valid mode. `flags` can have `AT_EACCESS`.
    pub(crate) fn check_access(self, file: &Place<'_>, mode: i32, flags: i32) -> Result<(), Errno> {
        let kind = file.kind()?;
        match file.fd() {
            // A copy in the upper half would be the user's own.
            Some(fd) if file.is_lower => sys::faccess(fd, mode & !W_OK, flags)?,
            Some(fd) => sys::faccess(fd, mode, flags)?,
            None if mode & X_OK == 0 || kind.is_dir() => {}
            None if self.own_stat(file)?.st_mode & 0o111 == 0 => return Err(Errno::EACCES),
            None => {}
        }
        if mode & W_OK == 0 { Ok(()) } else { check_writable(file) }
    }

    /// The file that inotify is to watch for this one.
    pub(crate) fn watchable<'p>(self, file: Place<'p>) -> Result<Place<'p>, Errno> {
        match file.real() {
            Some(_) => return Ok(file),
            None if file.is_lower && !file.site.read_only => return self.copy_up(&file, true),
            None => {}
        }
        let idle = &mut lock(&self.files.state).never_changes;
        if idle.is_none() {
            let memfd = thinwall_os::memfd("thinwall-idle").map_err(errno)?;
            *idle = Some(Place::new(Site::OUTSIDE, std::os::fd::OwnedFd::from(memfd)));
        }
        idle.clone().ok_or(Errno::EIO)
    }
}

/// Fails unless the contents of a file may be written, as far as its mount goes.
pub(super) fn check_writable(file: &Place<'_>) -> Result<(), Errno> {
    let is_harmless = |fd: BorrowedFd<'_>| fs::fstat(fd).is_ok_and(|stat| dev::is_harmless(&stat));
    match file.access {
        _ if matches!(file.node, Node::Proc(_)) => Err(Errno::EACCES),
        _ if !file.site.read_only || file.fd().is_some_and(is_harmless) => Ok(()),
        Some(fs::OFlags::WRONLY | fs::OFlags::RDWR) => Ok(()),
        _ => Err(read_only_error(file.site)),
    }
}

/// The error for a change at a site that is read-only.
pub(super) fn read_only_error(site: Site) -> Errno {
    if site.mount == Site::FOREIGN { Errno::EACCES } else { Errno::EROFS }
}
