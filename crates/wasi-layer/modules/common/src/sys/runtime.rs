//! What a module without `std` has to bring along.

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::arch::wasm32;
use core::cell::Cell;
use core::fmt::{self, Write};
use core::ops::Deref;
use core::ptr;

use thinwall_abi::Errno;

use super::guest::halves;
use super::text::PATH_MAX;
use crate::Result;

pub const PAGE: usize = 64 << 10;

/// A `static` that need not be `Sync`. The build for threads must use none, nor [`Heap`].
pub struct Global<T>(T);

// SAFETY: the memory of a module that uses this is not shared, so only one thread runs in it.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }
}

impl<T> Deref for Global<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A heap that never frees. It suits a few arrays that last as long as the
/// instance and grow by doubling, since at most half of it is then wasted.
pub struct Heap;

static HEAP_USED: Global<Cell<usize>> = Global::new(Cell::new(0));

unsafe extern "C" {
    /// The linker puts this after the static data.
    static __heap_base: u8;
}

impl Heap {
    fn claim(&self, layout: Layout) -> Option<usize> {
        let base = (&raw const __heap_base).addr();
        let start = (base + HEAP_USED.get()).checked_next_multiple_of(layout.align())?;
        let end = start.checked_add(layout.size())?;
        let missing = end.div_ceil(PAGE).saturating_sub(wasm32::memory_size::<0>());
        if missing > 0 && wasm32::memory_grow::<0>(missing) == usize::MAX {
            return None;
        }
        HEAP_USED.set(end - base);
        Some(start)
    }
}

// SAFETY: each block is aligned, lies in the memory, and is handed out once.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.claim(layout).map_or(ptr::null_mut(), ptr::with_exposed_provenance_mut)
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

/// Makes room for more items, or fails if the host will not let the memory grow.
#[inline]
pub fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result {
    items.try_reserve(more).map_err(|_| Errno::ENOMEM)
}

/// What the embedder has set up for this guest.
pub fn settings() -> Result<&'static [u8]> {
    #[link(wasm_import_module = "layer")]
    unsafe extern "C" {
        fn settings(buffer: *mut u8, capacity: usize) -> usize;
    }

    let mut bytes = Vec::new();
    // SAFETY: the import returns the length, and writes that much if there is room.
    unsafe {
        let len = settings(ptr::null_mut(), 0);
        reserve(&mut bytes, len)?;
        settings(bytes.as_mut_ptr(), len);
        bytes.set_len(len);
    }
    Ok(bytes.leak())
}

/// Does not return if the guest has been stopped. Any syscall does the same, so
/// this is for work that may take long and end in none.
pub fn check_stop() {
    #[link(wasm_import_module = "layer")]
    unsafe extern "C" {
        safe fn check_stop();
    }

    check_stop();
}

/// Tells the host why the guest is about to get `EMFILE`.
#[cold]
pub fn out_of_descriptors() {
    #[link(wasm_import_module = "layer")]
    unsafe extern "C" {
        safe fn out_of_descriptors();
    }

    out_of_descriptors();
}

/// Unwinds the guest, for a snapshot.
#[cold]
pub fn pause() -> ! {
    #[link(wasm_import_module = "layer")]
    unsafe extern "C" {
        safe fn pause() -> !;
    }

    pause()
}

/// The number of the mount that a file is in, and its path there.
pub fn path_of(fd: i32, room: &mut [u8; PATH_MAX]) -> Option<(usize, &[u8])> {
    #[link(wasm_import_module = "layer")]
    unsafe extern "C" {
        fn path_of(fd: i32, buffer: *mut u8, capacity: usize) -> i64;
    }

    // SAFETY: the import writes no more than the room has.
    let (len, mount) = halves(unsafe { path_of(fd, room.as_mut_ptr(), PATH_MAX) }.try_into().ok()?);
    Some((mount, room.get(..len)?))
}

/// Traps the guest. It needs no heap, since it also reports that the heap is full.
#[cold]
#[inline(never)]
pub fn fail(arguments: fmt::Arguments<'_>) -> ! {
    let mut message = Message { bytes: [0; _], len: 0 };
    // A message that is too long is cut.
    let _ = message.write_fmt(arguments);
    fail_with(&message.bytes[..message.len])
}

#[cold]
#[inline(never)]
pub fn fail_with(message: &[u8]) -> ! {
    #[link(wasm_import_module = "layer")]
    unsafe extern "C" {
        fn fail(message: *const u8, len: usize) -> !;
    }

    // SAFETY: the import only reads.
    unsafe { fail(message.as_ptr(), message.len()) }
}

struct Message {
    bytes: [u8; 512],
    len: usize,
}

impl Write for Message {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.bytes.get_mut(self.len..self.len + text.len()).ok_or(fmt::Error)?;
        room.copy_from_slice(text.as_bytes());
        self.len += text.len();
        Ok(())
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    wasm32::unreachable()
}
