//! The page tables.
//!
//! No address can be both written and executed. The first MiB is not mapped: Cranelift turns an
//! access that fails a bounds check into one of address 0.
//!
//! A page gets its memory when it is mapped, and not when it is first touched. So a lack of memory
//! is a failed call, and never a fault.
#![expect(unsafe_code, reason = "changes what addresses mean")]

use core::ops::Range;
use core::slice;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use x86_64::PhysAddr;
use x86_64::instructions::interrupts::without_interrupts;
use x86_64::instructions::tlb;
use x86_64::registers::control::{Cr3, Cr3Flags};
use x86_64::structures::paging::page_table::PageTableEntry;
use x86_64::structures::paging::{PageTable, PageTableFlags as Flags, PhysFrame};

use super::{Global, PAGE, frames};

pub(crate) const READ: Flags = Flags::PRESENT.union(Flags::NO_EXECUTE);
pub(crate) const WRITE: Flags = READ.union(Flags::WRITABLE);
pub(crate) const EXECUTE: Flags = Flags::PRESENT;

const LARGE_PAGE: usize = 2 << 20;

/// The addresses that [`reserve`] hands out, each only once.
pub(super) const MAPPINGS: Range<usize> = 1 << 44..1 << 47;

static UNUSED: Global<Range<usize>> = Global::new(MAPPINGS);

/// The address of the top table.
static ROOT: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    safe static text_start: u8;
    safe static rodata_start: u8;
    safe static data_start: u8;
    safe static kernel_end: u8;
}

/// Where the kernel lies.
pub(super) fn kernel() -> Range<usize> {
    (&raw const text_start).addr()..(&raw const kernel_end).addr()
}

fn new_table() -> usize {
    frames::allocate_zeroed().expect("no memory is left for a page table")
}

fn physical(address: usize) -> PhysAddr {
    PhysAddr::new(address as u64)
}

/// Calls `visit` with each page of a range, and with its entry. The pages have this `size`. Tables
/// are made if it `creates`, and otherwise the pages that lack one are left out.
///
/// # Safety
///
/// `visit` must give no access that breaks a promise about any memory, and take none that is needed.
unsafe fn each_entry(
    range: Range<usize>,
    size: usize,
    creates: bool,
    mut visit: impl FnMut(usize, &mut PageTableEntry),
) {
    let (mut start, span) = (range.start, size * 512);
    'tables: while start < range.end {
        let pages = start..range.end.min((start + 1).next_multiple_of(span));
        start = pages.end;
        let mut table = ROOT.load(Relaxed) as *mut PageTable;
        for shift in [39, 30, 21].into_iter().filter(|shift| 1 << shift >= span) {
            // SAFETY: tables lie at their own addresses, and no interrupt changes any.
            let entry = unsafe { &mut (&mut *table)[(pages.start >> shift) % 512] };
            match entry.is_unused() {
                true if !creates => continue 'tables,
                true => entry.set_addr(physical(new_table()), Flags::PRESENT | Flags::WRITABLE),
                false => {}
            }
            table = entry.addr().as_u64() as *mut PageTable;
        }
        for page in pages.step_by(size) {
            // SAFETY: as above.
            visit(page, unsafe { &mut (&mut *table)[page / size % 512] });
        }
    }
}

/// Replaces the tables of the boot with ones that map the kernel and `ram`.
pub(super) fn init(ram: &[Range<usize>]) {
    ROOT.store(new_table(), Relaxed);
    let Range { start: text, end } = kernel();
    let (rodata, data) = ((&raw const rodata_start).addr(), (&raw const data_start).addr());
    let end = end.next_multiple_of(LARGE_PAGE);
    let small = [(text..rodata, EXECUTE), (rodata..data, READ), (data..end, WRITE)];
    let large = ram.iter().map(|it| it.start.max(end) / LARGE_PAGE * LARGE_PAGE..it.end);
    let large = large.map(|part| ((part, WRITE | Flags::HUGE_PAGE), LARGE_PAGE));
    // SAFETY: everything that is in use keeps its address, and the access that it needs.
    unsafe {
        for ((part, flags), size) in small.map(|it| (it, PAGE)).into_iter().chain(large) {
            each_entry(part, size, true, |page, entry| entry.set_addr(physical(page), flags));
        }
        Cr3::write(PhysFrame::containing_address(physical(ROOT.load(Relaxed))), Cr3Flags::empty());
    }
}

