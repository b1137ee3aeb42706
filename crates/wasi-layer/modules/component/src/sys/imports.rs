//! What the host does for a layer whose guest is a component.

use core::cell::Cell;
use core::fmt::{self, Write};

use thinwall_wasi_common::Address;
use thinwall_wasi_common::sys::guest;
use thinwall_wasi_common::sys::runtime::Global;

/// Whether the guest's allocator has been called, and has not returned.
static IS_ALLOCATING: Global<Cell<bool>> = Global::new(Cell::new(false));

/// Calls the guest's allocator, whose result cannot be trusted.
#[inline(always)]
pub(crate) fn alloc(align: usize, size: usize) -> Address {
    #[link(wasm_import_module = "guest")]
    unsafe extern "C" {
        safe fn alloc(align: usize, size: usize) -> Address;
    }

    IS_ALLOCATING.set(true);
    let address = alloc(align, size);
    IS_ALLOCATING.set(false);
    address
}

/// Traps if the guest calls from within its allocator, or has left that by an exception. Either
/// leaves a call here half done, and its frames on the stack. A fused component prevents both
/// itself, but any module can import these functions.
#[inline(always)]
pub(crate) fn check_not_allocating() {
    if IS_ALLOCATING.get() {
        fail_with(b"the guest called WASI before its allocator had returned")
    }
}

pub(crate) fn select_memory(index: u32) {
    #[link(wasm_import_module = "layer")]
    unsafe extern "C" {
        safe fn select_memory(index: u32);
    }

    select_memory(index);
    guest::forget_size();
}

/// Traps the guest. It needs no heap, since it also reports that the heap is full.
#[cold]
#[inline(never)]
pub(crate) fn fail(arguments: fmt::Arguments<'_>) -> ! {
    let mut message = Message { bytes: [0; _], len: 0 };
    // A message that is too long is cut.
    let _ = message.write_fmt(arguments);
    fail_with(&message.bytes[..message.len])
}

#[cold]
#[inline(never)]
fn fail_with(message: &[u8]) -> ! {
    #[link(wasm_import_module = "layer")]
    unsafe extern "C" {
        fn fail(message: *const u8, len: usize) -> !;
    }

    // SAFETY: the import only reads.
    unsafe { fail(message.as_ptr(), message.len()) }
}

struct Message {
    bytes: [u8; 256],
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
