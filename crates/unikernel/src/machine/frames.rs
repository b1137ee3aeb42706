//! Which pages of physical memory are free.
#![expect(unsafe_code, reason = "hands out raw memory")]

use core::ops::Range;
use core::slice;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use slab::Slab;

use super::{Global, PAGE};

/// The pages that only the kernel gets, and only when no others will do. So it can go on when the guest
/// has taken all else, or has left only scraps.
const RESERVE: usize = 192;

struct Frames {
    /// A bit for each page, which is set if it is free.
    bitmap: &'static mut [u64],
    free: usize,
    /// How many words of the bitmap are for the reserve, and for what lies before it.
    reserved: usize,
    /// No page between the reserve and this one is free.
    first: usize,
    /// No page from this one on has ever been handed out.
    untouched: usize,
}

static FRAMES: Global<Frames> =
    Global::new(Frames { bitmap: &mut [], free: 0, reserved: 0, first: 0, untouched: 0 });

/// Whether the machine's memory is known to have started out as zeroes. A page that the guest never
/// touches then costs the host nothing.
pub(crate) static STARTED_ZEROED: AtomicBool = AtomicBool::new(false);

/// Whether the guest has ever been refused memory.
pub(crate) static HAS_RUN_OUT: AtomicBool = AtomicBool::new(false);

impl Frames {
    fn mark(&mut self, Range { mut start, end }: Range<usize>, is_free: bool) {
        if is_free {
            self.first = self.first.min(start).max(self.reserved * 64);
        }
        while start < end {
            let count = (end - start).min(64 - start % 64);
            let bits = (u64::MAX >> (64 - count)) << (start % 64);
            let word = &mut self.bitmap[start / 64];
            self.free -= word.count_ones() as usize;
            *word = if is_free { *word | bits } else { *word & !bits };
            self.free += word.count_ones() as usize;
            start += count;
        }
    }

    /// The first page in `range` that is free, or that is not.
    fn find(&self, Range { mut start, end }: Range<usize>, is_free: bool) -> Option<usize> {
        while start < end {
            let word = self.bitmap[start / 64];
            match (if is_free { word } else { !word }) >> (start % 64) {
                0 => start = (start + 1).next_multiple_of(64),
                bits => return Some(start + bits.trailing_zeros() as usize).filter(|it| *it < end),
            }
        }
        None
    }

    /// The first of `count` free pages in a row, outside the reserve.
    fn find_ordinary(&mut self, count: usize) -> Option<usize> {
        self.first = self.find(self.first..self.bitmap.len() * 64, true)?;
        self.find_run(self.first, count)
    }

    fn find_run(&self, mut start: usize, count: usize) -> Option<usize> {
        let end = self.bitmap.len() * 64;
        while let Some(used) = self.find(start..(start + count).min(end), false) {
            start = self.find(used..end, true)?;
        }
        (start + count <= end).then_some(start)
    }
}

/// Makes all of `ram` free that lies beyond `kernel_end` and outside `initrd`.
///
/// # Safety
///
/// That memory must be unused, and mapped at its own addresses whenever it is handed out.
pub(super) unsafe fn init(
    ram: impl Iterator<Item = Range<usize>> + Clone,
    kernel_end: usize,
    initrd: Range<usize>,
) {
    let words = ram.clone().map(|it| it.end).max().unwrap_or(0).div_ceil(PAGE * 64);
    let start = kernel_end + words * size_of::<u64>();
    assert!(initrd.is_empty() || start <= initrd.start, "the initrd does not fit; add memory");
    // SAFETY: the caller's promise, and the initrd lies further on.
    let bitmap = unsafe { slice::from_raw_parts_mut(kernel_end as *mut u64, words) };
    bitmap.fill(0);
    FRAMES.with(|frames| {
        frames.reserved = (start / PAGE + RESERVE).div_ceil(64).min(words);
        frames.bitmap = bitmap;
        ram.for_each(|it| frames.mark(it.start.max(start).div_ceil(PAGE)..it.end / PAGE, true));
        frames.mark(initrd.start / PAGE..initrd.end.div_ceil(PAGE), false);
    });
}

/// The address of `count` pages in a row, which hold whatever they held before.
pub(super) fn allocate(count: usize) -> Option<usize> {
    FRAMES.with(|frames| {
        let start = frames.find_ordinary(count).or_else(|| frames.find_run(0, count))?;
        frames.mark(start..start + count, false);
        frames.untouched = frames.untouched.max(start + count);
        Some(start * PAGE)
    })
}

/// The address of a page of zeroes. Interrupts must be off.
pub(super) fn allocate_zeroed() -> Option<usize> {
    let (untouched, address) = (FRAMES.with(|frames| frames.untouched), allocate(1)?);
    if address < untouched * PAGE || !STARTED_ZEROED.load(Relaxed) {
        // SAFETY: the page is mapped, and nobody else's.
        unsafe { (address as *mut u8).write_bytes(0, PAGE) };
    }
    Some(address)
}

/// # Safety
///
/// The pages must have been allocated, and must not be used again.
pub(super) unsafe fn release(address: usize, count: usize) {
    FRAMES.with(|frames| frames.mark(address / PAGE..address / PAGE + count, true));
}

/// The bytes that the guest can still have.
pub(crate) fn available() -> usize {
    FRAMES.with(|Frames { bitmap, free, reserved, .. }| {
        (*free - bitmap[..*reserved].iter().map(|it| it.count_ones() as usize).sum::<usize>())
            * PAGE
    })
}

/// Whether the guest can have so many more bytes, in pages that lie anywhere.
pub(crate) fn has_room(bytes: usize) -> bool {
    note(bytes <= available())
}

/// Whether the guest can have one allocation of this size on the heap.
pub(crate) fn has_block(bytes: usize) -> bool {
    note(is_free(bytes))
}

pub(super) fn is_free(bytes: usize) -> bool {
    bytes <= available() && FRAMES.with(|it| it.find_ordinary(bytes.div_ceil(PAGE))).is_some()
}

/// Whether the guest can have one more item in a table that doubles when it is full.
pub(crate) fn has_room_in<T>(table: &Slab<T>) -> bool {
    let moved = if table.len() == table.capacity() { 2 * table.len() } else { 0 };
    has_block(PAGE + moved * (size_of::<T>() + size_of::<usize>()))
}

fn note(has_room: bool) -> bool {
    HAS_RUN_OUT.fetch_or(!has_room, Relaxed);
    has_room
}
