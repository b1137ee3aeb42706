// Accesses that the hardware checks. The memory starts 8 GiB that are reserved for it, which is as
// far as an address and an offset reach.
//
// A load is volatile and a store has a fence, so LLVM neither drops nor delays one that would trap.
// Rust does not define an access that faults, so this rests on what LLVM does.

use core::sync::atomic::{Ordering, compiler_fence};

use crate::Context;

/// The memory's address, which every function keeps in a register.
#[derive(Clone, Copy)]
pub struct Base(*mut u8);

pub type Source = Base;
pub type Sink = Base;

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

impl Base {
    #[inline(always)]
    pub fn of(c: &Context) -> Self {
        Self(c.base())
    }

    #[inline(always)]
    fn at<T>(self, at: u32, offset: u32) -> *mut Unaligned<T> {
        self.0.wrapping_add(at as usize).wrapping_add(offset as usize).cast()
    }
}

#[inline(always)]
pub fn load<T: Copy>(base: Base, at: u32, offset: u32) -> T {
    // SAFETY: the address is in the reservation, and `T` is a number or a vector.
    unsafe { base.at(at, offset).read_volatile().0 }
}

#[inline(always)]
pub fn store<T: Copy>(base: Base, at: u32, offset: u32, value: T) {
    // SAFETY: the address is in the reservation, and nothing refers to the memory meanwhile.
    unsafe { base.at(at, offset).write(Unaligned(value)) };
    // This is no instruction. A volatile store that may be unaligned would go through the stack.
    compiler_fence(Ordering::SeqCst);
}
