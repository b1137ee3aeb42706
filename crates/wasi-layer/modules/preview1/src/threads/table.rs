//! The guest's descriptors, by number, as several threads share them.
//!
//! A call *holds* each file that it looks up, until it returns. Closing a number takes the file out
//! of the table at once, but Linux's descriptor is closed only when no call holds it. So that
//! cannot be reused for another file between a check of rights and the syscall.
//!
//! Each thread caches what it has looked up, so that most calls take no lock.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use thinwall_abi::Errno;

use super::lock::Lock;
use crate::descriptor::Descriptor;
use crate::listing::Listing;
use crate::settings::Settings;
use crate::sys::{linux, runtime};
use crate::{Fd, Result, State};

/// An open descriptor.
pub(super) struct File {
    linux: OwnedFd,
    /// Goes up whenever `descriptor` or the file's number changes, which outdates cached copies.
    version: AtomicU64,
    descriptor: Lock<Descriptor>,
    pub(super) listing: Lock<Listing>,
}

impl File {
    fn new(descriptor: Descriptor) -> Arc<Self> {
        Arc::new(Self {
            linux: OwnedFd(descriptor.linux),
            version: AtomicU64::new(0),
            descriptor: Lock::new(descriptor),
            listing: Lock::new(Listing::default()),
        })
    }
}

/// Linux's descriptor, which is closed when this is dropped.
struct OwnedFd(i32);

impl OwnedFd {
    fn close(self) -> Result {
        linux::close(mem::ManuallyDrop::new(self).0)
    }
}

impl Drop for OwnedFd {
    fn drop(&mut self) {
        let _ = linux::close(self.0);
    }
}

/// The one table of a guest.
pub(super) struct SharedTable {
    numbers: Lock<Numbers>,
    limit: usize,
}

struct Numbers {
    slots: Vec<Slot>,
    /// No number below this is free.
    first_free: Fd,
}

enum Slot {
    Free,
    /// Set aside by a call that is opening a file.
    Reserved,
    Open(Arc<File>),
}

impl SharedTable {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let mut slots = Vec::new();
        runtime::reserve(&mut slots, 8 + settings.listeners + settings.preopens.count)?;
        slots.extend(Descriptor::given(settings).map(File::new).map(Slot::Open));
        let numbers = Lock::new(Numbers { first_free: slots.len(), slots });
        Ok(Self { numbers, limit: settings.max_descriptors })
    }
}

impl Numbers {
    fn get(&self, fd: Fd) -> Result<&Arc<File>> {
        match self.slots.get(fd) {
            Some(Slot::Open(file)) => Ok(file),
            _ => Err(Errno::EBADF),
        }
    }

    fn reserve(&mut self, limit: usize) -> Result<Fd> {
        while let Some(Slot::Reserved | Slot::Open(_)) = self.slots.get(self.first_free) {
            self.first_free += 1;
        }
        if self.first_free >= limit {
            runtime::out_of_descriptors();
            return Err(Errno::EMFILE);
        } else if self.first_free == self.slots.len() {
            runtime::reserve(&mut self.slots, 1)?;
            self.slots.push(Slot::Free);
        }
        self.slots[self.first_free] = Slot::Reserved;
        Ok(self.first_free)
    }

    fn free(&mut self, fd: Fd) -> Slot {
        self.first_free = self.first_free.min(fd);
        mem::replace(&mut self.slots[fd], Slot::Free)
    }

    /// Closing can block, so drop the result only once the lock has been let go of.
    fn remove(&mut self, fd: Fd) -> Result<Arc<File>> {
        self.get(fd)?.version.fetch_add(1, SeqCst);
        if let Slot::Open(file) = self.free(fd) { Ok(file) } else { Err(Errno::EBADF) }
    }
}

/// One thread's view of the table.
pub(crate) struct Table {
    shared: &'static SharedTable,
    /// By the low bits of the number. The length is a power of two, and grows only if one call
    /// needs two entries in one place.
    cache: Vec<Option<Cached>>,
    /// The numbers whose files this call holds. It has room for as many as `cache`.
    held: Vec<Fd>,
    /// The number that this call has set aside, and not used.
    reserved: Option<Fd>,
}

struct Cached {
    fd: Fd,
    /// A copy of the file's, at this version.
    descriptor: Descriptor,
    version: u64,
    /// Whether the file's nature was known at that version.
    was_identified: bool,
    file: Weak<File>,
    /// The same file, while a call holds it.
    held: Option<Arc<File>>,
}

impl Cached {
    /// Tells the other threads what a call has found the file to be, unless that is out of date.
    #[cold]
    fn share_nature(&mut self, file: &File) {
        self.was_identified = true;
        file.descriptor.with(|descriptor| {
            if file.version.fetch_add(1, SeqCst) == self.version {
                *descriptor = self.descriptor;
            }
        });
    }
}

/// A number that is set aside.
pub(crate) struct Vacancy(Fd);

impl Table {
    pub(super) fn new(shared: &'static SharedTable) -> Result<Self> {
        let mut table = Self { shared, cache: Vec::new(), held: Vec::new(), reserved: None };
        table.grow_cache().map(|()| table)
    }

