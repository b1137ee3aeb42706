//! `matmul.wasm`: a pure function with one input set and one output set.
//!
//! For each square matrix, it returns the product with its transpose, under the same name and key.
//! A matrix is the number of its rows and then those rows, as little-endian 64-bit integers.
#![no_std]

#[cfg(target_arch = "wasm32")]
mod abi;

/// Fills `product`, which is as long as `matrix`. Returns `None` if that is not a matrix.
pub fn multiply(matrix: &[i64], product: &mut [i64]) -> Option<()> {
    let ((size, cells), (header, results)) = (matrix.split_first()?, product.split_first_mut()?);
    let len = usize::try_from(*size).ok().filter(|len| *len > 0)?;
    if len.checked_mul(len)? != cells.len() {
        return None;
    }
    *header = *size;
    for (row, results) in cells.chunks_exact(len).zip(results.chunks_exact_mut(len)) {
        for (other, result) in cells.chunks_exact(len).zip(results) {
            let terms = row.iter().zip(other).map(|(a, b)| a.wrapping_mul(*b));
            *result = terms.fold(0, i64::wrapping_add);
        }
    }
    Some(())
}
