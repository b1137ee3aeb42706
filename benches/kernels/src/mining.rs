//! Statistics of a table that has a row for each sample.

use crate::random::Random;
use crate::{Heap, checksum};

/// The sample covariance of each pair of columns.
pub(crate) fn covariance(mut heap: Heap<'_>) -> u64 {
    const SAMPLES: usize = 260;
    const FEATURES: usize = 180;
    let mut random = Random::new();
    let x = heap.matrix::<_, SAMPLES, FEATURES>(|| random.real());
    let result = heap.matrix::<_, FEATURES, FEATURES>(|| 0.0);
    for j in 0..FEATURES {
        let mean = x.iter().map(|sample| sample[j]).sum::<f64>() / SAMPLES as f64;
        for sample in x.iter_mut() {
            sample[j] -= mean;
        }
    }
    for j in 0..FEATURES {
        for k in j..FEATURES {
            let sum: f64 = x.iter().map(|sample| sample[j] * sample[k]).sum();
            result[j][k] = sum / (SAMPLES - 1) as f64;
            result[k][j] = result[j][k];
        }
    }
    checksum::of_reals(result.as_flattened())
}

/// Lloyd's algorithm: moves each centre to the mean of the samples that are nearest to it.
pub(crate) fn k_means(mut heap: Heap<'_>) -> u64 {
    const SAMPLES: usize = 1000;
    const FEATURES: usize = 40;
    const CLUSTERS: usize = 16;
    let mut random = Random::new();
    let samples = heap.matrix::<_, SAMPLES, FEATURES>(|| random.real());
    let centres = heap.matrix::<_, CLUSTERS, FEATURES>(|| random.real());
    let sums = heap.matrix::<_, CLUSTERS, FEATURES>(|| 0.0);
    let sizes = heap.array::<u32, CLUSTERS>(|| 0);
    for _ in 0..8 {
        for sample in samples.iter() {
            let (mut nearest, mut least) = (0, f64::INFINITY);
            for c in 0..CLUSTERS {
                let square = sample.iter().zip(&centres[c]).map(|(x, y)| (x - y) * (x - y)).sum();
                if square < least {
                    (nearest, least) = (c, square);
                }
            }
            sizes[nearest] += 1;
            for j in 0..FEATURES {
                sums[nearest][j] += sample[j];
            }
        }
        for c in 0..CLUSTERS {
            for j in 0..FEATURES {
                (centres[c][j], sums[c][j]) = (sums[c][j] / f64::from(sizes[c].max(1)), 0.0);
            }
            sizes[c] = 0;
        }
    }
    checksum::of_reals(centres.as_flattened())
}
