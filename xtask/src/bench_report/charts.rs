//! Which figures of each table are drawn.

use std::convert::identity;

use anyhow::{Context, Result};
use thinwall_chart::Bars;

use super::table::Table;

pub(super) struct Chart {
    pub(super) title: &'static str,
    unit: &'static str,
    /// The columns that have a bar.
    series: &'static [&'static str],
    /// Turns a cell's figure into the length of its bar.
    value: fn(f64) -> f64,
    /// The label of a row's group, or `None` to leave the row out.
    label: fn(&[String]) -> Option<String>,
}

pub(super) const SYSCALLS: Chart = Chart {
    title: "Time per syscall",
    unit: "ns",
    series: &["Native, ns", "Guest, ns"],
    value: identity,
    // Pairs of calls would set the scale, and have it too coarse for the rest.
    label: |row| (!row[0].contains('+')).then(|| row[0].clone()),
};

pub(super) const WASI_IO: Chart = Chart {
    title: "Speed of WASI calls",
    unit: "times that of the same calls made natively; more is better",
    series: &["thinwall", "stock-engine", "wasmtime-wasi", "wasmtime-wasi-blocking"],
    // The table's ratios of time run into the hundreds, which would leave most bars invisible.
    value: f64::recip,
    label: |row| Some(row[0].clone()),
};

pub(super) const BOUNDS: Chart = Chart {
    title: "Run time under each bounds strategy",
    unit: "times stock Wasmtime's; less is better",
    series: &["native", "none", "clamp", "trap", "unhardened trap", "mprotect", "uffd"],
    value: identity,
    label: |row| Some(row[0].clone()),
};

pub(super) const SCALING: Chart = Chart {
    title: "Throughput of short-lived instances",
    unit: "times that of Wasmtime's tuned pooling allocator; more is better",
    series: &[
        "Wasmtime default",
        "none",
        "clamp",
        "trap",
        "mprotect",
        "uffd",
        "mprotect, no pool",
        "uffd, no pool",
    ],
    value: identity,
    label: |row| {
        let threads = row.get(1)?;
        Some(format!("{}, {threads} thread{}", row[0], if threads == "1" { "" } else { "s" }))
    },
};

impl Chart {
    pub(super) fn draw(&self, table: &Table) -> Result<String> {
        let columns = self.series.iter().map(|name| table.column(name));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let mut bars = Bars::new(self.title, self.unit).series(self.series);
        for row in &table.rows {
            let Some(label) = (self.label)(row) else { continue };
            let values = columns.iter().map(|&column| {
                let cell = &row[column];
                let value = cell.parse().map(self.value);
                value.with_context(|| format!("\"{cell}\" in row {label} is not a number"))
            });
            let values = values.collect::<Result<Vec<f64>>>()?;
            bars = bars.group(label, values);
        }
        Ok(bars.to_svg())
    }
}
