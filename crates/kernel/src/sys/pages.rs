//! Mapping and protecting pages of a linear memory.
//!
//! # Safety
//!
//! A linear memory must not have a hole, even briefly: Linux could put another
//! thread's allocation there, inside the guest's reach. So nothing here
//! unmaps guest pages. They are replaced in one step, and whatever may
//! fail halfway is done first on a [`Detached`] mapping outside the memory.
//! No page is ever made executable.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::num::NonZero;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::ptr::NonNull;

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
use nix::sys::mman::{self, MRemapFlags, MapFlags, MsFlags, ProtFlags};
use thinwall_abi::Errno;

use crate::sys::status;
use crate::sys::{arch, errno};

/// The size of a page, for the host and for the guest's libc.
pub(crate) const PAGE: u64 = 4096;

pub(crate) const READ_WRITE: i32 = PROT_READ | PROT_WRITE;

/// The flags of the pages that back a linear memory.
const FRESH: MapFlags = MapFlags::MAP_PRIVATE.union(MapFlags::MAP_NORESERVE);

/// What a page gets for a guest's protection. `PROT_EXEC` makes it readable, and nothing else.
fn access(protection: i32) -> ProtFlags {
    let implied = if protection & PROT_EXEC == 0 { 0 } else { PROT_READ };
    ProtFlags::from_bits_retain(protection & READ_WRITE | implied)
}

/// Whole pages inside a linear memory.
pub(crate) struct Pages<'a> {
    start: NonNull<c_void>,
    len: usize,
    memory: PhantomData<&'a ()>,
}

impl Pages<'_> {
    /// # Safety
    ///
    /// The range must lie in a linear memory that outlives the result.
    pub(in crate::sys) unsafe fn new(start: *mut u8, len: usize) -> Result<Self, Errno> {
        // Linux would round the length up, past what was checked.
        if !((start.addr() | len) as u64).is_multiple_of(PAGE) {
            return Err(Errno::EINVAL);
        }
        Ok(Self {
            start: NonNull::new(start.cast()).ok_or(Errno::EINVAL)?,
            len,
            memory: PhantomData,
        })
    }

    fn start(&self) -> *mut u8 {
        self.start.as_ptr().cast()
    }

    pub(crate) fn protect(&self, protection: i32) -> Result<(), Errno> {
        // SAFETY: the pages are the guest's, and every access to them expects a fault.
        unsafe { mman::mprotect(self.start, self.len, access(protection)) }.map_err(errno)
    }

    /// Replaces the pages with inaccessible zeroes.
    ///
    /// Such pages are charged to no limit, so Linux fails early or not at all.
    pub(crate) fn blank(&self) -> Result<(), Errno> {
        self.map_inaccessible(MapFlags::MAP_FIXED)
    }

    fn map_inaccessible(&self, placement: MapFlags) -> Result<(), Errno> {
        let len = NonZero::new(self.len).ok_or(Errno::EINVAL)?;
        // SAFETY: the pages are the guest's, and every access to them expects a fault.
        unsafe {
            mman::mmap_anonymous(
                Some(self.start.addr()),
                len,
                ProtFlags::PROT_NONE,
                FRESH | placement,
            )
        }
        .map(drop)
        .map_err(errno)
    }

    /// Calls `madvise`. `advice` must come from the syscall table, which lists none that unmaps.
    pub(crate) fn advise(&self, advice: &thinwall_abi::Command) -> Result<(), Errno> {
        // SAFETY: at most this changes the contents of the guest's pages.
        status(unsafe { libc::madvise(self.start.as_ptr(), self.len, advice.value()) })
    }

    pub(crate) fn sync(&self, flags: i32) -> Result<(), Errno> {
        // SAFETY: this changes no memory.
        unsafe { mman::msync(self.start, self.len, MsFlags::from_bits_retain(flags)) }
            .map_err(errno)
    }

    pub(crate) fn lock(&self, flags: u32) -> Result<(), Errno> {
        // SAFETY: this changes no memory.
        status(unsafe { libc::mlock2(self.start.as_ptr(), self.len, flags) })
    }

    pub(crate) fn unlock(&self) -> Result<(), Errno> {
        // SAFETY: this changes no memory.
        unsafe { mman::munlock(self.start, self.len) }.map_err(errno)
    }

    /// Appends a byte for each page, which says whether it is resident.
    pub(crate) fn residence(&self, into: &mut Vec<u8>) -> Result<(), Errno> {
        let start = into.len();
        into.resize(start + self.len / rustix::param::page_size(), 0);
        // SAFETY: there is a byte for each page.
        status(unsafe { libc::mincore(self.start.as_ptr(), self.len, into[start..].as_mut_ptr()) })
    }

    /// Copies as much of `source` as fits.
    pub(crate) fn copy_from(&self, source: &Self) -> Result<(), Errno> {
        // SAFETY: both ranges are the guest's, and a fault is recovered.
        let copied = unsafe { arch::copy(self.start(), source.start(), self.len.min(source.len)) };
        copied.then_some(()).ok_or(Errno::EFAULT)
    }
}

