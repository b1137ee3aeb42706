//! One function on each of the three back ends. Two of them run `rustc`.
//!
//! ```sh
//! cargo run --release --example backends
//! ```
#![expect(unsafe_code, reason = "loads native code")]

use std::error::Error;
use std::time::Instant;

use thinwall::functions::{Item, Set};
use thinwall::{Backend, Runtime, Target};

/// Multiplies a matrix by its transpose.
const GUEST: &[u8] = include_bytes!("../function/matmul.wasm");
const ROWS: i64 = 256;

fn main() -> Result<(), Box<dyn Error>> {
    let matrix = [ROWS].into_iter().chain(0..ROWS * ROWS).flat_map(i64::to_le_bytes);
    let inputs = [Set::new("matrices", [Item::new("m", Vec::from_iter(matrix))])];

    let runtime = Runtime::new()?;
    let mut products = Vec::new();
    for &backend in Backend::ALL {
        let start = Instant::now();
        let target = Target::default().backend(backend);
        let code = Runtime::builder().precompile_bytes(&target, GUEST)?;
        let compiling = start.elapsed();

        // SAFETY: this is what `precompile_bytes` has just made.
        let program = unsafe { runtime.load_precompiled_bytes(&code) }?;
        let multiply = program.command().function(["products"])?;
        // The first call also sets up a memory, which the second reuses.
        products.push(multiply.invoke(&inputs)?[0].items()[0].data().to_vec());
        let start = Instant::now();
        multiply.invoke(&inputs)?;
        println!("{backend:>9}: compiled in {compiling:.1?}, ran in {:.1?}", start.elapsed());
    }

    // After the number of rows comes the first row times itself.
    let corner: i64 = (0..ROWS).map(|cell| cell * cell).sum();
    assert_eq!(products[0][8..16], corner.to_le_bytes());
    assert!(products.iter().all(|product| *product == products[0]));
    println!("They agree.");
    Ok(())
}
