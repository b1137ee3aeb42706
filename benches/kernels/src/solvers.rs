//! Factorisations. None takes a square root, which `core` does not have.

use crate::random::Random;
use crate::{Heap, checksum};

/// A matrix whose diagonal dominates, so that it needs no pivoting.
fn dominant<'a, const N: usize>(heap: &mut Heap<'a>) -> &'a mut [[f64; N]; N] {
    let mut random = Random::new();
    let a = heap.matrix::<_, N, N>(|| random.real());
    for i in 0..N {
        a[i][i] = N as f64;
    }
    a
}

/// A = LU in place, by Gaussian elimination.
pub(crate) fn lu(mut heap: Heap<'_>) -> u64 {
    const N: usize = 250;
    let a = dominant::<N>(&mut heap);
    for k in 0..N {
        for i in k + 1..N {
            let factor = a[i][k] / a[k][k];
            a[i][k] = factor;
            for j in k + 1..N {
                a[i][j] -= factor * a[k][j];
            }
        }
    }
    checksum::of_reals(a.as_flattened())
}

/// A = LDLᵀ in the lower triangle: Cholesky's factorisation, with the diagonal kept apart.
pub(crate) fn ldl(mut heap: Heap<'_>) -> u64 {
    const N: usize = 300;
    let a = dominant::<N>(&mut heap);
    let scaled = heap.array::<_, N>(|| 0.0);
    for j in 0..N {
        for k in 0..j {
            scaled[k] = a[j][k] * a[k][k];
        }
        for i in j..N {
            let mut rest = a[i][j];
            for k in 0..j {
                rest -= a[i][k] * scaled[k];
            }
            a[i][j] = if i == j { rest } else { rest / a[j][j] };
        }
    }
    checksum::of_reals(a.as_flattened())
}

/// Makes the columns of A orthogonal, by taking from each its projection on those before it.
pub(crate) fn gram_schmidt(mut heap: Heap<'_>) -> u64 {
    const N: usize = 150;
    let a = dominant::<N>(&mut heap);
    let dot = |a: &[[f64; N]; N], j: usize, k: usize| a.iter().map(|row| row[j] * row[k]).sum();
    for k in 0..N {
        let square: f64 = dot(a, k, k);
        for j in k + 1..N {
            let share = dot(a, j, k) / square;
            for i in 0..N {
                a[i][j] -= share * a[i][k];
            }
        }
    }
    checksum::of_reals(a.as_flattened())
}
