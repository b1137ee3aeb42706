//! Results as CSV, for a program to read.

use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use csv::WriterBuilder;

use super::Bench;
use super::samples::Row;

pub(super) const HEADER: &str = "file,bounds,threads,pool,huge_pages,stop_checks,runs,\
    compile_s,instantiate_s,run_s,run_q1_s,run_q3_s,total_s,runs_per_s\n";

/// Formats a row as a CSV record. Each record repeats the switches, so that the records of several
/// invocations can be told apart.
pub(super) fn record(options: &Bench, row: &Row<'_>) -> Result<Vec<u8>> {
    let Row { bounds, threads, runs, compile, instantiate, run, total, throughput, .. } = row;
    let [lower, upper] = &row.run_quartiles;
    let file = inert(row.file.as_os_str().as_bytes());
    let switches = [!options.no_pool, !options.no_huge_pages, options.guest.has_time_limit()];
    let mut fields = vec![bounds.to_string(), threads.to_string()];
    fields.extend(switches.map(|switch| switch.to_string()));
    fields.push(runs.to_string());
    fields.extend([compile, instantiate, run, lower, upper, total].map(|it| format!("{it:.9}")));
    fields.push(format!("{throughput:.6}"));

    // Spreadsheets in some locales split at a semicolon or a tab, and a formula could follow it.
    // The writer quotes a field that has its comment character, so this gets the name quoted.
    let separator = file.iter().copied().find(|byte| matches!(byte, b';' | b'\t'));
    let mut writer = WriterBuilder::new().comment(separator).from_writer(Vec::new());
    writer.write_field(file)?;
    writer.write_record(fields)?;
    Ok(writer.into_inner()?)
}

/// The same path, spelled so that no spreadsheet takes it for a formula, as it would `=1+1`.
fn inert(path: &[u8]) -> Vec<u8> {
    let is_risky = matches!(path.first(), Some(b'=' | b'+' | b'-' | b'@' | ..=b' '));
    [if is_risky { &b"./"[..] } else { b"" }, path].concat()
}
