//! A guest's descriptors.
//!
//! The guest's numbers are its own: each maps to a descriptor of the host, and
//! no other descriptor of the host has a name in the guest.
//!
//! Looking up a number takes no lock. The lookup pins the host's descriptor by counting a
//! reference, and a racing `close` leaves the real closing to the last pin, as Linux does.
//! Otherwise the host could reuse the number while a call is about to pass it to Linux.

mod admission;
mod attachments;
mod captures;
mod chunks;
mod forking;
pub(crate) mod host_locks;
mod limits;
mod pins;
mod rlimit;
mod share;
mod source;
mod tags;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::mem;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

pub use admission::{ActiveCall, Admission, FdNeeds};
use attachments::Attached;
pub(crate) use attachments::FileMarks;
pub(crate) use captures::Captures;
use chunks::Chunks;
pub(crate) use host_locks::Counted;
pub(crate) use pins::{FdView, FewPins, HeldFds, Pinned, Pins, Unshared};
use rustix::fs::{FileType, fstat};
pub(crate) use share::{Charge, FdShare};
pub use source::{FdSource, OpenedFd, standard_stream};
pub(crate) use source::{file_with, null};
pub(crate) use tags::{Serving, Site, Tag};
use thinwall_abi::Errno;
use thinwall_abi::args::low;
use thinwall_os::lock;

use crate::limits::{Limit, Meter};
use crate::stop::StopState;
use crate::sys;

/// One guest's descriptor table, which maps its numbers to the host's descriptors.
pub(crate) struct FdMap {
    /// By the guest's number: 0, or an encoded [`FdEntry`].
    slots: Chunks<AtomicU64>,
    /// The open files, by [`FdEntry::file`]. Elements are reused but never freed, so a stale index
    /// is safe to read.
    files: Chunks<File>,
    /// How many threads use the map.
    users: AtomicU32,
    allocator: Mutex<Allocator>,
    /// Whether the guest has ever had a file whose reads or writes Linux cannot be left to do.
    has_stand_ins: AtomicBool,
    /// Counts each file that the map owns, and each reservation.
    share: Arc<FdShare>,
    /// The run's admission, if the map is to keep it until all descriptors are closed.
    admission: Mutex<Option<Admission>>,
    /// Whether a layer has had Linux confine the guest's threads, as Landlock does.
    is_confined: bool,
    stop: Arc<StopState>,
    meter: Arc<Meter>,
}

/// A descriptor of the host in the map. It outlives its number for as long as it is pinned.
///
/// Each has a cache line to itself, so that threads which pin different files do not slow each other.
#[derive(Default)]
#[repr(align(64))]
struct File {
    /// The count of references: one for the slot, and one for each pin.
    references: AtomicU32,
    host: AtomicI32,
    /// An encoded [`Tag`].
    tag: AtomicU64,
    has_attachments: AtomicBool,
    /// Whether no other descriptor has the same open file description: the guest has opened the
    /// file, and has neither duplicated nor sent it.
    is_sole: AtomicBool,
}

/// A descriptor that the map uses and does not own.
pub type SharedFd = Arc<dyn AsFd + Send + Sync>;

/// The part of a map that needs a lock: which numbers and files are in use.
#[derive(Default)]
struct Allocator {
    /// A bit for each number that is open or reserved.
    taken: Vec<u64>,
    /// The indexes into `files` that are free for reuse.
    spare_files: Vec<u32>,
    files_made: u32,
    /// The descriptors that the map does not own, each with its index into `files`.
    lent: Vec<(u32, SharedFd)>,
    /// The values that layers have attached, by index into `files`.
    attached: BTreeMap<u32, Vec<Attached>>,
    /// The `RLIMIT_NOFILE` of a guest that has taken over its process.
    limit: Option<rlimit::OwnLimit>,
}

/// What one of the guest's numbers maps to. It is encoded in a word, to be read without a lock.
#[derive(Clone, Copy, PartialEq)]
struct FdEntry {
    /// An index into `files`.
    file: u32,
    host: RawFd,
    /// The guest's `FD_CLOEXEC`. The host's descriptors always close on exec, so that the host's
    /// children do not inherit them.
    close_on_exec: bool,
}

