//! The guest's exports.
//!
//! # Safety
//!
//! The guest has one thread and no imports, so only one export runs at a time.
#![expect(unsafe_code, reason = "exports functions, and takes pages from `memory.grow`")]

use core::arch::wasm32;
use core::mem::MaybeUninit;
use core::panic::PanicInfo;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;
use core::{ptr, slice};

use crate::{Heap, KERNELS, abort, checksum};

/// Runs the kernel at this index of [`KERNELS`], and returns its checksum.
#[unsafe(no_mangle)]
extern "C" fn run(kernel: usize) -> u64 {
    // Not a static array: Cranelift drops the checks on addresses that it knows to lie within
    // the initial size, and a real program's arrays come from `malloc`.
    static ROOM: AtomicPtr<MaybeUninit<u8>> = AtomicPtr::new(ptr::null_mut());
    if ROOM.load(Relaxed).is_null() {
        ROOM.store(grow(Heap::SIZE), Relaxed);
    }
    let Some(kernel) = KERNELS.get(kernel) else { abort() };
    // SAFETY: these pages were grown for this function, and its last call has ended.
    (kernel.run)(Heap::new(unsafe { slice::from_raw_parts_mut(ROOM.load(Relaxed), Heap::SIZE) }))
}

/// Grows by 256 MiB, links all of it into one scattered cycle, and follows that for `steps`.
#[unsafe(no_mangle)]
extern "C" fn walk(steps: u32) -> u64 {
    const CELLS: u32 = 1 << 26;
    const LEN: usize = CELLS as usize;
    // SAFETY: new pages are aligned, zeroed, and used by nothing else.
    let next = unsafe { &mut *grow(size_of::<[u32; LEN]>()).cast::<[u32; LEN]>() };
    for cell in 0..CELLS {
        // Modulo a power of two, a factor of 4n + 1 and an odd increment give a single cycle.
        next[cell as usize] = cell.wrapping_mul(0x2c92_77b5).wrapping_add(0x0123_4567);
    }
    let (mut at, mut sum) = (0, 0);
    for _ in 0..steps {
        at = next[at as usize % LEN];
        sum = checksum::mix(sum, at.into());
    }
    sum
}

fn grow(bytes: usize) -> *mut MaybeUninit<u8> {
    const PAGE: usize = 1 << 16;
    match wasm32::memory_grow::<0>(bytes.div_ceil(PAGE)) {
        usize::MAX => abort(),
        pages => ptr::with_exposed_provenance_mut(pages * PAGE),
    }
}

/// Nothing defines the function that this calls, so the guest links only if the
/// compiler has removed every panic, and with them every bounds check.
#[panic_handler]
fn panic(_: &PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn a_kernel_has_an_index_that_the_compiler_cannot_prove() -> !;
    }
    a_kernel_has_an_index_that_the_compiler_cannot_prove()
}
