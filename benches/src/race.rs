//! One load on several contenders: first for criterion, and then in alternating turns.

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};

use crate::Rounds;

const SHORTEST_TURN: Duration = Duration::from_millis(1);
const TIME_PER_ROW: Duration = Duration::from_secs(2);

fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Each contender's nanoseconds for one repetition, unless the command line leaves any of them out.
/// `run(contender, count)` makes `count` repetitions.
pub fn race(
    criterion: &mut Criterion,
    name: &str,
    contenders: &[&str],
    mut run: impl FnMut(usize, u32),
) -> Option<Rounds<f64>> {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    let mut all = true;
    for (index, contender) in contenders.iter().enumerate() {
        let mut selected = false;
        group.bench_function(*contender, |bencher| {
            if !selected {
                // A contender is set up when it first runs.
                run(index, 1);
                selected = true;
            }
            bencher.iter_custom(|count| time(|| run(index, count.try_into().unwrap())));
        });
        all &= selected;
    }
    group.finish();
    if !all {
        return None;
    }

    // The contenders are up to a thousand times apart, so no one count suits them all.
    let mut turn = |index, count| time(|| run(index, count));
    let mut counts = vec![1; contenders.len()];
    for (index, count) in counts.iter_mut().enumerate() {
        // Twice, so that one interruption does not leave a turn short.
        while (0..2).any(|_| turn(index, *count) < SHORTEST_TURN) {
            *count *= 2;
        }
    }
    Some(Rounds::play(contenders.len(), TIME_PER_ROW, |_, index| {
        turn(index, counts[index]).as_secs_f64() * 1e9 / f64::from(counts[index])
    }))
}
