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
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, ptr};

use libc::{
    MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MREMAP_FIXED, MREMAP_MAYMOVE, PROT_NONE,
    PROT_READ, PROT_WRITE,
};
use thinwall_abi::Errno;

use crate::sys::{arch, errno};

/// The size of a page, for the host and for the guest's libc.
pub(crate) const PAGE: u64 = 4096;

pub(crate) const READ_WRITE: i32 = PROT_READ | PROT_WRITE;

/// The flags of the pages that back a linear memory.
const FRESH: i32 = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

fn status(result: i32) -> Result<(), Errno> {
    if result == 0 { Ok(()) } else { Err(errno(io::Error::last_os_error())) }
}

fn address(result: *mut c_void) -> Result<*mut c_void, Errno> {
    status(i32::from(result == libc::MAP_FAILED)).map(|()| result)
}

/// Whole pages inside a linear memory.
pub(crate) struct Pages<'a> {
    start: *mut c_void,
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
        Ok(Self { start: start.cast(), len, memory: PhantomData })
    }

    fn start(&self) -> *mut u8 {
        self.start.cast()
    }

    pub(crate) fn protect(&self, protection: i32) -> Result<(), Errno> {
        // SAFETY: the pages are the guest's, and every access to them expects a fault.
        status(unsafe { libc::mprotect(self.start, self.len, protection & READ_WRITE) })
    }

    /// Replaces the pages with inaccessible zeroes.
    ///
    /// Those are charged to no limit, so Linux fails early or not at all.
    pub(crate) fn blank(&self) -> Result<(), Errno> {
        // SAFETY: the pages are the guest's, and every access to them expects a fault.
        let result =
            unsafe { libc::mmap(self.start, self.len, PROT_NONE, FRESH | MAP_FIXED, -1, 0) };
        address(result).map(drop)
    }

    /// `advice` must come from the table, which lists none that unmaps anything.
    pub(crate) fn advise(&self, advice: &thinwall_abi::Command) -> Result<(), Errno> {
        // SAFETY: at most this changes the contents of the guest's pages.
        status(unsafe { libc::madvise(self.start, self.len, advice.value()) })
    }

    pub(crate) fn sync(&self, flags: i32) -> Result<(), Errno> {
        // SAFETY: this changes no memory.
        status(unsafe { libc::msync(self.start, self.len, flags) })
    }

    pub(crate) fn lock(&self, flags: u32) -> Result<(), Errno> {
        // SAFETY: this changes no memory.
        status(unsafe { libc::mlock2(self.start, self.len, flags) })
    }

    pub(crate) fn unlock(&self) -> Result<(), Errno> {
        // SAFETY: this changes no memory.
        status(unsafe { libc::munlock(self.start, self.len) })
    }

    /// Appends a byte for each page, which says whether it is resident.
    pub(crate) fn residence(&self, into: &mut Vec<u8>) -> Result<(), Errno> {
        let start = into.len();
        into.resize(start + self.len / rustix::param::page_size(), 0);
        // SAFETY: there is a byte for each page.
        status(unsafe { libc::mincore(self.start, self.len, into[start..].as_mut_ptr()) })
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
    start: *mut c_void,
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
        let placement = MAP_FIXED | libc::MAP_FIXED_NOREPLACE | libc::MAP_GROWSDOWN;
        let flags = flags & !(placement | libc::MAP_HUGETLB);
        let len = usize::try_from(len).map_err(|_| Errno::ENOMEM)?;
        let fd = file.map_or(-1, |file| file.as_raw_fd());
        let protection = protection & READ_WRITE;
        // SAFETY: Linux chooses the address, so nothing is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, protection, flags, fd, offset) };
        Ok(Self { start: address(start)?, len })
    }

    /// Attaches a System V segment, and returns its length in whole pages too.
    pub(crate) fn segment(id: i32, read_only: bool) -> Result<(Self, u64), Errno> {
        let flags = if read_only { libc::SHM_RDONLY } else { 0 };
        // SAFETY: Linux chooses the address, so nothing is replaced, and nothing but
        // that mapping is touched. Zeroes are a valid `shmid_ds`.
        unsafe {
            let start = address(libc::shmat(id, ptr::null(), flags))?;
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
            Ok((Self { start, len }, len as u64))
        }
    }

    /// Moves the contents of one mapping out of a linear memory. The mapping
    /// itself stays behind, with no pages in it.
    pub(crate) fn take(pages: &Pages<'_>) -> Result<Self, Errno> {
        let flags = MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP;
        let anywhere = ptr::null_mut::<c_void>();
        // SAFETY: the source is the guest's and stays mapped; Linux chooses the target.
        let start = unsafe { libc::mremap(pages.start, pages.len, pages.len, flags, anywhere) };
        Ok(Self { start: address(start)?, len: pages.len })
    }

    /// Gives the mapping the length of `pages`.
    pub(crate) fn fit(&mut self, pages: &Pages<'_>) -> Result<(), Errno> {
        if self.len != pages.len {
            // SAFETY: `self` owns the mapping, and nothing points into it.
            let start = unsafe { libc::mremap(self.start, self.len, pages.len, MREMAP_MAYMOVE) };
            (self.start, self.len) = (address(start)?, pages.len);
        }
        Ok(())
    }

    /// Puts the mapping in the place of `pages`.
    pub(crate) fn attach(mut self, pages: &Pages<'_>) -> Result<(), Errno> {
        self.fit(pages)?;
        let flags = MREMAP_MAYMOVE | MREMAP_FIXED;
        // SAFETY: the source is ours, and the target is the guest's and as long.
        let moved = unsafe { libc::mremap(self.start, self.len, self.len, flags, pages.start) };
        if let Err(error) = address(moved) {
            // A kernel that ran out of memory may have unmapped the target already.
            let flags = FRESH | libc::MAP_FIXED_NOREPLACE;
            // SAFETY: this maps only where nothing is.
            unsafe { libc::mmap(pages.start, pages.len, PROT_NONE, flags, -1, 0) };
            return Err(error);
        }
        let _ = ManuallyDrop::new(self);
        Ok(())
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        // SAFETY: `self` owns the mapping, and nothing points into it.
        unsafe { libc::munmap(self.start, self.len) };
    }
}
