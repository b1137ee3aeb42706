//! What a call on a file in a tar returns: what it would on a read-only mount.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{self, Mode, OFlags, SeekFrom};
use rustix::process::{getegid, geteuid};
use thinwall_kernel::abi::Layout;
use thinwall_kernel::abi::consts::*;
use thinwall_kernel::{Call, Errno, Next, Syscall, Value};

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

const BLOCK: u64 = 4096;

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

/// Writes a struct with these fields, each an offset, a width and a value.
fn put_struct(
    call: &mut Call<'_>,
    name: &str,
    layout: Layout,
    fields: &[(usize, usize, u64)],
) -> Result<i64, Errno> {
    let mut bytes = [0; 256];
    for &(offset, width, value) in fields {
        bytes[offset..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
    put(call, name, &bytes[..layout.size() as usize]).map(|_| 0)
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
        /// `STATX_BASIC_STATS`.
        const BASIC: u64 = 0x7ff;

        let (node, device, inode) = (self.node(), self.tar.device(), inode(self.place.node));
        let (user, group) = (geteuid().as_raw().into(), getegid().as_raw().into());
        let (links, mode, size) = (node.links.into(), node.mode().into(), node.size());
        let (blocks, time) = (size.div_ceil(512), node.modified.cast_unsigned());
        if call.syscall() != Syscall::statx {
            #[rustfmt::skip]
            return put_struct(call, "statbuf", Layout::Stat, &[
                (0, 8, device), (8, 8, inode), (16, 8, links), (24, 4, mode), (28, 4, user),
                (32, 4, group), (48, 8, size), (56, 8, BLOCK), (64, 8, blocks), (72, 8, time),
                (88, 8, time), (104, 8, time),
            ]);
        }
        let (major, minor) = (fs::major(device).into(), fs::minor(device).into());
        #[rustfmt::skip]
        let fields = [
            (0, 4, BASIC), (4, 4, BLOCK), (16, 4, links), (20, 4, user), (24, 4, group),
            (28, 2, mode), (32, 8, inode), (40, 8, size), (48, 8, blocks), (64, 8, time),
            (96, 8, time), (112, 8, time), (136, 4, major), (140, 4, minor),
        ];
        put_struct(call, "statxbuf", Layout::Statx, &fields)
    }

    fn statfs(&self, call: &mut Call<'_>) -> Result<i64, Errno> {
        const TMPFS_MAGIC: u64 = 0x0102_1994;
        /// `ST_RDONLY | ST_NOSUID | ST_NODEV | ST_VALID`.
        const FLAGS: u64 = 0x27;

        let fields =
            [(0, 8, TMPFS_MAGIC), (8, 8, BLOCK), (64, 8, 255), (72, 8, BLOCK), (80, 8, FLAGS)];
        put_struct(call, "buf", Layout::Statfs, &fields)
    }

    fn list(&self, call: &mut Call<'_>) -> Result<i64, Errno> {
        /// The bytes of a `struct linux_dirent64` before its name.
        const HEADER: usize = 19;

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
            let (start, len) = (bytes.len(), (HEADER + name.len() + 1).next_multiple_of(8));
            match start + len > room {
                true if start == 0 => return Err(Errno::EINVAL),
                true => break,
                false => position += 1,
            }
            bytes.extend([inode(id), position].map(u64::to_le_bytes).as_flattened());
            bytes.extend(&len.to_le_bytes()[..2]);
            bytes.extend(&(self.tar.tree()[id].mode() >> 12).to_le_bytes()[..1]);
            bytes.extend(name);
            bytes.resize(start + len, 0);
        }
        let len = put(call, "dirp", &bytes)?;
        fs::seek(&file, SeekFrom::Start(position)).map_err(errno).map(|_| len)
    }
}
