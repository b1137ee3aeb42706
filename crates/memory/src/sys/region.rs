//! A range of address space.

use std::ffi::c_void;
use std::num::NonZero;
use std::ops::Range;
use std::ptr::NonNull;
use std::{io, slice};

use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};

use super::Image;

/// What is left unused below an aligned region, in case compiled code
/// sign-extends an index.
const GAP: usize = 2 << 20;

/// Private anonymous memory that is charged to no limit until it is touched.
pub(crate) struct Region {
    base: *mut u8,
    len: usize,
    /// How much of the mapping lies below the base.
    below: usize,
}

// SAFETY: the mapping is tied to no thread.
unsafe impl Send for Region {}
// SAFETY: as for `Send`, and see the parent module's comment.
unsafe impl Sync for Region {}

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// An address in a region, as nix takes it.
pub(super) fn mapped<T>(address: *mut T) -> NonNull<c_void> {
    NonNull::new(address.cast()).expect("Linux maps nothing at address 0")
}

impl Region {
    /// Maps `len` bytes, which are inaccessible unless `writable`. An `alignment` of 0 asks for
    /// none.
    pub(crate) fn reserve(len: usize, alignment: usize, writable: bool) -> io::Result<Self> {
        Self::reserve_aligned_at(0, len, alignment, writable)
    }

    /// As [`reserve`](Self::reserve), but aligns the address at `offset`, which is whole pages.
    pub(crate) fn reserve_aligned_at(
        offset: usize,
        len: usize,
        alignment: usize,
        writable: bool,
    ) -> io::Result<Self> {
        let len = len.next_multiple_of(rustix::param::page_size());
        let below = if alignment == 0 { 0 } else { GAP };
        let total = len
            .checked_add(alignment + below)
            .and_then(NonZero::new)
            .ok_or(io::ErrorKind::OutOfMemory)?;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: Linux chooses the address, so nothing is replaced.
        let start = unsafe { mman::mmap_anonymous(None, total, ProtFlags::PROT_NONE, flags)? }
            .cast::<u8>()
            .as_ptr();
        let skipped = start.wrapping_add(below + offset).align_offset(alignment.max(1));
        let region = Self { base: start.wrapping_add(skipped + below), len, below };
        for (excess, len) in
            [(start, skipped), (region.base.wrapping_add(len), alignment - skipped)]
        {
            if len > 0 {
                // SAFETY: this is the part of the new mapping that alignment left over.
                unsafe { mman::munmap(mapped(excess), len)? };
            }
        }
        // A system that gives huge pages unasked would inflate every small guest.
        region.advise_huge_pages(0..len, false);
        if writable {
            region.set_writable(0..len, true)?;
        }
        Ok(region)
    }

    pub(crate) fn base(&self) -> *mut u8 {
        self.base
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The address at which `range` starts. Panics unless the range lies within the region.
    pub(super) fn start_of(&self, range: &Range<usize>) -> *mut c_void {
        assert!(range.start <= range.end && range.end <= self.len);
        self.base.wrapping_add(range.start).cast()
    }

    pub(crate) fn set_writable(&self, range: Range<usize>, writable: bool) -> io::Result<()> {
        let flags = if writable { READ_WRITE } else { ProtFlags::PROT_NONE };
        // SAFETY: see the parent module's comment.
        unsafe { mman::mprotect(mapped(self.start_of(&range)), range.len(), flags) }
            .map_err(Into::into)
    }

    /// Turns transparent huge pages on or off. A Linux without them refuses, which does no harm.
    pub(crate) fn advise_huge_pages(&self, range: Range<usize>, enable: bool) {
        let advice = if enable { MmapAdvise::MADV_HUGEPAGE } else { MmapAdvise::MADV_NOHUGEPAGE };
        // SAFETY: this changes no contents.
        let _ = unsafe { mman::madvise(mapped(self.start_of(&range)), range.len(), advice) };
    }

    /// Frees the pages, which then read as zeroes or as the image again.
    pub(crate) fn discard(&self, range: Range<usize>) -> io::Result<()> {
        // SAFETY: see the parent module's comment.
        unsafe {
            mman::madvise(mapped(self.start_of(&range)), range.len(), MmapAdvise::MADV_DONTNEED)
        }
        .map_err(Into::into)
    }

    /// Maps the image in its place, writable and copied on write.
    pub(crate) fn map_image(&self, image: &Image) -> io::Result<()> {
        let start = NonZero::new(self.start_of(&image.range()).addr());
        let len = NonZero::new(image.range().len()).ok_or(io::ErrorKind::InvalidInput)?;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED | MapFlags::MAP_NORESERVE;
        // SAFETY: see the parent module's comment.
        unsafe { mman::mmap(start, len, READ_WRITE, flags, image.file()?, 0)? };
        Ok(())
    }

    /// Writes zeroes to `range`. The pages must be writable.
    pub(crate) fn zero(&self, range: Range<usize>) {
        // SAFETY: see the parent module's comment.
        unsafe { self.start_of(&range).write_bytes(0, range.len()) };
    }

    /// Whether `page` holds what it did at first. It must be readable.
    pub(crate) fn is_unchanged(&self, page: Range<usize>, image: Option<&Image>) -> bool {
        // SAFETY: see the parent module's comment.
        let bytes = unsafe { slice::from_raw_parts(self.start_of(&page).cast::<u8>(), page.len()) };
        match image.filter(|image| image.range().contains(&page.start)) {
            Some(image) => image.bytes()[page.start - image.range().start..].starts_with(bytes),
            None => bytes.iter().fold(0, |all, byte| all | byte) == 0,
        }
    }

    /// Writes what `range` held at first. The pages must be writable.
    pub(crate) fn restore(&self, range: Range<usize>, image: Option<&Image>) {
        let Some(image) = image else { return self.zero(range) };
        let whole = image.range();
        let inside =
            whole.start.clamp(range.start, range.end)..whole.end.clamp(range.start, range.end);
        // Even for no bytes, libc makes a masked store, which is slow on a missing page.
        let outside = [range.start..inside.start, inside.end..range.end];
        outside.into_iter().filter(|part| !part.is_empty()).for_each(|part| self.zero(part));
        if !inside.is_empty() {
            let source = &image.bytes()[inside.start - whole.start..][..inside.len()];
            // SAFETY: see the parent module's comment. The image is not in the region.
            unsafe {
                self.start_of(&inside)
                    .copy_from_nonoverlapping(source.as_ptr().cast(), source.len())
            };
        }
    }

    #[cfg(test)]
    pub(crate) fn swap_byte(&self, offset: usize, byte: u8) -> u8 {
        // SAFETY: no guest uses a region of a unit test.
        unsafe { self.start_of(&(offset..offset + 1)).cast::<u8>().replace(byte) }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // This can fail only by splitting a mapping in a process that may have no
        // more. The pages at least can still be freed.
        // SAFETY: this is the mapping that `reserve` made, and its owner is going away.
        if unsafe {
            mman::munmap(mapped(self.base.wrapping_sub(self.below)), self.below + self.len)
        }
        .is_err()
        {
            let _ = self.discard(0..self.len);
        }
    }
}
