//! What the host does for a layer whose guest is a component.

use core::fmt::{self, Write};

use thinwall_wasi_common::Address;
use thinwall_wasi_common::sys::guest;

#[link(wasm_import_module = "guest")]
unsafe extern "C" {
    /// Calls the guest's allocator, whose result cannot be trusted.
    pub(crate) safe fn alloc(align: usize, size: usize) -> Address;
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
    #[link(wasm_import_module = "layer")]
    unsafe extern "C" {
        fn fail(message: *const u8, len: usize) -> !;
    }

    let mut message = Message { bytes: [0; _], len: 0 };
    // A message that is too long is cut.
    let _ = message.write_fmt(arguments);
    // SAFETY: the import only reads.
    unsafe { fail(message.bytes.as_ptr(), message.len) }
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
