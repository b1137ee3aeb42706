//! Moving over from wasmtime-wasi, and keeping your own engine, store and linker.
//!
//! A comment that starts with "Was" shows what the code below it replaces.
//!
//! ```sh
//! cargo run --example from_wasmtime_wasi
//! ```

use std::fs;

use thinwall::wasi::{Context, Exit, Wasi};
use thinwall::wasmtime::{Config, Engine, Linker, Module, Result, Store};

const FUEL: u64 = 1_000_000;
/// WASI's number for "read-only file system".
const EROFS: i32 = 69;

struct Host {
    // Was: wasi: WasiP1Ctx,
    wasi: Context,
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("greeting.txt"), "Hello from a stock engine!\n")?;

    let engine = Engine::new(Config::new().consume_fuel(true))?;
    // The guest prints the file, tries to delete it, and exits with the error that it gets.
    let module = Module::new(&engine, wat::parse_str(include_str!("../guests/greet.wat"))?)?;
    // Your own host functions go in here, as before.
    let linker = Linker::new(&engine);

    // Was: p1::add_to_linker_sync(&mut linker, |host: &mut Host| &mut host.wasi)?;
    // This compiles a module, so do it once for each engine.
    let wasi = Wasi::new(&engine)?;
    // Was: let pre = linker.instantiate_pre(&module)?;
    let pre = wasi.link(&linker, &module, |host: &mut Host| &mut host.wasi)?;

    // Was: let stdout = MemoryOutputPipe::new(capacity);
    //      let context = WasiCtxBuilder::new()
    //          .arg("greet")
    //          .preopened_dir(folder.path(), "/data", FsPerms::ReadOnly)?
    //          .stdout(stdout.clone())
    //          .build_p1();
    let context = Context::builder()
        .arg("greet")
        .preopen_read_only(folder.path(), "/data")
        .capture_stdout()
        .build()?;

    let mut store = Store::new(&engine, Host { wasi: context });
    // WASI is WebAssembly here, so its work takes fuel too.
    store.set_fuel(FUEL)?;
    let instance = pre.instantiate(&mut store)?;
    let start = instance.get_typed_func::<(), ()>(&mut store, "_start")?;

    let code = match start.call(&mut store, ()) {
        Ok(()) => 0,
        Err(error) => match error.downcast_ref() {
            // Was: Some(&I32Exit(code)) => code,
            Some(&Exit::Code(code)) => code,
            _ => return Err(error),
        },
    };

    // Was: let output = stdout.contents();
    let output = store.data_mut().wasi.take_stdout();
    print!("{}", String::from_utf8_lossy(&output));
    println!("The guest exited with {code}, and used {} units of fuel.", FUEL - store.get_fuel()?);
    assert_eq!(output, b"Hello from a stock engine!\n");
    assert_eq!(code, EROFS);
    Ok(())
}
