//! Asks Linux which pages have been written, with `PAGEMAP_SCAN` (Linux 6.7).

use super::region::mapped;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::ops::{ControlFlow, Range};
use std::sync::LazyLock;

use linux_raw_sys::general::{
    PAGE_IS_FILE, PAGE_IS_PFNZERO, PAGE_IS_PRESENT, PAGE_IS_SWAPPED, page_region, pm_scan_arg,
};
use nix::sys::mman::{MmapAdvise, madvise};
use rustix::ioctl::opcode;

use super::{Region, ioctl};

const PAGEMAP_SCAN: u32 = opcode::read_write::<pm_scan_arg>(b'f', 16);

/// This process's `/proc/self/pagemap`, opened once.
struct Pagemap {
    file: File,
    /// Detects a fork: a page whose first byte is 1, and that a fork wipes. The child inherits the
    /// file, and would otherwise be told about its parent's pages.
    witness: Region,
}

impl Pagemap {
    /// The file, or `None` if it cannot be opened or was opened before a fork.
    fn get() -> Option<&'static File> {
        static PAGEMAP: LazyLock<Option<Pagemap>> = LazyLock::new(Pagemap::open);
        // SAFETY: the page is readable, and is not written after `open`.
        PAGEMAP
            .as_ref()
            .filter(|own| unsafe { own.witness.base().read_volatile() } == 1)
            .map(|own| &own.file)
    }

    fn open() -> Option<Self> {
        let witness = Region::reserve(1, 0, true).ok()?;
        // SAFETY: the page is writable, and nothing else uses it.
        unsafe {
            madvise(mapped(witness.base()), witness.len(), MmapAdvise::MADV_WIPEONFORK).ok()?;
            witness.base().write(1);
        }
        Some(Self { file: File::open("/proc/self/pagemap").ok()?, witness })
    }
}

/// Calls `f` with each run of pages in `range` that are the region's own: neither
/// missing, nor a file's, nor the shared page of zeroes. Stops when `f` breaks.
pub(crate) fn dirty_ranges<B>(
    region: &Region,
    range: Range<usize>,
    mut f: impl FnMut(Range<usize>) -> ControlFlow<B>,
) -> io::Result<ControlFlow<B>> {
    let pagemap = Pagemap::get().ok_or(io::ErrorKind::Unsupported)?;
    let base = region.base().addr() as u64;
    let offset = |address: u64| usize::try_from(address - base).expect("hosts have 64 bits");
    let shared = u64::from(PAGE_IS_FILE | PAGE_IS_PFNZERO);

    let mut runs = [const { MaybeUninit::<page_region>::uninit() }; 64];
    let mut start = region.start_of(&range).addr() as u64;
    let end = start + range.len() as u64;
    while start < end {
        let mut scan = pm_scan_arg {
            size: size_of::<pm_scan_arg>() as u64,
            flags: 0,
            start,
            end,
            walk_end: 0,
            vec: runs.as_mut_ptr().expose_provenance() as u64,
            vec_len: runs.len() as u64,
            max_pages: 0,
            category_inverted: shared,
            category_mask: shared,
            category_anyof_mask: (PAGE_IS_PRESENT | PAGE_IS_SWAPPED).into(),
            return_mask: 0,
        };
        // SAFETY: Linux writes only to `scan`, and to `runs` up to its length.
        let found = unsafe { ioctl(pagemap, PAGEMAP_SCAN, &mut scan)? };
        for run in &runs[..found] {
            // SAFETY: Linux has filled in this many.
            let run = unsafe { run.assume_init_ref() };
            if let stop @ ControlFlow::Break(_) = f(offset(run.start)..offset(run.end)) {
                return Ok(stop);
            }
        }
        start = scan.walk_end;
    }
    Ok(ControlFlow::Continue(()))
}
