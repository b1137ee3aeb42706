//! Formats standard input with a plug-in of dprint's, as if it were the file `NAME`.
//!
//! ```sh
//! echo '{"a":[1,2]}' | cargo run --example dprint -- plugin.wasm a.json
//! ```

use anyhow::{Result, bail, ensure};
use thinwall::Runtime;

/// The number that we give our one configuration.
const CONFIG: u32 = 1;

fn main() -> Result<()> {
    let [_, file, name] = &Vec::from_iter(std::env::args())[..] else { bail!("give FILE NAME") };
    let program = Runtime::new()?.load(file)?;
    // The plug-in has one buffer, from which each call takes its text and in which it answers.
    let mut plugin = program.command().allocator("clear_shared_bytes", None).instantiate()?;
    plugin.alloc_bytes(r#"{"global": {"indentWidth": 2}, "plugin": {}}"#)?;
    plugin.call::<_, ()>("register_config", CONFIG)?;
    plugin.alloc_bytes(name)?;
    plugin.call::<_, ()>("set_file_path", ())?;

    let mut text = std::io::read_to_string(std::io::stdin())?;
    plugin.alloc_bytes(&text)?;
    // 0 means that nothing has changed, 1 that there is new text, and 2 an error.
    let outcome: u32 = plugin.call("format", CONFIG)?;
    if outcome != 0 {
        let getter = if outcome == 1 { "get_formatted_text" } else { "get_error_text" };
        let len = plugin.call(getter, ())?;
        let address = plugin.call("get_shared_bytes_ptr", ())?;
        text = String::from_utf8(plugin.read(address, len)?)?;
        ensure!(outcome == 1, "cannot format {name}: {text}");
    }
    print!("{text}");
    Ok(())
}
