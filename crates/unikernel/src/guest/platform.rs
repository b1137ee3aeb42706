//! What Wasmtime needs of a platform without `std`; see its `wasmtime-platform.h`.
#![expect(unsafe_code, reason = "defines functions that Wasmtime imports, and loads native code")]

use alloc::sync::Arc;
use core::arch::x86_64::__cpuid;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use thinwall_abi::Errno;
use thinwall_abi::boot::MEMORY_GEOMETRY;
use wasmtime::error::Context;
use wasmtime::{Config, CustomCodeMemory, Engine, Module, Result};

use crate::machine::interrupts::{ON_FAULT, TrapHandler};
use crate::machine::{PAGE, paging};

const READ: u32 = 1;
const WRITE: u32 = 2;
const EXECUTE: u32 = 4;

static THREAD_LOCAL: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());

/// An engine with the settings that `thinwall boot` compiles for.
pub(super) fn engine(max_stack: usize) -> Result<Engine> {
    let mut config = Config::new();
    config
        .memory_reservation(MEMORY_GEOMETRY.0)
        .memory_guard_size(MEMORY_GEOMETRY.1)
        .memory_init_cow(false)
        .wasm_custom_page_sizes(true)
        .max_wasm_stack(max_stack)
        .async_stack_size(max_stack)
        .with_custom_code_memory(Some(Arc::new(InPlace)));
    // SAFETY: the kernel passes floats in other registers than Cranelift's code does. With SSE4.1,
    // which `has_feature` confirms, that code calls no function of Wasmtime's with a float.
    unsafe { config.x86_float_abi_ok(true).detect_host_feature(has_feature) };
    Engine::new(&config)
}

/// Knows the features of x86-64-v2.
fn has_feature(name: &str) -> Option<bool> {
    let bits = [
        ("sse3", 0),
        ("ssse3", 9),
        ("cmpxchg16b", 13),
        ("sse4.1", 19),
        ("sse4.2", 20),
        ("popcnt", 23),
    ];
    bits.into_iter().find(|it| it.0 == name).map(|(_, bit)| __cpuid(1).ecx >> bit & 1 == 1)
}

/// Loads one of the initrd's modules, which then runs where it lies.
pub(super) fn load(engine: &Engine, code: &'static [u8]) -> Result<Module> {
    // SAFETY: the initrd is as trusted as the kernel, and never changes.
    unsafe { Module::deserialize_raw(engine, code.into()) }
}

struct InPlace;

impl CustomCodeMemory for InPlace {
    fn required_alignment(&self) -> usize {
        PAGE
    }

    fn publish_executable(&self, start: *const u8, len: usize) -> Result<()> {
        // SAFETY: Wasmtime passes the pages of a module's code, which stay readable.
        unsafe { paging::protect(start.addr(), len, paging::EXECUTE) }.context("out of memory")
    }

    fn unpublish_executable(&self, start: *const u8, len: usize) -> Result<()> {
        // SAFETY: as above.
        unsafe { paging::protect(start.addr(), len, paging::READ) }.context("out of memory")
    }
}

#[unsafe(no_mangle)]
extern "C" fn wasmtime_page_size() -> usize {
    PAGE
}

#[unsafe(no_mangle)]
extern "C" fn wasmtime_mmap_new(len: usize, protection: u32, start: &mut *mut u8) -> i32 {
    let Some(address) = paging::reserve(len) else { return Errno::ENOMEM.number() };
    *start = address as *mut u8;
    // SAFETY: the pages have just been reserved.
    if protection == 0 { 0 } else { unsafe { wasmtime_mprotect(*start, len, protection) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wasmtime_mmap_remap(start: *mut u8, len: usize, protection: u32) -> i32 {
    // SAFETY: Wasmtime passes a mapping of its own.
    unsafe {
        paging::unmap(start.addr(), len);
        if protection == 0 { 0 } else { wasmtime_mprotect(start, len, protection) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wasmtime_munmap(start: *mut u8, len: usize) -> i32 {
    // SAFETY: Wasmtime passes a mapping of its own.
    unsafe { wasmtime_mmap_remap(start, len, 0) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wasmtime_mprotect(start: *mut u8, len: usize, protection: u32) -> i32 {
    let flags = match protection ^ READ {
        0 => paging::READ,
        WRITE => paging::WRITE,
        EXECUTE => paging::EXECUTE,
        _ => return Errno::EINVAL.number(),
    };
    // SAFETY: Wasmtime passes a mapping of its own.
    unsafe { paging::protect(start.addr(), len, flags) }.map_or(Errno::ENOMEM.number(), |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn wasmtime_init_traps(handler: TrapHandler) -> i32 {
    ON_FAULT.with(|it| *it = Some(handler));
    0
}

/// There are no images, so Wasmtime copies a module's data.
#[unsafe(no_mangle)]
extern "C" fn wasmtime_memory_image_new(_: *const u8, _: usize, image: &mut *mut u8) -> i32 {
    *image = ptr::null_mut();
    0
}

#[unsafe(no_mangle)]
extern "C" fn wasmtime_memory_image_map_at(_: *mut u8, _: *mut u8, _: usize) -> i32 {
    unreachable!("there are no images")
}

#[unsafe(no_mangle)]
extern "C" fn wasmtime_memory_image_free(_: *mut u8) {}

#[unsafe(no_mangle)]
extern "C" fn wasmtime_tls_get(_: usize) -> *mut u8 {
    THREAD_LOCAL.load(Relaxed)
}

#[unsafe(no_mangle)]
extern "C" fn wasmtime_tls_set(_: usize, value: *mut u8) {
    THREAD_LOCAL.store(value, Relaxed);
}
