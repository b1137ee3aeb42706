//! The allocator. Whatever takes about a page or more gets pages of its own, which go back when it is
//! freed. So the room of a file or a socket can later be the guest's memory.
#![expect(unsafe_code, reason = "implements an allocator")]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;

use dlmalloc::Dlmalloc;

use super::{Global, PAGE, frames};

#[global_allocator]
static HEAP: Heap = Heap(Global::new({
    let mut small = Dlmalloc::new_with_allocator(Pages);
    assert!(small.set_granularity(PAGE));
    small
}));

/// A block of more gets pages of its own, so one page is always enough for dlmalloc.
const SMALL: usize = PAGE * 3 / 4;

/// What dlmalloc gets at once if there is room, since it searches through all that it has got.
const CHUNK: usize = 128 << 10;

struct Heap(Global<Dlmalloc<Pages>>);

struct Pages;

fn allocate(size: usize) -> *mut u8 {
    frames::allocate(size.div_ceil(PAGE)).map_or(ptr::null_mut(), |address| address as *mut u8)
}

// SAFETY: pages are mapped, aligned and handed out once, and dlmalloc does the same for the rest.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > SMALL && layout.align() <= PAGE {
            return allocate(layout.size());
        }
        // SAFETY: the layout is valid.
        self.0.with(|heap| unsafe { heap.malloc(layout.size(), layout.align()) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block goes back to where `alloc` took it from.
        unsafe {
            if layout.size() > SMALL && layout.align() <= PAGE {
                frames::release(block.addr(), layout.size().div_ceil(PAGE));
            } else {
                self.0.with(|heap| heap.free(block, layout.size(), layout.align()));
            }
        }
    }
}

// SAFETY: pages are mapped and handed out once.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let size = if frames::is_free(CHUNK) { size.max(CHUNK) } else { size };
        (allocate(size), size.next_multiple_of(PAGE), 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, start: *mut u8, old_size: usize, new_size: usize) -> bool {
        self.free(start.wrapping_add(new_size), old_size - new_size)
    }

    fn free(&self, start: *mut u8, size: usize) -> bool {
        // SAFETY: dlmalloc gives back only whole pages that it has got here and no longer uses.
        unsafe { frames::release(start.addr(), size / PAGE) };
        true
    }

    fn can_release_part(&self, _: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        false
    }

    fn page_size(&self) -> usize {
        PAGE
    }
}
