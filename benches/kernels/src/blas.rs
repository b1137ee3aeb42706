//! Products of dense matrices and vectors.

use crate::random::Random;
use crate::{Heap, checksum};

const ALPHA: f64 = 0.75;
const BETA: f64 = 1.25;

/// C ← αAB + βC.
pub(crate) fn gemm(mut heap: Heap<'_>) -> u64 {
    const N: usize = 180;
    let mut random = Random::new();
    let a = heap.matrix::<_, N, N>(|| random.real());
    let b = heap.matrix::<_, N, N>(|| random.real());
    let c = heap.matrix::<_, N, N>(|| random.real());
    for i in 0..N {
        for j in 0..N {
            c[i][j] *= BETA;
        }
        for k in 0..N {
            let factor = ALPHA * a[i][k];
            for j in 0..N {
                c[i][j] += factor * b[k][j];
            }
        }
    }
    checksum::of_reals(c.as_flattened())
}

/// C ← αAAᵀ + βC, in the upper triangle.
pub(crate) fn syrk(mut heap: Heap<'_>) -> u64 {
    const N: usize = 220;
    let mut random = Random::new();
    let a = heap.matrix::<_, N, N>(|| random.real());
    let c = heap.matrix::<_, N, N>(|| random.real());
    for i in 0..N {
        for j in i..N {
            let mut dot = 0.0;
            for k in 0..N {
                dot += a[i][k] * a[j][k];
            }
            c[i][j] = ALPHA * dot + BETA * c[i][j];
        }
    }
    checksum::of_reals(c.as_flattened())
}

/// x ← AᵀAx / N, repeated as in the power method so that it outweighs making A.
pub(crate) fn atax(mut heap: Heap<'_>) -> u64 {
    const N: usize = 300;
    let mut random = Random::new();
    let a = heap.matrix::<_, N, N>(|| random.real());
    let x = heap.array::<_, N>(|| random.real());
    let y = heap.array::<_, N>(|| 0.0);
    for _ in 0..30 {
        for i in 0..N {
            let mut dot = 0.0;
            for j in 0..N {
                dot += a[i][j] * x[j];
            }
            for j in 0..N {
                y[j] += dot * a[i][j];
            }
        }
        for j in 0..N {
            (x[j], y[j]) = (y[j] / N as f64, 0.0);
        }
    }
    checksum::of_reals(x)
}

/// x ← x + Ay, then y ← y + Aᵀx, which goes down the columns.
pub(crate) fn mvt(mut heap: Heap<'_>) -> u64 {
    const N: usize = 300;
    let mut random = Random::new();
    let a = heap.matrix::<_, N, N>(|| random.real() / N as f64);
    let x = heap.array::<_, N>(|| random.real());
    let y = heap.array::<_, N>(|| random.real());
    for _ in 0..24 {
        for i in 0..N {
            for j in 0..N {
                x[i] += a[i][j] * y[j];
            }
        }
        for j in 0..N {
            for i in 0..N {
                y[j] += a[i][j] * x[i];
            }
        }
    }
    checksum::of_reals(y)
}
