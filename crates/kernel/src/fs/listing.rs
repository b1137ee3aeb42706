//! Lists a directory that Linux cannot: one that is not the host's, is in an overlay, or has mounts.
//!
//! The entries are read when the first is asked for, and kept. So an offset leads to the same place
//! although files are removed meanwhile.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use rustix::fs::{self, Dir, FileType, Mode, OFlags};
use thinwall_abi::Errno;
use thinwall_abi::consts::{SEEK_CUR, SEEK_SET};
use thinwall_abi::layout::Dirent64;
use thinwall_os::lock;
use zerocopy::IntoBytes;

use super::attributes::LOWER_INODE;
use super::walk::{End, Walk};
use super::{Node, OpenFile, Place, Resolver, Rules, dev};
use crate::limits::{MemoryKind, Meter};
use crate::sys::errno;

/// The inode and the type of each name in a directory.
pub(super) type Entries = BTreeMap<Vec<u8>, (u64, FileType)>;

/// How far an open directory has been listed.
#[derive(Default)]
pub(super) struct Listing {
    snapshot: Option<Snapshot>,
    /// The index of the next entry.
    position: u64,
}

/// A directory's entries, which count against the guest's memory.
struct Snapshot {
    entries: Vec<(Vec<u8>, (u64, FileType))>,
    meter: Arc<Meter>,
    bytes: u64,
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        self.meter.refund(MemoryKind::Linear, self.bytes);
    }
}

/// The entries of a directory of the host's.
fn read_host(directory: BorrowedFd<'_>) -> Result<Entries, Errno> {
    let opened = fs::openat(directory, c".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let mut entries = Entries::new();
    for entry in opened.and_then(Dir::new).map_err(errno)? {
        let entry = entry.map_err(errno)?;
        entries.insert(entry.file_name().to_bytes().into(), (entry.ino(), entry.file_type()));
    }
    entries.retain(|name, _| !matches!(&name[..], b"." | b".."));
    Ok(entries)
}

impl Resolver<'_, '_> {
    /// The entries that the guest sees in a directory, without `.` and `..`.
    pub(super) fn entries(self, directory: &Place<'_>) -> Result<Entries, Errno> {
        let mut entries = match &directory.node {
            Node::Host(_) => read_host(directory.fd().ok_or(Errno::EIO)?)?,
            Node::Virtual(inode) => self.ask(directory.site, |files| {
                let entry = |(name, inode): (std::ffi::OsString, u64)| {
                    Ok((name.into_vec(), (inode, files.metadata(inode)?.kind.file_type())))
                };
                files.read_dir(*inode)?.into_iter().map(entry).collect()
            })?,
            Node::Empty => Entries::new(),
            Node::Dev(_) => self.look_up_all(directory, dev::names(self.files.is_rooted)),
            Node::Proc(entry) => self.look_up_all(directory, self.proc_names(*entry)),
        };
        if directory.is_lower {
            entries.retain(|name, _| !self.is_whited_out(directory, name));
            entries.values_mut().for_each(|(inode, _)| *inode |= LOWER_INODE);
            let upper = self.upper_half(directory)?;
            for (name, upper) in
                upper.map_or(Ok(Entries::new()), |it| read_host(std::os::fd::AsFd::as_fd(&it)))?
            {
                let entry = entries.entry(name).or_insert(upper);
                // A directory in both halves keeps the inode of the lower.
                if !(entry.1.is_dir() && upper.1.is_dir()) {
                    *entry = upper;
                }
            }
        }
        let points = self.files.table.children(directory.site.point);
        let listed = points.filter(|(_, point)| point.is_listed).map(|(_, point)| point.name());
        entries.extend(self.look_up_all(directory, listed));
        Ok(entries)
    }

    /// The entries for those of these names that exist.
    fn look_up_all(
        self,
        directory: &Place<'_>,
        names: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Entries {
        let entry = |name: &[u8]| {
            let file = self.child(directory, name).ok()?;
            Some((name.to_vec(), (self.stat(&file).ok()?.st_ino, file.kind().ok()?)))
        };
        names.into_iter().filter_map(|name| entry(name.as_ref())).collect()
    }

    fn snapshot(self, directory: &Place<'_>) -> Result<Snapshot, Errno> {
        let own = self.stat(directory)?.st_ino;
        let parent = match Walk::new(self, directory.clone(), Rules::default()).run(b"..", None) {
            Ok(End::Found(parent, _)) => self.stat(&parent)?.st_ino,
            _ => own,
        };
        let dots =
            [(".", own), ("..", parent)].map(|(name, it)| (name.into(), (it, FileType::Directory)));
        let entries: Vec<(Vec<u8>, _)> = dots.into_iter().chain(self.entries(directory)?).collect();
        let names: usize = entries.iter().map(|(name, _)| name.len()).sum();
        let bytes = (size_of_val(&entries[..]) + names) as u64;
        match self.meter.charge(MemoryKind::Linear, bytes) {
            true => Ok(Snapshot { entries, meter: Arc::clone(self.meter), bytes }),
            false => Err(Errno::ENOMEM),
        }
    }

    /// Carries out `getdents64`. `write` gets at most `room` bytes of entries.
    pub(crate) fn list(
        self,
        directory: &OpenFile,
        room: usize,
        write: impl FnOnce(&[u8]) -> Result<(), Errno>,
    ) -> Result<usize, Errno> {
        if !directory.place.kind()?.is_dir() {
            return Err(Errno::ENOTDIR);
        }
        let is_read = self.files.without_forks(|| lock(&directory.listing).snapshot.is_some());
        let fresh = (!is_read).then(|| self.snapshot(&directory.place)).transpose()?;
        self.files.without_forks(|| {
            let Listing { snapshot, position } = &mut *lock(&directory.listing);
            *snapshot = snapshot.take().or(fresh);
            let entries = snapshot.as_ref().map_or(&[][..], |it| &it.entries);
            let rest = usize::try_from(*position).ok().and_then(|first| entries.get(first..));
            let (mut bytes, mut next) = (Vec::new(), *position);
            for (name, (inode, kind)) in rest.unwrap_or_default() {
                let len = (size_of::<Dirent64>() + name.len() + 1).next_multiple_of(8);
                match bytes.len() + len > room {
                    true if bytes.is_empty() => return Err(Errno::EINVAL),
                    true => break,
                    false => next += 1,
                }
                let header = Dirent64 {
                    d_ino: *inode,
                    d_off: next.cast_signed(),
                    d_reclen: len.try_into().map_err(|_| Errno::ENAMETOOLONG)?,
                    d_type: match kind {
                        FileType::Unknown => 0,
                        _ => (kind.as_raw_mode() >> 12 & 0xf) as u8,
                    },
                };
                let end = bytes.len() + len;
                bytes.extend([header.as_bytes(), name].into_iter().flatten());
                bytes.resize(end, 0);
            }
            write(&bytes)?;
            *position = next;
            Ok(bytes.len())
        })
    }

    /// Carries out `lseek`. Going back to the start has the directory read again.
    pub(crate) fn seek(self, directory: &OpenFile, offset: i64, whence: i32) -> Result<i64, Errno> {
        self.files.without_forks(|| {
            let listing = &mut *lock(&directory.listing);
            let target = match whence {
                SEEK_SET => Some(offset),
                SEEK_CUR => listing.position.cast_signed().checked_add(offset),
                _ => None,
            };
            listing.position = target.and_then(|it| it.try_into().ok()).ok_or(Errno::EINVAL)?;
            listing.snapshot.take_if(|_| listing.position == 0);
            Ok(listing.position.cast_signed())
        })
    }
}
