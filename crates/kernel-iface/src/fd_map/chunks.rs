//! An array that grows without moving, so that it can be read without a lock.

use std::sync::OnceLock;

/// The size of the first chunk. Each later one doubles the capacity.
const FIRST: usize = 16;

/// One more than the highest index.
pub(super) const CAPACITY: usize = 1 << 20;

const CHUNKS: usize = (CAPACITY / FIRST).ilog2() as usize + 1;

#[derive(Default)]
pub(super) struct Chunks<T>([OnceLock<Box<[T]>>; CHUNKS]);

/// The chunk that holds an index, its length, and the index within it.
#[inline]
fn locate(index: usize) -> (usize, usize, usize) {
    match (index / FIRST).checked_ilog2() {
        None => (0, FIRST, index),
        Some(log) => (log as usize + 1, FIRST << log, index - (FIRST << log)),
    }
}

impl<T: Default> Chunks<T> {
    #[inline]
    pub(super) fn get(&self, index: usize) -> Option<&T> {
        let (chunk, _, offset) = locate(index);
        self.0.get(chunk)?.get()?.get(offset)
    }

    /// `index` must be below [`CAPACITY`].
    pub(super) fn get_or_create(&self, index: usize) -> &T {
        let (chunk, len, offset) = locate(index);
        &self.0[chunk].get_or_init(|| (0..len).map(|_| T::default()).collect())[offset]
    }
}
