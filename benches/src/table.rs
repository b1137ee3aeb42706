//! The summaries that the benchmarks print, and that `cargo xtask bench-report` reads.

use std::fs;
use std::path::Path;

/// Rows of finished text, under a header.
pub struct Table {
    name: &'static str,
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// An empty table, whose file is `<name>.csv`.
    pub fn new(name: &'static str, header: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { name, header: header.into_iter().map(Into::into).collect(), rows: Vec::new() }
    }

    /// Adds a row, with a cell for each column.
    pub fn push(&mut self, row: impl IntoIterator<Item = String>) {
        let row = Vec::from_iter(row);
        assert_eq!(row.len(), self.header.len(), "{row:?} does not fit {:?}", self.header);
        self.rows.push(row);
    }

    fn lines(&self) -> impl Iterator<Item = &Vec<String>> {
        [&self.header].into_iter().chain(&self.rows)
    }

    fn print(&self) {
        let width = |column: usize| self.lines().map(|line| line[column].chars().count()).max();
        let widths: Vec<_> = (0..self.header.len()).filter_map(width).collect();
        println!();
        for line in self.lines() {
            print!("{:1$}", line[0], widths[0]);
            for (cell, width) in line.iter().zip(&widths).skip(1) {
                print!("  {cell:>width$}");
            }
            println!();
        }
    }

    fn save(&self, dir: &Path) -> csv::Result<()> {
        let mut writer = csv::Writer::from_path(dir.join(format!("{}.csv", self.name)))?;
        self.lines().try_for_each(|line| writer.write_record(line))?;
        Ok(writer.flush()?)
    }
}

/// Prints the tables, and saves them if the run was `complete`.
///
/// `target_tmpdir` is `CARGO_TARGET_TMPDIR`, which Cargo gives to a benchmark but not to a library.
pub fn report(tables: &[Table], complete: bool, target_tmpdir: &str) {
    let tables: Vec<_> = tables.iter().filter(|table| !table.rows.is_empty()).collect();
    tables.iter().for_each(|table| table.print());
    if tables.is_empty() {
        return;
    }
    if !complete {
        return println!("\nNot saved, because part of the benchmark did not run.");
    }
    let mut dir = Path::new(target_tmpdir).with_file_name("bench-results");
    // Figures from `cargo test` must not reach the docs by accident.
    if cfg!(debug_assertions) {
        dir.push("debug");
    }
    fs::create_dir_all(&dir).unwrap();
    for table in tables {
        table.save(&dir).unwrap();
    }
    println!("\nSaved in {}.", dir.display());
}
