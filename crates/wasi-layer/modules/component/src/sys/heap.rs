//! A heap that reuses what is freed.
//!
//! A block's size is a power of two, and each size has a list of its free blocks. So the heap grows
//! only when more blocks of some size are in use than ever before.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::Cell;
use core::ptr;

use thinwall_wasi_common::sys::runtime::{Global, Heap};

/// The alignment of every block, and the size of the smallest.
const ALIGN: usize = 8;

/// By the logarithm of their size, the first free blocks. Each starts with the address of the next.
struct FreeLists(Global<[Cell<*mut u8>; usize::BITS as usize]>);

#[global_allocator]
static HEAP: FreeLists = FreeLists(Global::new([const { Cell::new(ptr::null_mut()) }; _]));

impl FreeLists {
    /// The size of a block for `layout`, and the list of such blocks.
    #[inline(always)]
    fn class(&self, layout: Layout) -> (usize, &Cell<*mut u8>) {
        let size = layout.size().max(ALIGN).next_power_of_two();
        (size, &self.0[size.trailing_zeros() as usize % self.0.len()])
    }
}

#[cold]
#[inline(never)]
fn new_block(size: usize) -> *mut u8 {
    // SAFETY: the size is not zero.
    let block = Layout::from_size_align(size, ALIGN).map(|layout| unsafe { Heap.alloc(layout) });
    block.ok().filter(|block| !block.is_null()).unwrap_or_else(|| {
        trap!("WASI has no memory for more resources: drop some, or raise the limit on memory")
    })
}

// SAFETY: a block is large enough and aligned, and is on a list only while it is free.
unsafe impl GlobalAlloc for FreeLists {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() > ALIGN {
            return ptr::null_mut();
        }
        let (size, list) = self.class(layout);
        let block = list.get();
        if block.is_null() {
            return new_block(size);
        }
        // SAFETY: `dealloc` has written this link.
        list.set(unsafe { block.cast::<*mut u8>().read() });
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let next = self.class(layout).1.replace(block);
        // SAFETY: the block is free, and has the size and the alignment for a link.
        unsafe { block.cast::<*mut u8>().write(next) }
    }
}
