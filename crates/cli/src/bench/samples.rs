//! From many timings to a row of results.

use std::path::Path;
use std::time::Duration;

use thinwall::Bounds;

use super::turn::{Run, Turn};

/// One file under one strategy on one number of threads. Times are medians, in seconds.
pub(super) struct Row<'a> {
    pub(super) file: &'a Path,
    pub(super) bounds: Bounds,
    pub(super) threads: u16,
    pub(super) runs: usize,
    pub(super) compile: f64,
    pub(super) instantiate: f64,
    pub(super) run: f64,
    pub(super) run_quartiles: [f64; 2],
    /// The median of each instance's time to instantiate plus its time to run.
    pub(super) total: f64,
    /// Runs per second, of all threads together.
    pub(super) throughput: f64,
}

impl<'a> Row<'a> {
    pub(super) fn new(
        file: &'a Path,
        bounds: Bounds,
        threads: u16,
        compiles: &[Duration],
        turns: &[Turn],
    ) -> Self {
        let times = |time: fn(&Run) -> Duration| {
            let runs = turns.iter().flat_map(|turn| &turn.runs);
            Samples::new(runs.map(|run| time(run).as_secs_f64()))
        };
        let rates = turns.iter().map(|turn| turn.runs.len() as f64 / turn.elapsed.as_secs_f64());
        let run = times(|run| run.run);
        Self {
            file,
            bounds,
            threads,
            runs: run.0.len(),
            compile: Samples::new(compiles.iter().map(Duration::as_secs_f64)).median(),
            instantiate: times(|run| run.instantiate).median(),
            run: run.median(),
            run_quartiles: [run.quartile(1), run.quartile(3)],
            total: times(|run| run.instantiate + run.run).median(),
            throughput: Samples::new(rates).median(),
        }
    }
}

/// Measured values, sorted. There is always at least one.
struct Samples(Vec<f64>);

impl Samples {
    fn new(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    fn median(&self) -> f64 {
        self.quartile(2)
    }

    /// Quartile 1, 2 or 3. It interpolates between neighbours, as R and NumPy do by default.
    fn quartile(&self, which: usize) -> f64 {
        let quarters = (self.0.len() - 1) * which;
        let (below, above) = (self.0[quarters / 4], self.0[quarters.div_ceil(4)]);
        below + (above - below) * (quarters % 4) as f64 / 4.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_has_the_medians_of_all_runs_and_of_the_turns_rates() {
        let seconds = Duration::from_secs;
        let turn = |runs: &[(u64, u64)], elapsed| Turn {
            runs: runs
                .iter()
                .map(|&(a, b)| Run { instantiate: seconds(a), run: seconds(b) })
                .collect(),
            elapsed: seconds(elapsed),
        };
        let turns = [turn(&[(1, 40), (2, 10), (9, 20)], 4), turn(&[(3, 30)], 4)];
        let row = Row::new(Path::new(""), Bounds::Trap, 1, &[seconds(7)], &turns);
        assert_eq!((row.runs, row.compile, row.instantiate, row.run), (4, 7.0, 2.5, 25.0));
        assert_eq!((row.run_quartiles, row.total, row.throughput), ([17.5, 32.5], 31.0, 0.5));
    }
}
