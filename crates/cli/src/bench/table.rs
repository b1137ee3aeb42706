//! Results as a table, for a person to read.

use super::printable;
use super::samples::Row;

const HEADINGS: [&str; 7] =
    ["bounds", "threads", "compile", "instantiate", "run", "spread", "runs/s"];

/// The row, below a heading if it is the first of its file.
pub(super) fn lines(previous: Option<&Row<'_>>, row: &Row<'_>) -> String {
    let heading = || format!("{}\n{}", printable(row.file), line(HEADINGS));
    let above = match previous {
        None => heading(),
        Some(previous) if previous.file != row.file => format!("\n{}", heading()),
        Some(_) => String::new(),
    };
    let [lower, upper] = row.run_quartiles;
    let cells = [
        row.bounds.to_string(),
        row.threads.to_string(),
        time(row.compile),
        time(row.instantiate),
        time(row.run),
        format!("{:.1}%", (upper - lower) / row.run * 100.0),
        number(row.throughput),
    ];
    above + &line(cells.each_ref().map(String::as_str))
}

fn line([bounds, threads, compile, instantiate, run, spread, throughput]: [&str; 7]) -> String {
    format!(
        "  {bounds:<8} {threads:>7} {compile:>10} {instantiate:>12} {run:>10} {spread:>8} \
         {throughput:>9}\n"
    )
}

fn time(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{} µs", number(seconds * 1e6)),
        1e-3..1.0 => format!("{} ms", number(seconds * 1e3)),
        _ => format!("{} s", number(seconds)),
    }
}

fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0, 0.1].iter().filter(|limit| value < **limit).count();
    format!("{value:.decimals$}")
}
