//! Atomic words in a mapping of their own.
//!
//! # Safety
//!
//! Any bytes are a valid word, and every access is atomic. A file is sealed against
//! shrinking, so no access can fault.

use std::io;
use std::num::NonZero;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::fs::{SealFlags, fcntl_get_seals, fstat};

const ACCESS: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// An array of `AtomicU64` in a mapping that is private, or shared with other processes.
pub(crate) struct AtomicWords {
    start: NonNull<AtomicU64>,
    len: usize,
}

// SAFETY: it owns the mapping, as a `Box<[AtomicU64]>` would.
unsafe impl Send for AtomicWords {}
// SAFETY: as for `Send`.
unsafe impl Sync for AtomicWords {}

impl AtomicWords {
    /// Maps `len` private words, all zero.
    pub(crate) fn zeroes(len: usize) -> io::Result<Self> {
        let bytes = len.checked_mul(size_of::<AtomicU64>()).ok_or(io::ErrorKind::InvalidInput)?;
        let bytes = NonZero::new(bytes).unwrap_or(NonZero::<usize>::MIN);
        // SAFETY: Linux chooses the place, so nothing is replaced.
        let start = unsafe { mmap_anonymous(None, bytes, ACCESS, MapFlags::MAP_PRIVATE)? };
        Ok(Self { start: start.cast(), len })
    }

    /// Maps files one after another until they hold `len` words, and returns the words and the
    /// files. Each file but the last must consist of whole pages.
    pub(crate) fn shared(
        len: usize,
        mut next_file: impl FnMut() -> io::Result<OwnedFd>,
    ) -> io::Result<(Self, Vec<OwnedFd>)> {
        let words = Self::zeroes(len)?;
        let mut files = Vec::new();
        let bytes = size_of_val(words.get());
        let mut mapped = 0;
        while mapped < bytes {
            let file = next_file()?;
            if !fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) {
                return Err(io::ErrorKind::InvalidInput.into());
            }
            let size = usize::try_from(fstat(&file)?.st_size).unwrap_or(0).min(bytes - mapped);
            let size = NonZero::new(size).ok_or(io::ErrorKind::InvalidInput)?;
            let at = Some(words.start.addr().saturating_add(mapped));
            // SAFETY: this replaces a part of our own mapping, which nobody has used yet.
            unsafe {
                mmap(at, size, ACCESS, MapFlags::MAP_SHARED | MapFlags::MAP_FIXED, &file, 0)?
            };
            mapped += size.get();
            files.push(file);
        }
        Ok((words, files))
    }

    #[inline]
    pub(crate) fn get(&self) -> &[AtomicU64] {
        // SAFETY: see the module's comment.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl Drop for AtomicWords {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it is left.
        let _ = unsafe { munmap(self.start.cast(), size_of_val(self.get()).max(1)) };
    }
}
