//! Sends each row where it was asked for, at once, so that an interrupt loses little.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::samples::Row;
use super::{Bench, chart, csv, table};
use crate::destination::Destination;

pub(super) struct Results<'a> {
    options: &'a Bench,
    rows: Vec<Row<'a>>,
    table: Option<Destination>,
    csv: Option<Destination>,
    svg: Option<Destination>,
}

impl<'a> Results<'a> {
    pub(super) fn new(options: &'a Bench) -> Result<Self> {
        let open = |path: &Option<PathBuf>| {
            path.as_ref().map(|path| Destination::open(path, &options.files)).transpose()
        };
        let (csv, svg) = (open(&options.csv)?, open(&options.svg)?);
        if let (Some(csv), Some(svg)) = (&csv, &svg) {
            ensure!(!csv.collides_with(svg), "--csv and --svg name the same file");
        }
        let stdout_is_taken = csv.iter().chain(&svg).any(|to| matches!(to, Destination::Stdout));
        let table = (!stdout_is_taken).then_some(Destination::Stdout);
        Ok(Self { options, rows: Vec::new(), table, csv, svg })
    }

    pub(super) fn add(&mut self, row: Row<'a>) -> Result<()> {
        let previous = self.rows.last();
        let lines = table::lines(previous, &row);
        let header = if previous.is_none() { csv::HEADER } else { "" };
        let record = [header.as_bytes(), &csv::record(self.options, &row)].concat();
        self.rows.push(row);

        let shown = self.table.as_mut().map_or(Ok(()), |table| table.write(lines.as_bytes()));
        self.csv.as_mut().map_or(Ok(()), |csv| csv.write(&record)).and(shown)
    }

    /// Draws the rows so far. A pipe can take only one picture, so it gets the last.
    pub(super) fn draw(&mut self, is_last: bool) -> Result<()> {
        let Some(svg) = self.svg.as_mut().filter(|_| !self.rows.is_empty()) else { return Ok(()) };
        if svg.start_over() || is_last {
            svg.write(chart::svg(&self.rows).as_bytes())?;
        }
        Ok(())
    }
}
