//! Runs a Linux program that was compiled to WebAssembly.
//!
//! ```sh
//! cargo run --example hello
//! ```

use std::time::Duration;

use thinwall::{Isolation, Runtime};

fn main() -> Result<(), thinwall::Error> {
    let program = Runtime::new()?.load_bytes(include_bytes!("../guests/tools.wasm"))?;
    let output = program
        .command()
        .linux(Isolation::Thread)
        .args(["hello", "Thinwall"])
        .timeout(Duration::from_secs(5))
        .output()?;

    print!("{}", String::from_utf8_lossy(&output.stdout));
    println!("The guest {}.", output.status);
    assert!(output.status.success());
    Ok(())
}
