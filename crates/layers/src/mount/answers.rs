//! What a call on a file in a tar returns: what it would on a read-only mount.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{self, Mode, OFlags, SeekFrom};
use rustix::process::{getegid, geteuid};
use thinwall_kernel::abi::args;
use thinwall_kernel::abi::consts::*;
use thinwall_kernel::abi::layout::{Dirent64, Stat, Statfs, Statx, Timespec};
use thinwall_kernel::{Call, Errno, Next, Syscall, Value};
use zerocopy::{FromZeros, IntoBytes};

use super::table::Place;
use crate::Tar;
use crate::error::errno;
use crate::tar::{Kind, Node, NodeId, ROOT};

/// The calls for which a memfd would not pass for the file or the directory.
pub(super) const ON_DESCRIPTORS: [Syscall; 12] = {
    use Syscall::*;
    [
        read,
        readv,
        pread64,
        preadv,
        preadv2,
        fstat,
        fstatfs,
        getdents64,
        fchmod,
        fchown,
        fsetxattr,
        fremovexattr,
    ]
};

const BLOCK: u32 = 4096;

/// Kept with each descriptor of a file in a tar.
pub(super) struct Opened {
    pub(super) place: Place,
    /// Others who open the file meanwhile share this.
    _contents: Arc<OwnedFd>,
}

pub(super) struct Served<'a> {
    pub(super) tar: &'a Tar,
    pub(super) place: &'a Place,
}

fn int(call: &Call<'_>, name: &str) -> i32 {
    call.int(name).and_then(|value| value.try_into().ok()).unwrap_or(0)
}

fn room(call: &Call<'_>, name: &str) -> Result<(u32, usize), Errno> {
    match call.arg(name).map(|arg| arg.value()) {
        Some(Value::Buffer(buffer)) => Ok((buffer.address(), buffer.len() as usize)),
        _ => Err(Errno::EFAULT),
    }
}

/// Writes as much of `bytes` as an argument has room for, and returns how much that is.
pub(super) fn put(call: &mut Call<'_>, name: &str, bytes: &[u8]) -> Result<i64, Errno> {
    let (address, room) = room(call, name)?;
    let bytes = &bytes[..bytes.len().min(room)];
    call.write_memory(address, bytes).map(|()| (bytes.len() as u64).cast_signed())
}

fn inode(id: NodeId) -> u64 {
    id as u64 + 1
}

/// The error of a call whose last name is not in its directory.
pub(super) fn missing(call: &Call<'_>) -> Errno {
    let creates =
        call.syscall() == Syscall::openat && int(call, "flags") & (O_CREAT | O_PATH) == O_CREAT;
    if creates || call.lookups().any(|lookup| lookup.changes_name) {
        Errno::EROFS
    } else {
        Errno::ENOENT
    }
}

