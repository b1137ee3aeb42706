//! `cargo xtask bench-report`: puts what the benchmarks saved into docs/performance.md.
//!
//! The table in `<name>.csv` and its chart replace whatever stands between the
//! lines `<!-- begin <name> -->` and `<!-- end <name> -->`.

mod charts;
mod table;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xtask::workspace::Workspace;

use self::charts::Chart;
use self::table::Table;
use crate::generated::Mode;

struct Section {
    name: &'static str,
    /// The arguments with which Cargo measures it.
    command: &'static str,
    chart: Option<Chart>,
}

const SECTIONS: &[Section] = &[
    Section { name: "syscalls", command: "bench --bench syscalls", chart: Some(charts::SYSCALLS) },
    Section { name: "processes", command: "bench --bench processes", chart: None },
    Section { name: "wasi-io", command: "bench --bench wasi_io", chart: Some(charts::WASI_IO) },
    Section { name: "wasi-start", command: "bench --bench wasi_io", chart: None },
    Section { name: "components", command: "bench --bench components", chart: None },
    Section { name: "components-start", command: "bench --bench components", chart: None },
    Section { name: "components-python", command: "bench --bench components", chart: None },
    Section { name: "typed-calls", command: "bench --bench typed_calls", chart: None },
    Section { name: "layers", command: "bench --bench layers", chart: None },
    Section { name: "bounds", command: "bench --bench bounds", chart: Some(charts::BOUNDS) },
    Section { name: "walk", command: "bench --bench bounds", chart: None },
    Section { name: "programs", command: "bench --bench programs", chart: None },
    Section { name: "backends", command: "bench --bench programs", chart: None },
    Section { name: "backends-calls", command: "bench --bench backends", chart: None },
    Section { name: "deadline-calls", command: "bench --bench deadline", chart: None },
    Section { name: "deadline-latency", command: "bench --bench deadline", chart: None },
    Section { name: "scaling", command: "bench --bench scaling", chart: Some(charts::SCALING) },
    Section { name: "functions", command: "bench --bench functions", chart: None },
    Section { name: "snapshots", command: "bench --bench snapshots", chart: None },
    Section { name: "snapshots-memory", command: "bench --bench snapshots", chart: None },
    Section { name: "server", command: "xtask wrk", chart: None },
    Section { name: "unikernel", command: "xtask boot", chart: None },
    Section { name: "kubernetes", command: "xtask cluster", chart: None },
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Read the CSV files in this folder, not in target/bench-results
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
    #[command(flatten)]
    mode: Mode,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let results = match &options.from {
        Some(dir) => dir.clone(),
        None => workspace.target.join("bench-results"),
    };
    report(&results, &workspace.root.join("docs"), options.mode)
}

fn report(results: &Path, docs: &Path, mode: Mode) -> Result<()> {
    let page_path = docs.join("performance.md");
    let mut page = fs::read_to_string(&page_path)
        .with_context(|| format!("cannot read {}", page_path.display()))?;
    // Nothing is written until every table has been understood.
    let (mut files, mut any) = (Vec::new(), false);
    for Section { name, command, chart } in SECTIONS {
        let path = results.join(format!("{name}.csv"));
        let unusable = || format!("cannot use {}", path.display());
        let table = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                println!("leaving {name} as it is: `cargo {command}` measures it");
                continue;
            }
            csv => Table::parse(&csv.with_context(unusable)?).with_context(unusable)?,
        };
        let mut text = table.to_markdown();
        if let Some(chart) = chart {
            let link = format!("charts/{name}.svg");
            text += &format!("\n![{}]({link})\n", chart.title);
            files.push((docs.join(link), chart.draw(&table).with_context(unusable)?));
        }
        page = splice(&page, name, &text)?;
        any = true;
    }
    ensure!(any, "{} holds no results: run `cargo bench` first", results.display());
    files.push((page_path, page));
    files.iter().try_for_each(|(path, text)| mode.apply(path, text.as_bytes(), "bench-report"))
}

fn splice(page: &str, name: &str, text: &str) -> Result<String> {
    let (begin, end) = (format!("<!-- begin {name} -->"), format!("<!-- end {name} -->"));
    let missing = || format!("docs/performance.md needs a line `{begin}`, and `{end}` after it");
    let (before, rest) = page.split_once(&begin).with_context(missing)?;
    let (_, after) = rest.split_once(&end).with_context(missing)?;
    Ok(format!("{before}{begin}\n\n{text}\n{end}{after}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITE: Mode = Mode { check: false };
    const PAGE: &str = "Before.\n<!-- begin syscalls -->\nold\n<!-- end syscalls -->\nBetween.\n\
                        <!-- begin walk -->\nkept\n<!-- end walk -->\n";
    const SYSCALLS: &str = "Call,\"Native, ns\",\"Guest, ns\"\nread,300,330\n";

    fn folder(files: &[(&str, &str)]) -> Result<tempfile::TempDir> {
        let dir = tempfile::tempdir()?;
        files.iter().try_for_each(|(name, text)| fs::write(dir.path().join(name), text))?;
        Ok(dir)
    }

    #[test]
    fn only_the_sections_that_have_results_change_and_only_once() -> Result<()> {
        let dir = folder(&[("performance.md", PAGE), ("syscalls.csv", SYSCALLS)])?;
        let dir = dir.path();
        report(dir, dir, WRITE)?;
        let new = "\n| Call | Native, ns | Guest, ns |\n|---|--:|--:|\n| read | 300 | 330 |\n\n\
                   ![Time per syscall](charts/syscalls.svg)\n";
        assert_eq!(fs::read_to_string(dir.join("performance.md"))?, PAGE.replace("old", new));
        assert!(fs::read_to_string(dir.join("charts/syscalls.svg"))?.contains("read"));
        report(dir, dir, Mode { check: true })
    }

    #[test]
    fn a_bad_table_is_named_and_nothing_is_written() -> Result<()> {
        let files = [("performance.md", PAGE), ("syscalls.csv", SYSCALLS), ("walk.csv", "a,b\n1")];
        let dir = folder(&files)?;
        let dir = dir.path();
        assert!(report(dir, dir, WRITE).unwrap_err().to_string().contains("walk.csv"));
        assert_eq!(fs::read_to_string(dir.join("performance.md"))?, PAGE);
        assert!(!dir.join("charts").exists());
        Ok(())
    }

    #[test]
    fn the_committed_page_has_a_place_for_every_section() -> Result<()> {
        let page = include_str!("../../../docs/performance.md");
        SECTIONS.iter().try_for_each(|section| splice(page, section.name, "").map(drop))
    }
}
