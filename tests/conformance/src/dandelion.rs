//! Dandelion's prebuilt test functions, through `thinwall invoke`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::running::run;
use super::{BOUNDS, Report, Thinwall, existing};

pub(super) struct Suite {
    data: PathBuf,
}

/// The number of its rows, and then those rows.
type Matrix = Vec<i64>;

fn matrix(rows: u16, columns: u16, cell: impl Fn(i64, i64) -> i64) -> Matrix {
    let places =
        (0..rows.into()).flat_map(|row| (0..columns.into()).map(move |column| (row, column)));
    [rows.into()].into_iter().chain(places.map(|(row, column)| cell(row, column))).collect()
}

fn a(row: i64, column: i64) -> i64 {
    (7 * row + 3 * column) % 23 - 9
}

fn b(row: i64, column: i64) -> i64 {
    (row * column + row) % 17 - 5
}

impl Suite {
    pub(super) fn open(checkout: &Path) -> Result<Self> {
        let data = existing(&checkout.join("machine_interface/tests/data"))?;
        existing(&data.join("test_wasm_basic")).map(|_| Self { data })
    }

    pub(super) fn run(&self, thinwall: &Thinwall, report: &mut Report) {
        for bounds in BOUNDS {
            let mut case = |function: &str,
                            about: &str,
                            inputs: &[Matrix],
                            output: Option<Matrix>| {
                report.case(&format!("{function}{about} under {bounds}"), |dir| {
                    let mut command = thinwall.subcommand("invoke");
                    command.current_dir(dir);
                    for (set, matrix) in inputs.iter().enumerate() {
                        fs::write(dir.join(set.to_string()), encode(matrix))?;
                        command.arg(format!("--input=set{set}={set}"));
                    }
                    command.args(output.iter().map(|_| "--output=product=out"));
                    command.args(["--bounds", bounds]).arg(self.data.join(function));
                    run(&mut command, "")?.exits(0)?;
                    output.iter().try_for_each(|expected| holds_only(&dir.join("out"), expected))
                });
            };
            case("test_wasm_basic", "", &[], None);
            for n in [1, 2, 16, 128] {
                let product = matrix(n, n, |i, j| (0..n.into()).map(|k| a(i, k) * a(j, k)).sum());
                case(
                    "test_wasm_matmul",
                    &format!(", {n} rows,"),
                    &[matrix(n, n, a)],
                    Some(product),
                );
                let sum = matrix(n, n, |i, j| {
                    i - j + (0..n.into()).map(|k| a(i, k) * b(k, j)).sum::<i64>()
                });
                let inputs = [matrix(n, n, a), matrix(n, n, b), matrix(n, n, |i, j| i - j)];
                case("test_wasm_matmac", &format!(", {n} rows,"), &inputs, Some(sum));
            }
        }
    }
}

fn encode(matrix: &Matrix) -> Vec<u8> {
    matrix.iter().flat_map(|cell| cell.to_le_bytes()).collect()
}

fn holds_only(directory: &Path, expected: &Matrix) -> Result<()> {
    let files = fs::read_dir(directory)?.map(|entry| fs::read(entry?.path()));
    ensure!(
        files.collect::<Result<Vec<_>, _>>()? == [encode(expected)],
        "the output is not the product"
    );
    Ok(())
}
