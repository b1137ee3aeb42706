//! Finite differences on a grid whose edges are fixed.

use core::mem;

use crate::random::Random;
use crate::{Heap, checksum};

/// Laplace's equation by Jacobi's method: each point becomes the mean of its old neighbours.
pub(crate) fn jacobi(mut heap: Heap<'_>) -> u64 {
    const N: usize = 200;
    let mut random = Random::new();
    let mut old = heap.matrix::<_, N, N>(|| random.real());
    let mut new = heap.matrix::<_, N, N>(|| random.real());
    for _ in 0..80 {
        for i in 1..N - 1 {
            for j in 1..N - 1 {
                new[i][j] = (old[i - 1][j] + old[i + 1][j] + old[i][j - 1] + old[i][j + 1]) / 4.0;
            }
        }
        mem::swap(&mut old, &mut new);
    }
    checksum::of_reals(old.as_flattened())
}

/// The same by Gauss and Seidel's method, in place and with the nine-point Laplacian.
pub(crate) fn seidel(mut heap: Heap<'_>) -> u64 {
    const N: usize = 200;
    let mut random = Random::new();
    let u = heap.matrix::<_, N, N>(|| random.real());
    for _ in 0..16 {
        for i in 1..N - 1 {
            for j in 1..N - 1 {
                let corners = u[i - 1][j - 1] + u[i - 1][j + 1] + u[i + 1][j - 1] + u[i + 1][j + 1];
                let sides = u[i - 1][j] + u[i + 1][j] + u[i][j + 1] + u[i][j - 1];
                u[i][j] = 0.2 * sides + 0.05 * corners;
            }
        }
    }
    checksum::of_reals(u.as_flattened())
}

/// The heat equation in three dimensions, by Euler's explicit steps.
pub(crate) fn heat(mut heap: Heap<'_>) -> u64 {
    const N: usize = 36;
    /// The steps are stable up to a sixth.
    const RATE: f64 = 0.1;
    let mut random = Random::new();
    let mut old = heap.cube::<_, N>(|| random.real());
    let mut new = heap.cube::<_, N>(|| random.real());
    for _ in 0..50 {
        for i in 1..N - 1 {
            for j in 1..N - 1 {
                for k in 1..N - 1 {
                    let around = (old[i - 1][j][k] + old[i + 1][j][k])
                        + (old[i][j - 1][k] + old[i][j + 1][k])
                        + (old[i][j][k - 1] + old[i][j][k + 1]);
                    new[i][j][k] = old[i][j][k] + RATE * (around - 6.0 * old[i][j][k]);
                }
            }
        }
        mem::swap(&mut old, &mut new);
    }
    checksum::of_reals(old.as_flattened().as_flattened())
}
