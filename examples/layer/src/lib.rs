//! `loud.wasm`: a layer that prints in capitals, and lets no text file be removed.
//!
//! To build one like it:
//!
//! ```sh
//! cargo rustc --release --target wasm32-unknown-unknown --crate-type cdylib
//! ```
#![no_std]
#![cfg(target_arch = "wasm32")]
#![expect(unsafe_code, reason = "has imports and exports")]

use core::ffi::{CStr, c_char};
use core::ptr;

use thinwall_abi::{Errno, for_guest, guest};

#[link(wasm_import_module = "guest")]
unsafe extern "C" {
    /// Traps if the guest has no such bytes.
    fn copy_in(to: *mut u8, from: usize, len: usize);
}

/// Data stays in the guest's memory, so `data` is an address there.
#[unsafe(export_name = "wali#SYS_write")]
extern "C" fn write(fd: i32, data: usize, len: usize) -> i64 {
    if fd != 1 {
        // SAFETY: this reads only the guest's memory, and the host checks that.
        return unsafe { for_guest::write(fd, ptr::without_provenance(data), len) };
    }
    // A write may be short.
    let mut buffer = [0; 4096];
    let text = &mut buffer[..len.min(4096)];
    // SAFETY: `text` has that length.
    unsafe { copy_in(text.as_mut_ptr(), data, text.len()) };
    text.make_ascii_uppercase();
    // SAFETY: the same. This is a syscall of the layer's own, on its own memory.
    unsafe { guest::write(fd, text.as_ptr(), text.len()) }
}

/// Paths and structs are copies in the layer's memory, which the guest cannot change.
#[unsafe(export_name = "wali#SYS_unlinkat")]
extern "C" fn unlinkat(directory: i32, path: *const c_char, flags: i32) -> i64 {
    // The last address stands for a path that could not be read.
    let is_readable = !path.is_null() && path.addr() != usize::MAX;
    // SAFETY: the host ends any other with a NUL.
    if is_readable && unsafe { CStr::from_ptr(path) }.to_bytes().ends_with(b".txt") {
        return -i64::from(Errno::EBUSY.number());
    }
    // SAFETY: these are the arguments as they came.
    unsafe { for_guest::unlinkat(directory, path, flags) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    core::arch::wasm32::unreachable()
}
