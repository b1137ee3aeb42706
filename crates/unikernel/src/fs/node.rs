//! Files, directories and their kin, and the limits of the volume that they are on.

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use thinwall_abi::Errno;
use thinwall_abi::boot::{Device, Quota};
use thinwall_abi::consts::{S_IFCHR, S_IFDIR, S_IFLNK, S_IFREG};
use thinwall_abi::layout::{Stat, Timespec};
use zerocopy::FromZeros;

use super::Result;
use super::contents::Contents;
use crate::machine::{PAGE, frames};
use crate::time;

const NAME_MAX: usize = 255;

/// The positions in a listing before this one are those of `.` and `..`.
pub(super) const FIRST_POSITION: usize = 2;

/// Whether any volume has refused something for its quota, or for lack of memory.
pub(crate) static HAS_FILLED_UP: AtomicBool = AtomicBool::new(false);

/// What the files of one mount share.
pub(super) struct Volume {
    device: u64,
    /// What the guest can still add. `None` if it can change nothing.
    left: Cell<Option<Quota>>,
    inodes: Cell<u64>,
}

pub(crate) struct Node {
    pub(super) volume: Rc<Volume>,
    pub(super) inode: u64,
    pub(crate) kind: Kind,
    pub(super) links: Cell<u64>,
    /// Those of the last access, modification and change.
    times: Cell<[Timespec; 3]>,
    /// The bytes that it has taken of the quota.
    charged: Cell<usize>,
}

pub(crate) enum Kind {
    File(RefCell<Contents>),
    Directory(RefCell<Directory>),
    Symlink(Vec<u8>),
    Device(Device),
    /// A device or a FIFO with these bits of `S_IFMT`, which cannot be opened.
    Special(i32),
}

#[derive(Default)]
pub(crate) struct Directory {
    pub(super) parent: Weak<Node>,
    pub(super) entries: BTreeMap<Rc<[u8]>, Entry>,
    /// The names by their positions in a listing, which stay while others come and go.
    pub(super) order: BTreeMap<usize, Rc<[u8]>>,
    /// How many names it has ever had.
    added: usize,
}

pub(super) struct Entry {
    pub(super) node: Rc<Node>,
    position: usize,
    /// Whether it counts against the quota, as those that the guest has made do.
    is_charged: bool,
}

fn no_space<T>() -> Result<T> {
    HAS_FILLED_UP.store(true, Relaxed);
    Err(Errno::ENOSPC)
}

impl Volume {
    pub(super) fn new(device: u64, quota: Option<Quota>) -> Rc<Self> {
        Rc::new(Self { device, left: quota.into(), inodes: 0.into() })
    }

    fn adjust(&self, change: impl FnOnce(&mut Quota)) {
        let mut left = self.left.get();
        left.iter_mut().next().map(change);
        self.left.set(left);
    }
}

impl Node {
    pub(super) fn new(volume: &Rc<Volume>, kind: Kind, time: Timespec) -> Rc<Self> {
        volume.inodes.update(|count| count + 1);
        Rc::new(Self {
            volume: Rc::clone(volume),
            inode: volume.inodes.get(),
            // That of a directory's own `.`.
            links: u64::from(matches!(kind, Kind::Directory(_))).into(),
            kind,
            times: [time; 3].into(),
            charged: 0.into(),
        })
    }

    /// Its bits of `S_IFMT`.
    pub(super) fn format(&self) -> i32 {
        match self.kind {
            Kind::File(_) => S_IFREG,
            Kind::Directory(_) => S_IFDIR,
            Kind::Symlink(_) => S_IFLNK,
            Kind::Device(_) => S_IFCHR,
            Kind::Special(format) => format,
        }
    }

    pub(super) fn len(&self) -> usize {
        match &self.kind {
            Kind::File(contents) => contents.borrow().len(),
            Kind::Symlink(target) => target.len(),
            _ => 0,
        }
    }

    pub(crate) fn stat(&self) -> Stat {
        let [st_atim, st_mtim, st_ctim] = self.times.get();
        Stat {
            st_dev: self.volume.device,
            st_ino: self.inode,
            st_nlink: self.links.get(),
            st_mode: self.format().cast_unsigned() | 0o777,
            st_rdev: if let Kind::Device(minor) = self.kind { 1 << 8 | minor as u64 } else { 0 },
            st_size: (self.len() as u64).cast_signed(),
            st_atim,
            st_mtim,
            st_ctim,
            ..Stat::new_zeroed()
        }
    }

    pub(super) fn is_directory(&self) -> bool {
        matches!(self.kind, Kind::Directory(_))
    }

    pub(super) fn directory(&self) -> Result<&RefCell<Directory>> {
        if let Kind::Directory(directory) = &self.kind {
            Ok(directory)
        } else {
            Err(Errno::ENOTDIR)
        }
    }

