//! An allocator that starts each block at a page, because the speed of Linux's copies depends on
//! that. It takes back only its newest block, which is all that the loads free.

#![allow(unsafe_code, reason = "an allocator")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, UnsafeCell};
use std::ptr;

const PAGE: usize = 4096;
const SIZE: usize = 64 * PAGE;

#[repr(C, align(4096))]
struct Heap {
    bytes: UnsafeCell<[u8; SIZE]>,
    used: Cell<usize>,
}

#[global_allocator]
static HEAP: Heap = Heap { bytes: UnsafeCell::new([0; SIZE]), used: Cell::new(0) };

// SAFETY: the target has no threads.
unsafe impl Sync for Heap {}

impl Heap {
    fn at(&self, offset: usize) -> *mut u8 {
        self.bytes.get().cast::<u8>().wrapping_add(offset)
    }
}

// SAFETY: a block is made of whole pages beyond those that are in use.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let start = self.used.get();
        if layout.size() > SIZE - start || layout.align() > PAGE {
            return ptr::null_mut();
        }
        self.used.set(start + layout.size().next_multiple_of(PAGE));
        self.at(start)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let start = self.used.get().wrapping_sub(layout.size().next_multiple_of(PAGE));
        if block == self.at(start) {
            self.used.set(start);
        }
    }
}
