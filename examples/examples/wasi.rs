//! Runs a WASI command with a read-only folder, and captures its output.
//!
//! ```sh
//! cargo run --example wasi
//! ```

use std::error::Error;
use std::fs;
use std::time::Duration;

use thinwall::{Mount, Runtime};

/// WASI's number for "read-only file system".
const EROFS: i32 = 69;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let greeting = folder.path().join("greeting.txt");
    fs::write(&greeting, "Hello from the host's folder!\n")?;

    // The guest prints the file, tries to delete it, and exits with the error that it gets.
    let program = Runtime::new()?.load_bytes(include_bytes!("../guests/greet.wat"))?;
    let output = program
        .command()
        .mount(Mount::dir(folder.path(), "/data").read_only())
        .max_memory(16 << 20)
        .timeout(Duration::from_secs(5))
        .output()?;

    print!("{}", String::from_utf8_lossy(&output.stdout));
    println!("The guest {}: it may not delete the file.", output.status);
    assert_eq!(output.status.code(), Some(EROFS));
    assert_eq!(output.stdout, fs::read(&greeting)?);
    Ok(())
}
