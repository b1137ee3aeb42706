//! Checksums, which depend on every bit of a result and on its order.

pub(crate) fn mix(sum: u64, word: u64) -> u64 {
    sum.rotate_left(7).wrapping_add(word)
}

pub(crate) fn of_integers<T: Copy + Into<u64>>(values: &[T]) -> u64 {
    values.iter().fold(0, |sum, &value| mix(sum, value.into()))
}

/// Rust neither reorders nor fuses floating-point operations, so the bits are reproducible.
pub(crate) fn of_reals(values: &[f64]) -> u64 {
    // The bits of a NaN are not, and a subnormal number would time the processor's slow path.
    debug_assert!(values.iter().all(|&value| value.is_normal() || value == 0.0));
    values.iter().fold(0, |sum, value| mix(sum, value.to_bits()))
}
