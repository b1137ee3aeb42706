//! A histogram of times. It has eight buckets to each power of two, so a percentile is within 7%.

const STEPS: u64 = 8;

/// The number of buckets. With times in nanoseconds, they reach to about 18 minutes.
pub(super) const BUCKETS: usize = 304;

#[inline]
pub(super) fn bucket(value: u64) -> usize {
    let shift = (value | STEPS).ilog2() - STEPS.ilog2();
    usize::try_from(u64::from(shift) * STEPS + (value >> shift))
        .map_or(BUCKETS - 1, |it| it.min(BUCKETS - 1))
}

/// The value in the middle of a bucket.
fn middle(bucket: u64) -> u64 {
    let shift = (bucket / STEPS).saturating_sub(1);
    ((bucket - shift * STEPS) << shift) + (1 << shift) / 2
}

/// The value that `percent` percent of the counted values do not exceed, or 0 if there are none.
pub(super) fn percentile(counts: &[u64], percent: u64) -> u64 {
    let mut left = counts.iter().sum::<u64>().saturating_mul(percent).div_ceil(100);
    let reached = (0..).zip(counts).find(|(_, count)| {
        left = left.saturating_sub(**count);
        left == 0
    });
    reached.map_or(0, |(bucket, _)| middle(bucket))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_seven_percent_of_the_sorted_values() {
        let values: Vec<u64> = (0..1000).map(|n| n * n * n + n).collect();
        let mut counts = [0; BUCKETS];
        values.iter().for_each(|value| counts[bucket(*value)] += 1);
        for (percent, exact) in (1..=100).zip(values.iter().skip(9).step_by(10)) {
            assert!(percentile(&counts, percent).abs_diff(*exact) * 100 <= exact * 7, "{percent}");
        }
        assert_eq!((percentile(&[0; BUCKETS], 50), bucket(u64::MAX)), (0, BUCKETS - 1));
    }
}
