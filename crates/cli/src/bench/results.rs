//! Sends each row where it was asked for, at once, so that an interrupt loses little.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::samples::Row;
use super::{Bench, chart, csv, table};
use crate::destination::{self, Destination};

/// The rows so far, and the destinations of the table, the CSV and the SVG.
pub(super) struct Results<'a> {
    options: &'a Bench,
    rows: Vec<Row<'a>>,
    table: Option<Destination>,
    csv: Option<Destination>,
    /// All of the CSV so far.
    records: Vec<u8>,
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
        let stdout_is_taken = csv.iter().chain(&svg).any(Destination::is_stdout);
        let table = (!stdout_is_taken).then(Destination::stdout);
        Ok(Self { options, rows: Vec::new(), table, csv, records: Vec::new(), svg })
    }

    /// Adds a row. Streams get it at once, and files with the next [`save`](Self::save).
    pub(super) fn add(&mut self, row: Row<'a>) -> Result<()> {
        let previous = self.rows.last();
        let lines = table::lines(previous, &row);
        let header = if previous.is_none() { csv::HEADER } else { "" };
        let record = [header.as_bytes(), &csv::record(self.options, &row)?].concat();
        self.rows.push(row);
        self.records.extend(&record);

        let shown = self.table.as_ref().map_or(Ok(()), |table| table.write(lines.as_bytes()));
        let stream = self.csv.as_ref().filter(|csv| csv.is_stream());
        stream.map_or(Ok(()), |csv| csv.write(&record)).and(shown)
    }

    /// Replaces the files, together, with the rows so far. A pipe can take only one picture, so it
    /// gets the last.
    pub(super) fn save(&self, is_last: bool) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let csv = self.csv.as_ref().filter(|csv| !csv.is_stream());
        let svg = self.svg.as_ref().filter(|svg| is_last || !svg.is_stream());
        let picture = svg.map(|_| chart::svg(&self.rows)).unwrap_or_default();
        let outputs = [csv.zip(Some(&self.records[..])), svg.zip(Some(picture.as_bytes()))];
        destination::write_all(&Vec::from_iter(outputs.into_iter().flatten()))
    }
}
