//! A heap for several threads. Sizes are rounded up to powers of two, and a block that is freed is
//! kept for the next of its size.
#![expect(unsafe_code, reason = "implements the heap")]

use core::alloc::{GlobalAlloc, Layout};
use core::arch::wasm32;
use core::ops::Range;
use core::ptr;

use super::lock::Lock;
use crate::sys::runtime::PAGE;

/// A cache line, so that threads do not slow each other through blocks that lie side by side.
const SMALLEST: usize = 64;

#[global_allocator]
static HEAP: Heap = Heap([const { Lock::new(Blocks { freed: 0, fresh: 0..0 }) }; _]);

/// By the logarithm of their size.
struct Heap([Lock<Blocks>; usize::BITS as usize]);

/// The blocks of one size that are not in use.
struct Blocks {
    /// The address of the last that was freed, or 0. Each holds that of the one before.
    freed: usize,
    /// The addresses that have never been handed out.
    fresh: Range<usize>,
}

impl Heap {
    /// The size of the blocks that suit `layout`, and those that are not in use.
    fn blocks(&self, layout: Layout) -> (usize, &Lock<Blocks>) {
        let size = layout.pad_to_align().size().max(SMALLEST).next_power_of_two();
        (size, &self.0[size.trailing_zeros() as usize])
    }
}

// SAFETY: each block lies in pages that were added for its size, at a multiple of that size or of a
// page, and has one user at a time. Nothing here needs a larger alignment than a page's.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (size, blocks) = self.blocks(layout);
        let address = blocks.with(|Blocks { freed, fresh }| {
            if let block @ 1.. = *freed {
                // SAFETY: `dealloc` has written this.
                *freed = unsafe { ptr::with_exposed_provenance::<usize>(block).read() };
                return block;
            } else if fresh.start == fresh.end {
                let pages = size.div_ceil(PAGE);
                *fresh = match wasm32::memory_grow::<0>(pages) {
                    usize::MAX => return 0,
                    first => first * PAGE..(first + pages) * PAGE,
                };
            }
            fresh.start += size;
            fresh.start - size
        });
        ptr::with_exposed_provenance_mut(address)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.blocks(layout).1.with(|Blocks { freed, .. }| {
            // SAFETY: the block is aligned, has room for an address, and is no longer in use.
            unsafe { block.cast::<usize>().write(*freed) };
            *freed = block.expose_provenance();
        });
    }
}