impl FdEntry {
    fn encode(self) -> u64 {
        let high = (self.file + 1) << 1 | u32::from(self.close_on_exec);
        u64::from(high) << 32 | u64::from(self.host.cast_unsigned())
    }

    #[inline]
    fn decode(word: u64) -> Option<Self> {
        let (high, host) = ((word >> 32) as u32, low(word.cast_signed()));
        Some(Self { file: (high >> 1).checked_sub(1)?, host, close_on_exec: high & 1 == 1 })
    }
}

impl Allocator {
    fn lowest_free(&self, from: u32) -> u32 {
        let (mut index, mut below) = (from / 64, (1 << (from % 64)) - 1);
        loop {
            match self.taken.get(index as usize).unwrap_or(&0) | below {
                u64::MAX => (index, below) = (index + 1, 0),
                word => return index * 64 + word.trailing_ones(),
            }
        }
    }

    /// The numbers that are open or reserved, in order.
    fn numbers(&self) -> impl Iterator<Item = i32> {
        let words = (0..).step_by(64).zip(&self.taken).filter(|(_, word)| **word != 0);
        words.flat_map(|(first, word)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| first + bit)
        })
    }

    /// Marks a number as taken or free, and returns whether it was taken before.
    fn set_taken(&mut self, number: u32, taken: bool) -> bool {
        let (index, bit) = (number as usize / 64, 1 << (number % 64));
        if index >= self.taken.len() {
            self.taken.resize(index + 1, 0);
        }
        let word = &mut self.taken[index];
        let before = mem::replace(word, if taken { *word | bit } else { *word & !bit });
        before & bit != 0
    }

    /// Frees the index of a file that has no references left, and returns what is to be closed.
    #[inline]
    fn retire(&mut self, index: u32, file: &File) -> Retired {
        self.spare_files.push(index);
        self.detach(index, file);
        match self.lent.iter().position(|(own, _)| *own == index) {
            Some(position) => Retired::SharedFd(self.lent.swap_remove(position).1),
            None => Retired::Owned(Released(file.host.load(Relaxed)), file.is_sole.load(Relaxed)),
        }
    }

    fn new_file(&mut self) -> u32 {
        self.spare_files.pop().unwrap_or_else(|| {
            self.files_made += 1;
            self.files_made - 1
        })
    }
}

impl FdMap {
    pub(crate) fn new(share: Arc<FdShare>, stop: Arc<StopState>, meter: Arc<Meter>) -> Self {
        Self {
            slots: Chunks::default(),
            files: Chunks::default(),
            users: AtomicU32::default(),
            allocator: Mutex::default(),
            has_stand_ins: AtomicBool::default(),
            share,
            admission: Mutex::default(),
            is_confined: false,
            stop,
            meter,
        }
    }

    /// Counts a thread that starts to use the map. Only an existing user may add another, so a user
    /// that is alone stays alone for the length of its call.
    pub(crate) fn add_user(&self) {
        self.users.fetch_add(1, AcqRel);
    }

    pub(crate) fn remove_user(&self) {
        self.users.fetch_sub(1, AcqRel);
    }

