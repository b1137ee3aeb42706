//! Reads and writes the fields of a struct that is held as bytes.

/// The offsets come from layouts, never from a guest, so one that is out of
/// range is a bug and panics.
pub(crate) trait Fields {
    fn array_at<const N: usize>(&self, offset: usize) -> [u8; N];

    fn put<const N: usize>(&mut self, offset: usize, field: [u8; N]);

    fn i16_at(&self, offset: usize) -> i16 {
        i16::from_le_bytes(self.array_at(offset))
    }

    fn i32_at(&self, offset: usize) -> i32 {
        i32::from_le_bytes(self.array_at(offset))
    }

    fn u32_at(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.array_at(offset))
    }

    fn i64_at(&self, offset: usize) -> i64 {
        i64::from_le_bytes(self.array_at(offset))
    }

    fn u64_at(&self, offset: usize) -> u64 {
        u64::from_le_bytes(self.array_at(offset))
    }
}

impl Fields for [u8] {
    #[inline]
    fn array_at<const N: usize>(&self, offset: usize) -> [u8; N] {
        *self[offset..].first_chunk().expect("the field is inside the struct")
    }

    #[inline]
    fn put<const N: usize>(&mut self, offset: usize, field: [u8; N]) {
        self[offset..offset + N].copy_from_slice(&field);
    }
}

/// A `struct timespec` or a `struct timeval`.
#[inline]
pub(crate) fn time(seconds: i64, fraction: i64) -> [u8; 16] {
    let mut bytes = [0; 16];
    bytes.put(0, seconds.to_le_bytes());
    bytes.put(8, fraction.to_le_bytes());
    bytes
}