impl Served<'_> {
    pub(super) fn node(&self) -> &Node {
        &self.tar.tree()[self.place.node]
    }

    pub(super) fn answer(&self, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        use Syscall::*;

        let node = self.node();
        match (call.syscall(), &node.kind) {
            (read | readv | pread64 | preadv | preadv2, Kind::Directory { .. }) => {
                Err(Errno::EISDIR)
            }
            (read | readv | pread64 | preadv | preadv2, _) => next.run(call),
            (openat, _) => self.open(call),
            (fstat | newfstatat | statx, _) => self.stat(call),
            (statfs | fstatfs, _) => self.statfs(call),
            (getdents64, _) => self.list(call),
            (readlinkat, _) if int(call, "bufsiz") <= 0 => Err(Errno::EINVAL),
            (readlinkat, Kind::Symlink(target)) => put(call, "buf", target),
            (readlinkat, _) if call.lookups().any(|lookup| lookup.path.is_none()) => {
                Err(Errno::ENOENT)
            }
            (readlinkat, _) => Err(Errno::EINVAL),
            (faccessat2, _) => self.access(int(call, "mode")),
            (execve, Kind::File { .. }) => self.access(X_OK).and_then(|_| {
                // Linux would look for the program among the host's files.
                call.allow_native(false);
                self.redirect(call, next)
                    .map_err(|it| if it == Errno::ELIBEXEC { Errno::EACCES } else { it })
            }),
            (execve, _) => Err(Errno::EACCES),
            (inotify_add_watch, _) => {
                call.set_int("mask", (int(call, "mask") & !IN_DONT_FOLLOW).into())?;
                self.redirect(call, next)
            }
            (getxattr | lgetxattr, _) => Err(Errno::ENODATA),
            (listxattr | llistxattr, _) => Ok(0),
            (mkdirat | mknodat | symlinkat, _) => Err(Errno::EEXIST),
            (truncate, Kind::Directory { .. }) => Err(Errno::EISDIR),
            (chroot, _) => Err(Errno::EPERM),
            _ => Err(Errno::EROFS),
        }
    }

    fn redirect(&self, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        let (file, _) = self.stand_in(0, || call.exit().is_some())?;
        call.redirect("path", file).and_then(|()| next.run(call))
    }

    fn access(&self, mode: i32) -> Result<i64, Errno> {
        match self.node() {
            _ if mode & !(R_OK | W_OK | X_OK) != 0 => Err(Errno::EINVAL),
            _ if mode & W_OK != 0 => Err(Errno::EROFS),
            node if mode & X_OK != 0 && !node.is_directory() && node.permissions & 0o111 == 0 => {
                Err(Errno::EACCES)
            }
            _ => Ok(0),
        }
    }

    /// Opens the file's memfd again, for an offset of its own. In a directory's, which
    /// is empty, the offset counts the entries that have been listed.
    pub(super) fn stand_in(
        &self,
        flags: i32,
        is_stopped: impl Fn() -> bool,
    ) -> Result<(OwnedFd, Arc<Opened>), Errno> {
        let node = if flags & O_PATH == 0 { self.place.node } else { ROOT };
        let contents = self.tar.contents(node, is_stopped).map_err(errno)?;
        let mut kept = OFlags::CLOEXEC;
        kept.set(OFlags::PATH, flags & O_PATH != 0);
        kept.set(OFlags::NONBLOCK, flags & O_NONBLOCK != 0);
        let link = format!("/proc/thread-self/fd/{}", contents.as_raw_fd());
        let file = fs::open(link, kept, Mode::empty()).map_err(errno)?;
        Ok((file, Arc::new(Opened { place: self.place.clone(), _contents: contents })))
    }

    fn open(&self, call: &mut Call<'_>) -> Result<i64, Errno> {
        let (flags, node) = (int(call, "flags"), self.node());
        let (has, writes) = (|bits| flags & bits == bits, flags & (O_ACCMODE | O_TRUNC) != 0);
        match node.kind {
            _ if has(O_CREAT | O_EXCL) && !has(O_PATH) => return Err(Errno::EEXIST),
            _ if has(O_DIRECTORY) && !node.is_directory() => return Err(Errno::ENOTDIR),
            _ if has(O_PATH) => {}
            _ if has(O_TMPFILE) => return Err(Errno::EROFS),
            Kind::Directory { .. } if writes || has(O_CREAT) => return Err(Errno::EISDIR),
            Kind::Symlink(_) => return Err(Errno::ELOOP),
            Kind::Special(_) => return Err(Errno::EACCES),
            _ if writes => return Err(Errno::EROFS),
            _ => {}
        }
        let (file, opened) = self.stand_in(flags, || call.exit().is_some())?;
        call.install(file, has(O_CLOEXEC), opened).map(i64::from)
    }

    fn stat(&self, call: &mut Call<'_>) -> Result<i64, Errno> {
        const STATX_BASIC_STATS: u32 = 0x7ff;

        let node = self.node();
        let time = Timespec { tv_sec: node.modified, tv_nsec: 0 };
        let stat = Stat {
            st_dev: self.tar.device(),
            st_ino: inode(self.place.node),
            st_nlink: node.links.into(),
            st_mode: node.mode(),
            st_uid: geteuid().as_raw(),
            st_gid: getegid().as_raw(),
            st_size: node.size().cast_signed(),
            st_blksize: BLOCK.into(),
            st_blocks: node.size().div_ceil(512).cast_signed(),
            st_atim: time,
            st_mtim: time,
            st_ctim: time,
            ..Stat::new_zeroed()
        };
        let Some(args::statx { statxbuf, .. }) = call.view() else {
            return put(call, "statbuf", stat.as_bytes()).map(|_| 0);
        };
        let extended = Statx {
            stx_mask: STATX_BASIC_STATS,
            stx_blksize: BLOCK,
            stx_nlink: node.links,
            stx_uid: stat.st_uid,
            stx_gid: stat.st_gid,
            stx_mode: stat.st_mode.try_into().map_err(|_| Errno::EOVERFLOW)?,
            stx_ino: stat.st_ino,
            stx_size: node.size(),
            stx_blocks: stat.st_blocks.cast_unsigned(),
            stx_atime: time,
            stx_ctime: time,
            stx_mtime: time,
            stx_dev_major: fs::major(stat.st_dev),
            stx_dev_minor: fs::minor(stat.st_dev),
            ..Statx::new_zeroed()
        };
        call.put(statxbuf, &extended).map(|()| 0)
    }

    fn statfs(&self, call: &mut Call<'_>) -> Result<i64, Errno> {
        const TMPFS_MAGIC: i64 = 0x0102_1994;
        /// `ST_RDONLY | ST_NOSUID | ST_NODEV | ST_VALID`.
        const FLAGS: i64 = 0x27;

        let about = Statfs {
            f_type: TMPFS_MAGIC,
            f_bsize: BLOCK.into(),
            f_namelen: 255,
            f_frsize: BLOCK.into(),
            f_flags: FLAGS,
            ..Statfs::new_zeroed()
        };
        put(call, "buf", about.as_bytes()).map(|_| 0)
    }

    fn list(&self, call: &mut Call<'_>) -> Result<i64, Errno> {
        let file = call.descriptor(int(call, "fd"))?;
        let (mut position, (_, room)) = (fs::tell(&file).map_err(errno)?, room(call, "dirp")?);
        let Kind::Directory { parent, entries, .. } = &self.node().kind else {
            return Err(Errno::ENOTDIR);
        };
        let entry = |position: u64| match position {
            0 => Some((&b"."[..], self.place.node)),
            1 => Some((&b".."[..], *parent)),
            _ => {
                entries.get(usize::try_from(position - 2).ok()?).map(|(name, id)| (&name[..], *id))
            }
        };
        let mut bytes = Vec::new();
        while let Some((name, id)) = entry(position) {
            let (start, len) =
                (bytes.len(), (size_of::<Dirent64>() + name.len() + 1).next_multiple_of(8));
            match start + len > room {
                true if start == 0 => return Err(Errno::EINVAL),
                true => break,
                false => position += 1,
            }
            let header = Dirent64 {
                d_ino: inode(id),
                d_off: position.cast_signed(),
                d_reclen: len.try_into().map_err(|_| Errno::ENAMETOOLONG)?,
                d_type: (self.tar.tree()[id].mode() >> 12 & 0xf) as u8,
            };
            bytes.extend(header.as_bytes());
            bytes.extend(name);
            bytes.resize(start + len, 0);
        }
        let len = put(call, "dirp", &bytes)?;
        fs::seek(&file, SeekFrom::Start(position)).map_err(errno).map(|_| len)
    }
}