    /// A way to look up descriptors without pins, if the map has only one user. No `close` can race
    /// with that user.
    #[inline]
    pub(crate) fn unshared(&self) -> Option<Unshared<'_>> {
        (self.users.load(Acquire) == 1).then_some(Unshared(self))
    }

    /// The size of the guest's table: a power of two, at least 64, above every number that was ever
    /// open.
    pub(crate) fn table_size(&self) -> usize {
        lock(&self.allocator).taken.len().next_power_of_two() * 64
    }

    #[inline]
    fn slot(&self, fd: i32) -> Result<&AtomicU64, Errno> {
        self.slots.get(fd.cast_unsigned() as usize).ok_or(Errno::EBADF)
    }

    /// Looks up a number, and keeps its file open until the result is dropped.
    #[inline]
    pub(crate) fn pin(&self, fd: i32) -> Result<Pinned<'_>, Errno> {
        let slot = self.slot(fd)?;
        loop {
            let index = FdEntry::decode(slot.load(Acquire)).ok_or(Errno::EBADF)?.file;
            let file = self.files.get(index as usize).ok_or(Errno::EBADF)?;
            let add = |count: u32| (count > 0).then(|| count + 1);
            if file.references.try_update(Acquire, Relaxed, add).is_ok() {
                let pinned = Pinned { map: self, index, host: file.host.load(Relaxed) };
                // The entry may have gone to another descriptor in the meantime.
                if FdEntry::decode(slot.load(Acquire)).is_some_and(|now| now.file == index) {
                    return Ok(pinned);
                }
            }
        }
    }

    /// Drops a reference. The last one closes the host's descriptor.
    #[inline]
    fn release(&self, index: u32) -> Result<(), Errno> {
        let Some(file) = self.unreference(index) else { return Ok(()) };
        let retired = lock(&self.allocator).retire(index, file);
        self.finish(retired)
    }

    /// Drops a reference, and returns the file if that was its last.
    #[inline]
    fn unreference(&self, index: u32) -> Option<&File> {
        self.files.get(index as usize).filter(|file| file.references.fetch_sub(1, AcqRel) == 1)
    }

    /// Closes a retired file, or lets go of a lent one. Closing can block, so `allocator` must not
    /// be locked.
    #[inline(always)]
    fn finish(&self, retired: Retired) -> Result<(), Errno> {
        match retired {
            Retired::Owned(host, is_sole) => {
                host_locks::close(&self.stop, host.into(), is_sole, &self.share)
            }
            Retired::SharedFd(host) => {
                drop(host);
                Ok(())
            }
        }
    }

    /// Sets aside the lowest free number, so that a call can fail with `EMFILE`
    /// before it has any effect.
    pub(crate) fn reserve(&self) -> Result<Reserved<'_>, Errno> {
        self.reserve_from(0)
    }

    /// As [`reserve`](Self::reserve), for the lowest free number from `from` on.
    pub(crate) fn reserve_from(&self, from: u32) -> Result<Reserved<'_>, Errno> {
        self.take()?;
        let mut allocator = lock(&self.allocator);
        let number = allocator.lowest_free(from.min(self.limit()));
        if number >= self.limit() {
            self.share.give_back();
            return Err(self.refuse(Limit::Descriptors));
        }
        allocator.set_taken(number, true);
        let file = allocator.new_file();
        // Chunks are made under the lock, so that a forked child finds none half made.
        self.slots.get_or_create(number as usize);
        self.files.get_or_create(file as usize);
        Ok(Reserved { map: self, number, file, tag: Tag::None })
    }

    /// Fills in a file, and makes `number` lead to it. The caller must have the number to itself,
    /// by a reservation or by locking `allocator`.
    #[inline]
    fn publish(&self, number: u32, slot: FdEntry, tag: Tag, is_sole: bool) {
        let entry = self.files.get_or_create(slot.file as usize);
        entry.host.store(slot.host, Relaxed);
        entry.tag.store(tag.encode(), Relaxed);
        entry.is_sole.store(is_sole, Relaxed);
        entry.references.store(1, Release);
        self.slots.get_or_create(number as usize).store(slot.encode(), Release);
    }

    /// Gives `host` the number `fd`, and closes the file that had that number.
    pub(crate) fn replace(&self, fd: i32, host: OwnedFd, close_on_exec: bool) -> Result<(), Errno> {
        self.replace_with(fd, close_on_exec, || Ok((host, FileMarks::default())))
    }

    /// As [`replace`](Self::replace), but calls `open` for the descriptor only once the guest's
    /// share has room for it.
    pub(crate) fn replace_with(
        &self,
        fd: i32,
        close_on_exec: bool,
        open: impl FnOnce() -> Result<(OwnedFd, FileMarks), Errno>,
    ) -> Result<(), Errno> {
        if self.close_on_exec(fd).is_err() || self.share.take_to_replace().is_err() {
            self.take()?;
        }
        let (host, FileMarks { tag, values }) = open().inspect_err(|_| self.share.give_back())?;
        self.share.note(host.as_fd());
        let mut host = Some(host);
        let outcome = self.put(fd, tag, |allocator, file| {
            allocator.attach(file, self.files.get_or_create(file as usize), values);
            FdEntry { file, host: host.take().map_or(-1, OwnedFd::into_raw_fd), close_on_exec }
        });
        if let Some(refused) = host {
            let _ = host_locks::close(&self.stop, refused, false, &self.share);
        }
        outcome
    }

    /// Gives a Linux guest one of the host's files. The guest gets a duplicate, so that it can make
    /// a socket linger, and tell two streams apart in epoll.
    ///
    /// If the guest shares its process, a regular file is lent instead. Such a file needs no
    /// duplicate, and a duplicate could not be closed while the host has locked the file.
    pub(crate) fn pass(&self, fd: i32, host: SharedFd) -> Result<(), Errno> {
        let is_regular =
            || fstat(&host).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file());
        if !self.share.owns_process && is_regular() {
            return self.lend(fd, host, FileMarks::default());
        }
        self.replace_with(fd, false, || {
            Ok((host.as_fd().try_clone_to_owned().map_err(sys::errno)?, FileMarks::default()))
        })
    }

    /// As [`replace`](Self::replace), but closing the number only lets go of `host`.
    pub(crate) fn lend(&self, fd: i32, host: SharedFd, marks: FileMarks) -> Result<(), Errno> {
        self.put(fd, marks.tag, |allocator, file| {
            allocator.attach(file, self.files.get_or_create(file as usize), marks.values);
            let slot = FdEntry { file, host: host.as_fd().as_raw_fd(), close_on_exec: false };
            allocator.lent.push((file, host));
            slot
        })
    }

    /// Makes the number `fd` lead to the entry that `slot` returns for a new index into `files`,
    /// and releases the file that had that number.
    fn put(
        &self,
        fd: i32,
        tag: Tag,
        slot: impl FnOnce(&mut Allocator, u32) -> FdEntry,
    ) -> Result<(), Errno> {
        let number = fd.cast_unsigned();
        // As on Linux, a guest can inherit a number that is beyond its limit.
        let has_own_limit = self.share.own_ceiling.load(Relaxed) > 0;
        if number >= if has_own_limit { share::MOST } else { self.host_limit() } {
            return Err(Errno::EBADF);
        }
        let mut allocator = lock(&self.allocator);
        let before = self.slot(fd).ok().and_then(|word| FdEntry::decode(word.load(Acquire)));
        if allocator.set_taken(number, true) && before.is_none() {
            // Reserved by a call that has not returned yet.
            return Err(Errno::EBUSY);
        }
        let file = allocator.new_file();
        self.publish(number, slot(&mut allocator, file), tag, false);
        drop(allocator);
        // As on Linux, an error in closing the old descriptor is lost.
        let _ = before.map(|slot| self.release(slot.file));
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn close(&self, fd: i32) -> Result<(), Errno> {
        match self.remove(fd)? {
            Some(retired) => self.finish(retired),
            None => Ok(()),
        }
    }

    /// Frees a number, and returns its file unless that is pinned.
    fn remove(&self, fd: i32) -> Result<Option<Retired>, Errno> {
        let mut allocator = lock(&self.allocator);
        let word = self.slot(fd)?;
        // Only the flag to close on exec can change without the lock.
        let slot = FdEntry::decode(word.load(Acquire)).ok_or(Errno::EBADF)?;
        word.store(0, Release);
        allocator.set_taken(fd.cast_unsigned(), false);
        Ok(self.unreference(slot.file).map(|file| allocator.retire(slot.file, file)))
    }

    /// Each open number in order, and whether it closes on exec.
    pub(crate) fn list(&self) -> Vec<(i32, bool)> {
        let allocator = lock(&self.allocator);
        allocator.numbers().filter_map(|fd| Some((fd, self.close_on_exec(fd).ok()?))).collect()
    }

    /// Pins each open file in turn.
    pub(crate) fn pin_all(&self) -> impl Iterator<Item = Pinned<'_>> {
        self.list().into_iter().filter_map(|(number, _)| self.pin(number).ok())
    }

    /// Closes every descriptor, and ends the admission if the map keeps it.
    pub(crate) fn close_all(&self) {
        self.list().into_iter().for_each(|(fd, _)| _ = self.close(fd));
        if !self.share.owns_process {
            host_locks::close_unlocked();
        }
        *lock(&self.admission) = None;
    }

    pub(crate) fn close_on_exec(&self, fd: i32) -> Result<bool, Errno> {
        Ok(FdEntry::decode(self.slot(fd)?.load(Relaxed)).ok_or(Errno::EBADF)?.close_on_exec)
    }

    pub(crate) fn set_close_on_exec(&self, fd: i32, close_on_exec: bool) -> Result<(), Errno> {
        let update =
            |word| FdEntry::decode(word).map(|slot| FdEntry { close_on_exec, ..slot }.encode());
        self.slot(fd)?.try_update(Relaxed, Relaxed, update).map(drop).map_err(|_| Errno::EBADF)
    }
}

