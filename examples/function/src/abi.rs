//! The function's side of the ABI, which `docs/functions.md` describes.
#![expect(unsafe_code, reason = "follows the pointers that the host has written")]

use core::{mem, slice};

#[repr(C)]
struct SystemData {
    exit_code: i32,
    heap_begin: *mut u8,
    heap_end: usize,
    input_sets_len: usize,
    input_sets: *const Set,
    output_sets_len: usize,
    output_sets: *mut Set,
    input_buffers: *const Buffer,
    output_buffers: *const Buffer,
}

#[repr(C)]
struct Set {
    name: [usize; 2],
    first_buffer: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Buffer {
    name: [usize; 2],
    data: *const i64,
    len: usize,
    key: u32,
}

#[unsafe(export_name = "__dandelion_system_data")]
// SAFETY: the fields are numbers and raw pointers.
static mut SYSTEM_DATA: SystemData = unsafe { mem::zeroed() };

#[unsafe(no_mangle)]
extern "C" fn _start() {
    let system = &raw mut SYSTEM_DATA;
    // SAFETY: there is one thread, and this runs once.
    let system = unsafe { &mut *system };
    system.exit_code = system.run().is_none().into();
}

impl SystemData {
    /// Nothing is freed: the whole instance is about to be.
    fn allocate<T>(&mut self, len: usize) -> Option<&'static mut [T]> {
        let size = len.checked_mul(size_of::<T>())?.checked_next_multiple_of(8)?;
        (size <= self.heap_end - self.heap_begin.addr()).then(|| {
            let start = self.heap_begin;
            self.heap_begin = start.wrapping_add(size);
            // SAFETY: the heap is aligned and zeroed, and zeroes are valid for both types that are used.
            unsafe { slice::from_raw_parts_mut(start.cast(), len) }
        })
    }

    fn run(&mut self) -> Option<()> {
        if (self.input_sets_len, self.output_sets_len) != (1, 1) {
            return None;
        }
        // SAFETY: each array of sets has one more entry, which counts the buffers.
        let (inputs, end) = unsafe {
            let count = (*self.input_sets.add(1)).first_buffer;
            (slice::from_raw_parts(self.input_buffers, count), &mut *self.output_sets.add(1))
        };
        let outputs = self.allocate(inputs.len())?;
        for (input, output) in inputs.iter().zip(&mut *outputs) {
            // SAFETY: the host aligns an item's data.
            let matrix = unsafe { slice::from_raw_parts(input.data, input.len / 8) };
            let product = self.allocate(matrix.len())?;
            crate::multiply(matrix, product)?;
            *output = Buffer { data: product.as_ptr(), len: size_of_val(product), ..*input };
        }
        (self.output_buffers, end.first_buffer) = (outputs.as_ptr(), outputs.len());
        Some(())
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    core::arch::wasm32::unreachable()
}