/// A mapping at an address of Linux's choice, on its way into a linear memory.
pub(crate) struct Detached {
    start: NonNull<c_void>,
    len: usize,
}

impl Detached {
    /// Maps a file, or shared anonymous memory.
    pub(crate) fn map(
        len: u64,
        protection: i32,
        flags: i32,
        file: Option<BorrowedFd<'_>>,
        offset: i64,
    ) -> Result<Self, Errno> {
        // Linux rounds the length of a huge-page mapping up, also when it moves.
        if let Some(file) = file
            && rustix::fs::fstatfs(file).is_ok_and(|fs| fs.f_type == libc::HUGETLBFS_MAGIC)
        {
            return Err(Errno::ENODEV);
        }
        let placement =
            MapFlags::MAP_FIXED | MapFlags::MAP_FIXED_NOREPLACE | MapFlags::MAP_GROWSDOWN;
        let flags = MapFlags::from_bits_retain(flags) - placement - MapFlags::MAP_HUGETLB;
        let len = usize::try_from(len).ok().and_then(NonZero::new).ok_or(Errno::ENOMEM)?;
        // SAFETY: Linux chooses the address, so nothing is replaced.
        let start = unsafe {
            match file {
                Some(file) => mman::mmap(None, len, access(protection), flags, file, offset),
                None => mman::mmap_anonymous(None, len, access(protection), flags),
            }
        };
        Ok(Self { start: start.map_err(errno)?, len: len.get() })
    }

    /// Attaches a System V segment, and returns its length in whole pages too.
    pub(crate) fn segment(id: i32, read_only: bool) -> Result<(Self, u64), Errno> {
        let flags = if read_only { libc::SHM_RDONLY } else { 0 };
        // SAFETY: Linux chooses the address, so nothing is replaced, and nothing but
        // that mapping is touched. Zeroes are a valid `shmid_ds`.
        unsafe {
            let start = libc::shmat(id, ptr::null(), flags);
            status(i32::from(start == libc::MAP_FAILED))?;
            // While the segment is attached, its id cannot go to another.
            let mut segment: libc::shmid_ds = std::mem::zeroed();
            let known = status(libc::shmctl(id, libc::IPC_STAT, &raw mut segment))
                // Linux refuses this advice for huge pages, whose length it would round up.
                .and_then(|()| status(libc::madvise(start, 1, libc::MADV_COLD)));
            if let Err(error) = known {
                libc::shmdt(start);
                return Err(error);
            }
            let len = segment.shm_segsz.next_multiple_of(rustix::param::page_size());
            Ok((Self { start: NonNull::new(start).ok_or(Errno::ENOMEM)?, len }, len as u64))
        }
    }

    /// Moves the contents of one mapping out of a linear memory. The mapping
    /// itself stays behind, with no pages in it.
    pub(crate) fn take(pages: &Pages<'_>) -> Result<Self, Errno> {
        let flags = MRemapFlags::MREMAP_MAYMOVE | MRemapFlags::MREMAP_DONTUNMAP;
        // SAFETY: the source is the guest's and stays mapped; Linux chooses the target.
        let start = unsafe { mman::mremap(pages.start, pages.len, pages.len, flags, None) };
        Ok(Self { start: start.map_err(errno)?, len: pages.len })
    }

    /// Gives the mapping the length of `pages`.
    pub(crate) fn fit(&mut self, pages: &Pages<'_>) -> Result<(), Errno> {
        if self.len != pages.len {
            // SAFETY: `self` owns the mapping, and nothing points into it.
            let start = unsafe {
                mman::mremap(self.start, self.len, pages.len, MRemapFlags::MREMAP_MAYMOVE, None)
            };
            (self.start, self.len) = (start.map_err(errno)?, pages.len);
        }
        Ok(())
    }

    /// Puts the mapping in the place of `pages`.
    pub(crate) fn attach(mut self, pages: &Pages<'_>) -> Result<(), Errno> {
        self.fit(pages)?;
        let flags = MRemapFlags::MREMAP_MAYMOVE | MRemapFlags::MREMAP_FIXED;
        // SAFETY: the source is ours, and the target is the guest's and as long.
        let moved =
            unsafe { mman::mremap(self.start, self.len, self.len, flags, Some(pages.start)) };
        if let Err(error) = moved {
            // If Linux ran out of memory, it may have unmapped the target already.
            let _ = pages.map_inaccessible(MapFlags::MAP_FIXED_NOREPLACE);
            return Err(errno(error));
        }
        let _ = ManuallyDrop::new(self);
        Ok(())
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        // SAFETY: `self` owns the mapping, and nothing points into it.
        let _ = unsafe { mman::munmap(self.start, self.len) };
    }
}
