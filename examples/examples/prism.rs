//! Parses the Ruby on standard input with Prism, and prints the tree as Prism serialises it.
//!
//! ```sh
//! cargo run --example prism -- prism.wasm < app.rb > app.tree
//! ```

use std::io::{self, Write};

use anyhow::{Context, Result};
use thinwall::Runtime;

/// A null pointer, in place of Prism's options.
const DEFAULTS: u32 = 0;

fn main() -> Result<()> {
    let file = std::env::args_os().nth(1).context("give the path of prism.wasm")?;
    let program = Runtime::new()?.load(file)?;
    let mut prism = program.command().allocator("malloc", Some("free")).instantiate()?;

    let code = io::read_to_string(io::stdin())?;
    let source = prism.alloc_bytes(&code)?;
    let len = u32::try_from(code.len())?;
    let buffer: u32 = prism.call("pm_buffer_new", ())?;
    prism.call::<_, ()>("pm_serialize_parse", (buffer, source, len, DEFAULTS))?;

    let tree = prism.call("pm_buffer_value", buffer)?;
    let tree_len = prism.call("pm_buffer_length", buffer)?;
    Ok(io::stdout().write_all(&prism.read(tree, tree_len)?)?)
}