impl Drop for FdMap {
    fn drop(&mut self) {
        // Mark the guest as ended, so that no socket lingers: no timeout is left to interrupt it.
        self.stop.record(crate::exit::StopReason::Exit(crate::exit::Exit::Code(0)));
        self.close_all();
    }
}

/// What is left of a file once nothing in the map refers to it.
enum Retired {
    /// A descriptor to close, and its [`File::is_sole`].
    Owned(Released, bool),
    SharedFd(SharedFd),
}

/// A descriptor of the host that the map owned, and that nothing refers to.
struct Released(RawFd);

impl From<Released> for OwnedFd {
    #[inline(always)]
    #[expect(unsafe_code, reason = "the map keeps its descriptors as numbers")]
    fn from(released: Released) -> Self {
        // SAFETY: the map owned it, and nothing refers to it any more.
        unsafe { Self::from_raw_fd(released.0) }
    }
}

/// A number that is set aside. Dropping this frees it, unless a descriptor has been installed.
pub(crate) struct Reserved<'a> {
    map: &'a FdMap,
    number: u32,
    file: u32,
    tag: Tag,
}

impl Reserved<'_> {
    pub(crate) fn number(&self) -> i32 {
        self.number.cast_signed()
    }

    pub(crate) fn install(self, host: OwnedFd, close_on_exec: bool) -> i32 {
        self.publish(host, close_on_exec, false)
    }

    /// As [`install`](Self::install), for a file that the guest has just opened by its path, and
    /// whose description is therefore shared with no other descriptor.
    pub(crate) fn install_opened(self, host: OwnedFd, close_on_exec: bool) -> i32 {
        self.publish(host, close_on_exec, true)
    }

    /// As [`install`](Self::install), but closing the number only lets go of `host`.
    pub(crate) fn lend(self, host: SharedFd, close_on_exec: bool) -> i32 {
        let this = mem::ManuallyDrop::new(self);
        let slot = FdEntry { file: this.file, host: host.as_fd().as_raw_fd(), close_on_exec };
        lock(&this.map.allocator).lent.push((this.file, host));
        this.map.share.give_back();
        this.map.publish(this.number, slot, this.tag, false);
        this.number()
    }

    fn publish(self, host: OwnedFd, close_on_exec: bool, is_sole: bool) -> i32 {
        let this = mem::ManuallyDrop::new(self);
        this.map.share.note(host.as_fd());
        let slot = FdEntry { file: this.file, host: host.into_raw_fd(), close_on_exec };
        this.map.publish(this.number, slot, this.tag, is_sole);
        this.number()
    }
}

impl Drop for Reserved<'_> {
    fn drop(&mut self) {
        self.map.share.give_back();
        let mut allocator = lock(&self.map.allocator);
        allocator.set_taken(self.number, false);
        allocator.spare_files.push(self.file);
        if let Some(file) = self.map.files.get(self.file as usize) {
            allocator.detach(self.file, file);
        }
    }
}
