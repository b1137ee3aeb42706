//! One stray access under each of the five strategies.
//!
//! ```sh
//! cargo run --example bounds
//! ```

use thinwall::memory::{Bounds, Memories};
use thinwall::wasmtime::{Config, Engine, Linker, Result, Store, Trap};

/// Stores 42 a megabyte past the end of its memory, and then reads that address
/// and the one just past the end.
const GUEST: &str = r#"(module (memory 1)
    (func (export "stray") (result i32 i32)
        (i32.store (i32.const 0x110000) (i32.const 42))
        (i32.load (i32.const 0x110000))
        (i32.load (i32.const 0x10000))))"#;

fn main() -> Result<()> {
    let wasm = wat::parse_str(GUEST)?;
    for &bounds in Bounds::ALL {
        let mut config = Config::new();
        let memories = match Memories::builder().bounds(bounds).configure(&mut config) {
            Ok(memories) => memories,
            Err(unavailable) => {
                println!("{bounds:>8}: {unavailable}");
                continue;
            }
        };
        let engine = Engine::new(&config)?;
        let mut store = Store::new(&engine, ());
        let linked = memories.compile(&engine, &wasm)?.link(&Linker::new(&engine))?;
        let instance = linked.instantiate(&mut store)?;

        let stray = instance.get_typed_func::<(), (i32, i32)>(&mut store, "stray")?;
        match stray.call(&mut store, ()) {
            Ok((there, at_end)) => {
                println!("{bounds:>8}: no trap; {there} at the stray address, {at_end} at the end");
            }
            Err(error) => println!("{bounds:>8}: {}", error.downcast::<Trap>()?),
        }
    }
    Ok(())
}
