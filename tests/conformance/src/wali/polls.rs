//! What the polls for signals cost a real program.
//!
//! A module gets them only if it imports `rt_sigaction`. So the peer is a copy in which
//! that import has the name of a refused syscall, and which runs with no checks at all.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use xtask::process::CommandExt;

use crate::Thinwall;

const IMPORT: &[u8; 16] = b"SYS_rt_sigaction";
const REFUSED: &[u8; 16] = b"SYS_rt_sigreturn";
const ROUNDS: usize = 9;

/// Calls, tables, sorting and strings.
const LUA: &str = "
    local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end
    fib(28)
    local numbers, words = {}, {}
    for i = 1, 100000 do numbers[i] = i * i % 65521; words[i] = ('w%d'):format(numbers[i]) end
    table.sort(numbers)
    table.concat(words, ' '):gsub('%d+', string.reverse)";

/// Inserting, indexing, joining and grouping.
const SQL: &str = "
    CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 60000)
        SELECT i, i * i % 65521 AS v, printf('w%d', i % 977) AS w FROM n;
    CREATE INDEX by_v ON t (v);
    SELECT count(*) FROM (SELECT a.w, sum(b.i) FROM t a JOIN t b ON a.i = b.v GROUP BY a.w);";

/// Times depend on the machine and on the build, so they decide nothing.
pub(super) fn print_cost(thinwall: &Thinwall, lua: &Path, sqlite: &Path) {
    println!("\ntime with polls for signals, over the time with no checks:");
    let loads = [("lua.wasm", lua, ["-e", LUA]), ("sqlite3.wasm", sqlite, [":memory:", SQL])];
    for (name, module, args) in loads {
        match ratio(thinwall, module, args) {
            Ok(ratio) => println!("  {name:<13}{ratio:.2}"),
            Err(error) => println!("  {name:<13}not measured: {error}"),
        }
    }
}

/// The median over rounds, in each of which the two are measured one after the other.
fn ratio(thinwall: &Thinwall, module: &Path, args: [&str; 2]) -> Result<f64> {
    let (mut bytes, without) = (fs::read(module)?, NamedTempFile::new()?);
    let at = bytes.windows(IMPORT.len()).position(|window| window == IMPORT);
    bytes[at.context("it handles no signals")?..][..REFUSED.len()].copy_from_slice(REFUSED);
    fs::write(&without, bytes)?;

    let seconds = |file: &Path| -> Result<f64> {
        let mut bench = thinwall.subcommand("bench");
        bench.args("--linux --bounds=mprotect --csv=- --compiles=1 --iterations=7".split(' '));
        let csv = bench.arg(file).arg("--").args(args).read()?;
        let mut reader = csv::Reader::from_reader(csv.as_bytes());
        let column = reader.headers()?.iter().position(|name| name == "run_q1_s");
        let row = reader.records().next().context("no row")??;
        Ok(row[column.context("no time")?].parse()?)
    };
    let ratios = (0..ROUNDS).map(|_| Ok(seconds(module)? / seconds(without.path())?));
    let mut ratios = ratios.collect::<Result<Vec<_>>>()?;
    ratios.sort_by(f64::total_cmp);
    Ok(ratios[ROUNDS / 2])
}
