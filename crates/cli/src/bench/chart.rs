//! Results as a picture: a chart for each measure.

use thinwall_chart::{Bars, stack};

use super::samples::Row;
use super::{distinct, on_threads};

const TIME: &str = "milliseconds, median (lower is better)";

pub(super) fn svg(rows: &[Row<'_>]) -> String {
    let by_threads = |row: &Row<'_>| Some(row.threads);
    let throughput = Bars::new("Throughput", "runs per second, median (higher is better)");
    stack(&[
        fill(throughput, rows, by_threads, |row| row.throughput),
        fill(Bars::new("Run", TIME), rows, by_threads, |row| row.run * 1e3),
        fill(Bars::new("Instantiate", TIME), rows, by_threads, |row| row.instantiate * 1e3),
        fill(Bars::new("Compile", TIME), rows, |_| None, |row| row.compile * 1e3),
    ])
}

/// Adds a group for each file, or for each file and number of threads.
fn fill(
    chart: Bars,
    rows: &[Row<'_>],
    threads: fn(&Row<'_>) -> Option<u16>,
    value: fn(&Row<'_>) -> f64,
) -> Bars {
    let strategies = distinct(rows.iter().map(|row| row.bounds));
    let groups = rows.chunk_by(|a, b| a.file == b.file && threads(a) == threads(b));
    groups.fold(chart.series(&strategies), |chart, group| {
        let file = group[0].file.display();
        let label = match threads(&group[0]) {
            Some(threads) => format!("{file} {}", on_threads(threads)),
            None => file.to_string(),
        };
        let find = |bounds| group.iter().find(|row| row.bounds == bounds).map(value);
        chart.group(label, strategies.iter().copied().map(find))
    })
}
