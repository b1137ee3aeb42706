//! Where the kernels keep their arrays.
//!
//! # Safety
//!
//! A [`Heap`] hands out each of its bytes once, aligned and initialised.
#![expect(unsafe_code, reason = "gives types to raw memory")]

use core::hint::black_box;
use core::mem::{self, MaybeUninit};
use core::slice;

use crate::abort;

const PAGE: usize = 4096;
const CACHE_LINE: usize = 64;

/// A bump allocator that starts on a page boundary, so that an array falls on
/// the same cache sets natively and in every instance.
pub struct Heap<'a>(&'a mut [MaybeUninit<u8>]);

impl<'a> Heap<'a> {
    /// The number of bytes that is enough for any kernel.
    pub const SIZE: usize = 4 << 20;

    /// Allocates from `room`, whatever it holds.
    pub fn new(room: &'a mut [MaybeUninit<u8>]) -> Self {
        let mut heap = Self(room);
        heap.align(PAGE);
        heap
    }

    pub(crate) fn array<T, const N: usize>(&mut self, fill: impl FnMut() -> T) -> &'a mut [T; N] {
        first(self.slice(N, fill))
    }

    pub(crate) fn matrix<T, const ROWS: usize, const COLUMNS: usize>(
        &mut self,
        fill: impl FnMut() -> T,
    ) -> &'a mut [[T; COLUMNS]; ROWS] {
        first(self.slice(ROWS * COLUMNS, fill).as_chunks_mut().0)
    }

    pub(crate) fn cube<T, const N: usize>(
        &mut self,
        fill: impl FnMut() -> T,
    ) -> &'a mut [[[T; N]; N]; N] {
        first(self.slice(N * N * N, fill).as_chunks_mut().0.as_chunks_mut().0)
    }

    fn slice<T>(&mut self, len: usize, mut fill: impl FnMut() -> T) -> &'a mut [T] {
        self.align(CACHE_LINE.max(align_of::<T>()));
        let bytes = self.take(len.saturating_mul(size_of::<T>()));
        // Like an address from `malloc`, it tells the compiler nothing.
        let start = black_box(bytes.as_mut_ptr()).cast::<T>();
        for index in 0..len {
            // SAFETY: `bytes` is aligned, and has room for `len` values.
            unsafe { start.add(index).write(fill()) };
        }
        // SAFETY: the values are initialised, and the heap has given up their bytes.
        unsafe { slice::from_raw_parts_mut(start, len) }
    }

    fn align(&mut self, alignment: usize) {
        self.take(self.0.as_ptr().addr().wrapping_neg() % alignment);
    }

    fn take(&mut self, len: usize) -> &'a mut [MaybeUninit<u8>] {
        let Some((taken, rest)) = mem::take(&mut self.0).split_at_mut_checked(len) else { abort() };
        self.0 = rest;
        taken
    }
}

fn first<T, const N: usize>(values: &mut [T]) -> &mut [T; N] {
    values.first_chunk_mut().unwrap_or_else(|| abort())
}
