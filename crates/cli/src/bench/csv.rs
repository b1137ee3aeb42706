//! Results for a program to read.

use std::os::unix::ffi::OsStrExt;

use super::Bench;
use super::samples::Row;

pub(super) const HEADER: &str = "file,bounds,threads,pool,huge_pages,stop_checks,runs,\
    compile_s,instantiate_s,run_s,run_q1_s,run_q3_s,total_s,runs_per_s\n";

/// Each record has the switches, so that those of several invocations can be told apart.
pub(super) fn record(options: &Bench, row: &Row<'_>) -> Vec<u8> {
    let Row { bounds, threads, runs, compile, instantiate, run, total, throughput, .. } = row;
    let [lower, upper] = row.run_quartiles;
    let (pool, huge_pages) = (!options.no_pool, !options.no_huge_pages);
    let stop_checks = options.guest.has_time_limit();
    let rest = format!(
        ",{bounds},{threads},{pool},{huge_pages},{stop_checks},{runs},{compile:.9},\
         {instantiate:.9},{run:.9},{lower:.9},{upper:.9},{total:.9},{throughput:.6}\n"
    );
    [field(&inert(row.file.as_os_str().as_bytes())), rest.into_bytes()].concat()
}

/// The same path, spelled so that no spreadsheet takes it for a formula, as it would `=1+1`.
fn inert(path: &[u8]) -> Vec<u8> {
    let is_risky = matches!(path.first(), Some(b'=' | b'+' | b'-' | b'@' | ..=b' '));
    [if is_risky { &b"./"[..] } else { b"" }, path].concat()
}

/// Quotes as RFC 4180 does, and also what spreadsheets in other locales split at.
fn field(text: &[u8]) -> Vec<u8> {
    if !text.iter().any(|byte| b",;\t\"\r\n".contains(byte)) {
        return text.to_vec();
    }
    let parts: Vec<_> = text.split(|byte| *byte == b'"').collect();
    [b"\"", &*parts.join(&b"\"\""[..]), b"\""].concat()
}
