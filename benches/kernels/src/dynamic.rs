//! Dynamic programming, on integers.

use crate::random::Random;
use crate::{Heap, checksum};

/// The shortest path between each pair of vertices in a complete graph.
pub(crate) fn floyd_warshall(mut heap: Heap<'_>) -> u64 {
    const N: usize = 150;
    let mut random = Random::new();
    let distance = heap.matrix::<_, N, N>(|| 1 + random.bits() % 1000);
    for k in 0..N {
        for i in 0..N {
            for j in 0..N {
                distance[i][j] = distance[i][j].min(distance[i][k] + distance[k][j]);
            }
        }
    }
    checksum::of_integers(distance.as_flattened())
}

/// The most base pairs that each stretch of an RNA strand can fold into.
pub(crate) fn nussinov(mut heap: Heap<'_>) -> u64 {
    const N: usize = 300;
    let mut random = Random::new();
    // Numbered so that complementary bases add up to 3.
    let base = heap.array::<_, N>(|| random.byte() % 4);
    // Indexed by a stretch's last base, then its first.
    let pairs = heap.matrix::<u32, N, N>(|| 0);
    for last in 1..N {
        for first in (0..last).rev() {
            let closed = u32::from(base[first] + base[last] == 3);
            let mut best = pairs[last - 1][first + 1] + closed;
            for split in first..last {
                best = best.max(pairs[split][first] + pairs[last][split + 1]);
            }
            pairs[last][first] = best;
        }
    }
    checksum::of_integers(pairs.as_flattened())
}
