//! A table that a benchmark has saved.

use anyhow::{Context, Result, ensure};

/// The cells are finished text: the benchmark has chosen the units and the precision.
pub(super) struct Table {
    pub(super) header: Vec<String>,
    pub(super) rows: Vec<Vec<String>>,
}

impl Table {
    /// Reads CSV with a header and at least one row.
    pub(super) fn parse(csv: &str) -> Result<Self> {
        // The reader would accept a file that ends inside a quoted field.
        ensure!(csv.matches('"').count().is_multiple_of(2), "a quotation is not closed");
        let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(csv.as_bytes());
        let mut records = reader.deserialize();
        let header = records.next().context("it is empty")??;
        let rows = records.collect::<Result<Vec<_>, _>>()?;
        ensure!(!rows.is_empty(), "it has no rows");
        Ok(Self { header, rows })
    }

    pub(super) fn column(&self, name: &str) -> Result<usize> {
        let column = self.header.iter().position(|known| known == name);
        column.with_context(|| format!("it has no column \"{name}\""))
    }

    pub(super) fn to_markdown(&self) -> String {
        let line = |cells: &Vec<String>| {
            let cells: Vec<_> = cells.iter().map(|cell| cell.replace('|', "\\|")).collect();
            format!("| {} |\n", cells.join(" | "))
        };
        let is_number = |cell: &str| cell.is_empty() || cell.parse::<f64>().is_ok();
        let rule = (0..self.header.len()).map(|column| {
            if self.rows.iter().all(|row| is_number(&row[column])) { "--:|" } else { "---|" }
        });
        let rows: String = self.rows.iter().map(line).collect();
        format!("{}|{}\n{rows}", line(&self.header), String::from_iter(rule))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_fields_survive_and_numbers_align_right() -> Result<()> {
        let table = Table::parse("Call,\"Added, ns\"\n\"a \"\"b\"\"|c\",+28\nmean,\n")?;
        assert_eq!(
            table.to_markdown(),
            "| Call | Added, ns |\n|---|--:|\n| a \"b\"\\|c | +28 |\n| mean |  |\n"
        );
        Ok(())
    }

    #[test]
    fn a_file_that_was_cut_short_is_refused() {
        for csv in ["", "a,b\n", "a,b\n1,2\n3", "a,b\n1,\"2"] {
            assert!(Table::parse(csv).is_err(), "{csv:?}");
        }
    }
}
