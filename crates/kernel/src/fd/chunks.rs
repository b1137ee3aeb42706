//! An array that grows without moving, so that it can be read without a lock.

use std::sync::OnceLock;

/// How many elements are held inline. Each later chunk doubles the capacity.
const FIRST: usize = 32;

/// One more than the highest index.
pub(super) const CAPACITY: usize = 1 << 20;

/// An array of up to [`CAPACITY`] elements, which is allocated chunk by chunk.
#[derive(Default)]
pub(super) struct Chunks<T> {
    first: [T; FIRST],
    later: [OnceLock<Box<[T]>>; (CAPACITY / FIRST).ilog2() as usize],
}

impl<T: Default> Chunks<T> {
    #[inline]
    pub(super) fn get(&self, index: usize) -> Option<&T> {
        match (index / FIRST).checked_ilog2() {
            None => self.first.get(index),
            Some(chunk) => self.later.get(chunk as usize)?.get()?.get(index - (FIRST << chunk)),
        }
    }

    /// Returns an element, and allocates its chunk if need be. `index` must be below [`CAPACITY`].
    #[inline]
    pub(super) fn get_or_create(&self, index: usize) -> &T {
        let Some(chunk) = (index / FIRST).checked_ilog2() else { return &self.first[index] };
        let create = || (0..FIRST << chunk).map(|_| T::default()).collect();
        &self.later[chunk as usize].get_or_init(create)[index - (FIRST << chunk)]
    }
}
