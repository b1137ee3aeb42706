//! A table that a benchmark has saved.

use std::mem;

use anyhow::{Context, Result, ensure};

/// The cells are finished text: the benchmark has chosen the units and the precision.
pub(super) struct Table {
    pub(super) header: Vec<String>,
    pub(super) rows: Vec<Vec<String>>,
}

impl Table {
    /// Reads CSV in which no field spans lines.
    pub(super) fn parse(csv: &str) -> Result<Self> {
        let mut lines = csv.lines().map(fields);
        let header = lines.next().context("it is empty")??;
        let rows = lines.collect::<Result<Vec<_>>>()?;
        ensure!(!rows.is_empty(), "it has no rows");
        for (line, row) in (2..).zip(&rows) {
            let (found, wanted) = (row.len(), header.len());
            ensure!(found == wanted, "line {line} has {found} fields, and the header has {wanted}");
        }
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

fn fields(line: &str) -> Result<Vec<String>> {
    let (mut fields, mut field, mut quoted) = (Vec::new(), String::new(), false);
    let mut chars = line.chars().peekable();
    while let Some(next) = chars.next() {
        match next {
            '"' if quoted && chars.next_if_eq(&'"').is_some() => field.push('"'),
            '"' => quoted = !quoted,
            ',' if !quoted => fields.push(mem::take(&mut field)),
            other => field.push(other),
        }
    }
    ensure!(!quoted, "a quotation is not closed in: {line}");
    fields.push(field);
    Ok(fields)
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
