//! Atomic words in a mapping of their own.
//!
//! # Safety
//!
//! Any bytes are a valid word, and every access is atomic. A file is sealed against
//! shrinking, so no access can fault.

use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;
use std::{io, ptr};

use rustix::fs::{SealFlags, fcntl_get_seals, fstat};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

pub(crate) struct Words {
    start: *mut AtomicU64,
    len: usize,
}

// SAFETY: it owns the mapping, as a `Box<[AtomicU64]>` would.
unsafe impl Send for Words {}
// SAFETY: the same.
unsafe impl Sync for Words {}

impl Words {
    /// Shares the start of a file, or else makes private zeroes.
    pub(crate) fn map(file: Option<BorrowedFd<'_>>, len: usize) -> io::Result<Self> {
        let bytes = len.checked_mul(size_of::<AtomicU64>()).ok_or(io::ErrorKind::InvalidInput)?;
        if let Some(file) = file
            && !(fcntl_get_seals(file)?.contains(SealFlags::SHRINK)
                && fstat(file)?.st_size.unsigned_abs() >= bytes as u64)
        {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let (anywhere, access) = (ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: Linux chooses the place, so nothing is replaced.
        let start = unsafe {
            match file {
                Some(file) => mmap(anywhere, bytes.max(1), access, MapFlags::SHARED, file, 0)?,
                None => mmap_anonymous(anywhere, bytes.max(1), access, MapFlags::PRIVATE)?,
            }
        };
        Ok(Self { start: start.cast(), len })
    }

    #[inline]
    pub(crate) fn get(&self) -> &[AtomicU64] {
        // SAFETY: see the module's comment.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it is left.
        let _ = unsafe { munmap(self.start.cast(), size_of_val(self.get()).max(1)) };
    }
}