/// Sets aside addresses, none of which is mapped. Nor are the pages on either side.
pub(crate) fn reserve(len: usize) -> Option<usize> {
    UNUSED.with(|unused| {
        let start = unused.start + PAGE;
        let end = start.checked_add(len).filter(|end| *end < unused.end)?;
        unused.start = end.next_multiple_of(PAGE);
        Some(start)
    })
}

/// Maps a range of physical addresses somewhere new, and returns where it starts.
///
/// # Safety
///
/// The access must break no promise about them.
unsafe fn alias(range: Range<usize>, flags: Flags) -> usize {
    let skipped = range.start % PAGE;
    let start = reserve(skipped + range.len()).expect("addresses are plenty");
    // SAFETY: the caller's promise, and the pages are new.
    unsafe {
        each_entry(start..start + skipped + range.len(), PAGE, true, |page, entry| {
            entry.set_addr(physical(range.start - skipped + (page - start)), flags);
        });
    }
    start + skipped
}

/// Maps the registers of a device.
///
/// # Safety
///
/// The addresses must not be memory.
pub(super) unsafe fn map_device(range: Range<usize>) -> usize {
    // SAFETY: the caller's promise.
    unsafe { alias(range, WRITE | Flags::NO_CACHE) }
}

/// Maps the initrd in small pages, so that those with code can be made executable.
///
/// # Safety
///
/// The memory must never be written.
pub(crate) unsafe fn map_initrd(range: Range<usize>) -> &'static [u8] {
    // SAFETY: the caller's promise, and the mapping stays.
    unsafe { slice::from_raw_parts(alias(range.clone(), READ) as *const u8, range.len()) }
}

/// Makes the tables for a range in which so many pages are `lacking`, if the guest can have those.
/// With the tables among its pages, the host would have to provide every one of its huge pages.
fn make_room(range: Range<usize>, lacking: usize) -> Option<()> {
    // SAFETY: no entry is changed.
    frames::has_room((lacking + lacking / 512) * PAGE)
        .then(|| unsafe { each_entry(range, PAGE, true, |_, _| {}) })
}

fn flush(page: usize) {
    tlb::flush(x86_64::VirtAddr::new(page as u64));
}

/// Sets the access to reserved pages, and gives zeroed memory to those that have none. Changes
/// nothing, and returns `None`, if the guest cannot have that much.
///
/// # Safety
///
/// The pages must be the caller's.
pub(crate) unsafe fn protect(start: usize, len: usize, flags: Flags) -> Option<()> {
    let (range, mut lacking) = (start..start + len, len.div_ceil(PAGE));
    // An interrupt could otherwise take the room for a connection.
    // SAFETY: the caller's promise, and a new frame is nobody else's.
    without_interrupts(|| unsafe {
        each_entry(range.clone(), PAGE, false, |_, entry| {
            lacking -= usize::from(!entry.is_unused())
        });
        make_room(range.clone(), lacking)?;
        each_entry(range, PAGE, true, |page, entry| {
            if entry.is_unused() {
                entry.set_addr(physical(frames::allocate_zeroed().expect("there is room")), flags);
            } else {
                entry.set_flags(flags);
                flush(page);
            }
        });
        Some(())
    })
}

/// Unmaps reserved pages, and frees their memory.
///
/// # Safety
///
/// The pages must have got their memory from [`protect`], and must not be used again.
pub(crate) unsafe fn unmap(start: usize, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        each_entry(start..start + len, PAGE, false, |page, entry| {
            if !entry.is_unused() {
                frames::release(entry.addr().as_u64() as usize, 1);
                entry.set_unused();
                flush(page);
            }
        });
    }
}

/// The upper end of a stack that nothing uses yet, and that has a guard page beneath it.
pub(crate) struct StackTop(usize);

impl StackTop {
    /// Its memory is not zeroed, so the hypervisor need not provide what is never used.
    pub(crate) fn new(len: usize) -> Option<Self> {
        let len = len.next_multiple_of(PAGE);
        let start = reserve(len)?;
        make_room(start..start + len, len / PAGE)?;
        // SAFETY: both the pages and the frames are new.
        unsafe {
            each_entry(start..start + len, PAGE, true, |_, entry| {
                entry.set_addr(physical(frames::allocate(1).expect("there is room")), WRITE);
            });
        }
        Some(Self(start + len))
    }

    pub(super) fn address(self) -> usize {
        self.0
    }
}