    pub(super) fn shares_volume(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.volume, &other.volume)
    }

    /// What is left of the quota. Fails if it cannot be changed at all.
    pub(crate) fn check_writable(&self) -> Result<Quota> {
        self.volume.left.get().ok_or(Errno::EROFS)
    }

    /// Sets the times of access and modification, unless they are `None`, and that of change.
    pub(crate) fn set_times(&self, accessed: Option<Timespec>, modified: Option<Timespec>) {
        let [old_accessed, old_modified, _] = self.times.get();
        self.times.set([
            accessed.unwrap_or(old_accessed),
            modified.unwrap_or(old_modified),
            time::stamp(),
        ]);
    }

    pub(super) fn touch(&self) {
        let ([accessed, ..], now) = (self.times.get(), time::stamp());
        self.times.set([accessed, now, now]);
    }

    pub(super) fn child(&self, name: &[u8]) -> Result<Option<Rc<Self>>> {
        let directory = self.directory()?.borrow();
        if name.len() > NAME_MAX {
            return Err(Errno::ENAMETOOLONG);
        }
        Ok(directory.entries.get(name).map(|entry| Rc::clone(&entry.node)))
    }

    /// Fails unless the guest can give this directory one more name.
    pub(super) fn check_has_room(&self) -> Result {
        match self.check_writable()? {
            _ if self.links.get() == 0 => Err(Errno::ENOENT),
            Quota { entries: 0, .. } => no_space(),
            _ if !frames::has_room(2 * PAGE) => no_space(),
            _ => Ok(()),
        }
    }

    /// Gives `node` a name in this directory, in place of anything that has it.
    pub(super) fn attach(self: &Rc<Self>, name: &[u8], node: Rc<Self>, is_charged: bool) -> Result {
        self.detach(name)?;
        node.links.update(|links| links + 1);
        if let Ok(inner) = node.directory() {
            inner.borrow_mut().parent = Rc::downgrade(self);
            self.links.update(|links| links + 1);
        }
        self.volume.adjust(|left| left.entries -= u64::from(is_charged));
        let mut directory = self.directory()?.borrow_mut();
        let (name, position) = (Rc::<[u8]>::from(name), FIRST_POSITION + directory.added);
        directory.added += 1;
        directory.order.insert(position, Rc::clone(&name));
        directory.entries.insert(name, Entry { node, position, is_charged });
        Ok(())
    }

    /// Takes a name out of this directory. Returns whether it was there and counted against the quota.
    pub(super) fn detach(&self, name: &[u8]) -> Result<bool> {
        let mut directory = self.directory()?.borrow_mut();
        let Some(Entry { node, position, is_charged }) = directory.entries.remove(name) else {
            return Ok(false);
        };
        directory.order.remove(&position);
        node.links.update(|links| links - 1);
        self.links.update(|links| links - u64::from(node.is_directory()));
        self.volume.adjust(|left| left.entries += u64::from(is_charged));
        Ok(is_charged)
    }

    /// Changes a file. `change` gets the greatest length that the quota allows it. As in a scratch on
    /// Linux, a file that has been changed counts for its whole length.
    fn edit<T>(&self, change: impl FnOnce(&mut Contents, usize) -> Result<T>) -> Result<T> {
        let Kind::File(contents) = &self.kind else { return Err(Errno::EINVAL) };
        let most = self.check_writable()?.bytes as usize + self.charged.get();
        let result = change(&mut contents.borrow_mut(), most)?;
        self.charged.set(self.len());
        self.volume.adjust(|left| left.bytes = (most - self.len()) as u64);
        self.touch();
        Ok(result)
    }

    pub(crate) fn resize(&self, len: usize) -> Result {
        self.edit(|contents, most| {
            (len <= most).then(|| contents.resize(len)).map_or_else(no_space, Ok)
        })
    }

    /// `fallocate`.
    pub(crate) fn allocate(&self, range: Range<usize>) -> Result {
        self.edit(|contents, most| match range.end.max(contents.len()) {
            len if len > most => no_space(),
            _ if !frames::has_room(contents.lacking(range.clone()) * (PAGE + PAGE / 32)) => {
                no_space()
            }
            _ => Ok(contents.change(range, |_| {})),
        })
        .map(drop)
    }

    /// Has `fill` change as much of a range as there is room for, and returns how much that is.
    pub(super) fn change(&self, range: Range<usize>, fill: impl FnMut(&mut [u8])) -> Result<usize> {
        self.edit(|contents, most| {
            if range.start >= most || contents.len() > most {
                return no_space();
            }
            match contents.change(range.start..range.end.min(most), fill) {
                0 => no_space(),
                done => Ok(done),
            }
        })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.volume.adjust(|left| left.bytes += self.charged.get() as u64);
    }
}
