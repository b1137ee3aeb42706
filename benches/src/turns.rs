//! Comparing on a machine whose speed drifts.
//!
//! Criterion measures one contender after another, and a shared machine drifts
//! by more than their difference in that time. Here they take short turns, and
//! a ratio is only ever formed between turns of the same round.

use std::time::{Duration, Instant};

/// A median of fewer would mean little, however long they take.
const FEWEST_ROUNDS: usize = 5;

/// What each contender's turn yielded, in each round.
pub struct Rounds<T>(Vec<Vec<T>>);

impl<T> Rounds<T> {
    /// Calls `turn(round, contender)` for whole rounds, until `budget` is spent.
    pub fn play(
        contenders: usize,
        budget: Duration,
        mut turn: impl FnMut(usize, usize) -> T,
    ) -> Self {
        let start = Instant::now();
        let mut rounds = Vec::new();
        while rounds.len() < FEWEST_ROUNDS || start.elapsed() < budget {
            let round = rounds.len();
            let mut results: Vec<_> = order(contenders, round)
                .map(|contender| (contender, turn(round, contender)))
                .collect();
            results.sort_by_key(|&(contender, _)| contender);
            rounds.push(results.into_iter().map(|(_, result)| result).collect());
        }
        Self(rounds)
    }

    /// A single round, of something that takes too long to repeat.
    pub fn once(results: Vec<T>) -> Self {
        Self(vec![results])
    }

    /// The median of one contender's `figure`.
    pub fn median(&self, contender: usize, figure: impl Fn(&T) -> f64) -> f64 {
        median(self.0.iter().map(|round| figure(&round[contender])).collect())
    }

    /// The median over the rounds of one contender's `figure`, divided by another's.
    pub fn ratio(&self, contender: usize, baseline: usize, figure: impl Fn(&T) -> f64) -> f64 {
        let ratio = |round: &Vec<T>| figure(&round[contender]) / figure(&round[baseline]);
        median(self.0.iter().map(ratio).collect())
    }

    /// The same with a difference.
    pub fn difference(&self, contender: usize, baseline: usize, figure: impl Fn(&T) -> f64) -> f64 {
        let more = |round: &Vec<T>| figure(&round[contender]) - figure(&round[baseline]);
        median(self.0.iter().map(more).collect())
    }
}

/// Nobody always goes first, or always inherits the caches from the same rival.
fn order(contenders: usize, round: usize) -> impl Iterator<Item = usize> {
    (0..contenders).map(move |place| {
        let place = if round.is_multiple_of(2) { place } else { contenders - 1 - place };
        (place + round / 2) % contenders
    })
}

/// The middle value, or the upper of the two in the middle.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The mean that suits ratios: it does not depend on which side is the baseline.
pub fn geometric_mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_between_rounds_does_not_move_a_ratio() {
        let rounds = Rounds::play(3, Duration::ZERO, |round, contender| {
            [1.0, 2.0, 4.0][contender] * (1 + round * round) as f64
        });
        assert_eq!([0, 1, 2].map(|at| rounds.ratio(at, 1, |&time| time)), [0.5, 1.0, 2.0]);
    }

    #[test]
    fn each_contender_takes_each_place_equally_often() {
        let mut counts = [[0; 5]; 5];
        for (place, contender) in (0..10).flat_map(|round| order(5, round).enumerate()) {
            counts[contender][place] += 1;
        }
        assert_eq!(counts, [[2; 5]; 5]);
    }
}
