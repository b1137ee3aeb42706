//! The address space of one linear memory.
//!
//! # Safety
//!
//! An [`Arena`] owns its whole mapping, and every call here stays inside it.
#![expect(unsafe_code, reason = "maps and protects memory")]

use std::io;
use std::ptr::{self, NonNull};

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

/// The size of a huge page. The base is aligned to it, and at least this much
/// below the base is inaccessible, in case compiled code sign-extends an index.
const ALIGNMENT: usize = 2 << 20;

/// Reserved address space, of which a prefix is readable and writable.
pub(crate) struct Arena {
    mapping: NonNull<[u8]>,
    base: NonNull<u8>,
    capacity: usize,
    accessible: usize,
}

// SAFETY: the mapping is tied to no thread, and `&Arena` only hands out its address.
unsafe impl Send for Arena {}
// SAFETY: as for `Send`.
unsafe impl Sync for Arena {}

impl Arena {
    /// Reserves `capacity` bytes, followed by `guard` bytes that are never opened.
    pub(crate) fn reserve(capacity: usize, guard: usize) -> io::Result<Self> {
        let len = capacity
            .checked_add(guard)
            .and_then(|len| len.checked_add(2 * ALIGNMENT))
            .ok_or(io::ErrorKind::OutOfMemory)?;
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: Linux chooses the address, so nothing is replaced.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, ProtFlags::empty(), flags)? };
        let start = NonNull::new(start.cast::<u8>()).expect("Linux never chooses address 0");
        // SAFETY: the offset is below twice the alignment, which `len` allows for.
        let base = unsafe { start.add(start.align_offset(ALIGNMENT) + ALIGNMENT) };
        Ok(Self {
            mapping: NonNull::slice_from_raw_parts(start, len),
            base,
            capacity,
            accessible: 0,
        })
    }

    pub(crate) fn base(&self) -> *mut u8 {
        self.base.as_ptr()
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// Makes at least the first `size` bytes accessible.
    ///
    /// Pages that are open already are left as they are: the kernel interface
    /// may have protected them or mapped a file there.
    pub(crate) fn open(&mut self, size: usize) -> io::Result<()> {
        if size > self.capacity {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let end = size.next_multiple_of(rustix::param::page_size());
        if end > self.accessible {
            let start = self.base().wrapping_add(self.accessible).cast();
            let flags = MprotectFlags::READ | MprotectFlags::WRITE;
            // SAFETY: the range is inside the mapping, and only gains permissions.
            unsafe { mm::mprotect(start, end - self.accessible, flags)? };
            self.accessible = end;
        }
        Ok(())
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `reserve` made, and its owner is going away.
        let result = unsafe { mm::munmap(self.mapping.as_ptr().cast(), self.mapping.len()) };
        debug_assert!(result.is_ok());
    }
}
