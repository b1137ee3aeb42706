//! What the host does for a layer whose guest is a component.

use core::cell::Cell;

use thinwall_wasi_common::Address;
use thinwall_wasi_common::sys::guest;
use thinwall_wasi_common::sys::runtime::{Global, fail_with};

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