    /// The descriptor, if it has these rights. For the rest of this call, the number leads to the
    /// same file. Of the changes made through the result, other threads see only the nature.
    #[inline(always)]
    pub(crate) fn get(&mut self, fd: Fd, rights: u64) -> Result<&mut Descriptor> {
        let descriptor = &mut self.hold(fd)?.descriptor;
        descriptor.require(rights)?;
        Ok(descriptor)
    }

    pub(super) fn file(&mut self, fd: Fd) -> Result<&File> {
        self.hold(fd)?.held.as_deref().ok_or(Errno::EBADF)
    }

    /// Changes the descriptor for all threads, if it has these rights.
    pub(crate) fn change(
        &mut self,
        fd: Fd,
        rights: u64,
        change: impl FnOnce(&mut Descriptor) -> Result,
    ) -> Result {
        let file = self.file(fd)?;
        file.descriptor.with(|descriptor| {
            file.version.fetch_add(1, SeqCst);
            descriptor.require(rights).and_then(|()| change(descriptor))
        })
    }

    /// Sets aside the lowest free number, so that a call can fail before it has any effect.
    pub(crate) fn vacancy(&mut self) -> Result<Vacancy> {
        let fd = self.shared.numbers.with(|numbers| numbers.reserve(self.shared.limit))?;
        Ok(Vacancy(*self.reserved.insert(fd)))
    }

    pub(crate) fn insert(&mut self, Vacancy(fd): Vacancy, descriptor: Descriptor) -> Fd {
        let file = File::new(descriptor);
        self.shared.numbers.with(|numbers| numbers.slots[fd] = Slot::Open(file));
        self.reserved = None;
        fd
    }

    /// Lets go of all that this call has held or set aside.
    #[inline(always)]
    pub(super) fn end_call(&mut self) {
        if let Some(fd) = self.reserved.take() {
            self.shared.numbers.with(|numbers| numbers.free(fd));
        }
        while let Some(fd) = self.held.pop() {
            if let Some(cached) = self.entry(fd)
                && let Some(file) = cached.held.take()
                && !cached.was_identified
                && cached.descriptor.is_identified()
            {
                cached.share_nature(&file);
            }
        }
    }

    #[inline(always)]
    fn entry(&mut self, fd: Fd) -> &mut Option<Cached> {
        let index = fd & (self.cache.len() - 1);
        &mut self.cache[index]
    }

    #[inline(always)]
    fn hold(&mut self, fd: Fd) -> Result<&mut Cached> {
        match self.entry(fd).as_mut().filter(|cached| cached.fd == fd) {
            Some(Cached { held: Some(_), .. }) => {}
            Some(cached)
                if let Some(file) = cached.file.upgrade()
                    && file.version.load(SeqCst) == cached.version =>
            {
                cached.held = Some(file);
                self.held.push(fd);
            }
            _ => self.look_up(fd)?,
        }
        self.entry(fd).as_mut().ok_or(Errno::EBADF)
    }

    /// Puts a number's present file in the cache, and holds it.
    #[inline(never)]
    fn look_up(&mut self, fd: Fd) -> Result {
        let (file, version) = self.shared.numbers.with(|numbers| {
            numbers.get(fd).map(|file| (Arc::clone(file), file.version.load(SeqCst)))
        })?;
        while let Some(Cached { held: Some(_), .. }) = self.entry(fd) {
            self.grow_cache()?;
        }
        let descriptor = file.descriptor.with(|descriptor| *descriptor);
        *self.entry(fd) = Some(Cached {
            fd,
            descriptor,
            version,
            was_identified: descriptor.is_identified(),
            file: Arc::downgrade(&file),
            held: Some(file),
        });
        self.held.push(fd);
        Ok(())
    }

    #[cold]
    fn grow_cache(&mut self) -> Result {
        let (mut larger, len) = (Vec::new(), (2 * self.cache.len()).max(16));
        runtime::reserve(&mut larger, len).and(runtime::reserve(&mut self.held, len))?;
        larger.resize_with(len, || None);
        for cached in mem::replace(&mut self.cache, larger).into_iter().flatten() {
            let fd = cached.fd;
            *self.entry(fd) = Some(cached);
        }
        Ok(())
    }
}

/// As on Linux, an error in closing is lost if another thread's call still holds the file.
pub(crate) fn fd_close(state: &mut State, fd: Fd) -> Result {
    let file = state.table.shared.numbers.with(|numbers| numbers.remove(fd))?;
    Arc::into_inner(file).map_or(Ok(()), |file| file.linux.close())
}

pub(crate) fn fd_renumber(state: &mut State, from: Fd, to: Fd) -> Result {
    let replaced = state.table.shared.numbers.with(|numbers| {
        numbers.get(to)?;
        let moved = numbers.remove(from)?;
        let replaced = numbers.remove(to).ok();
        numbers.slots[to] = Slot::Open(moved);
        Ok(replaced)
    });
    // As for `dup2`, an error in closing is lost.
    replaced.map(drop)
}
