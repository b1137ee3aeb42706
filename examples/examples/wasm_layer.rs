//! One layer, which is itself WebAssembly, beneath a WASI guest and a Linux guest.
//! Its source is in `examples/layer`.
//!
//! ```sh
//! cargo run --example wasm_layer
//! ```

use std::error::Error;

use thinwall::{Isolation, Mount, Runtime, Scratch, Stdio};

fn main() -> Result<(), Box<dyn Error>> {
    let runtime = Runtime::new()?;
    let loud = runtime.load_layer_bytes(include_bytes!("../layer/loud.wasm"))?;

    // This guest prints the file and then deletes it.
    let folder = Scratch::new(1 << 20, 10)?;
    folder.write("greeting.txt", "Hello from a WASI guest!\n")?;
    let mut wasi = runtime.load_bytes(include_bytes!("../guests/greet.wat"))?.command();
    let first = wasi.mount(Mount::scratch(&folder, "/")).layer(loud.clone()).output()?.stdout;

    let mut linux = runtime.load_bytes(include_bytes!("../guests/tools.wasm"))?.command();
    linux.linux(Isolation::Thread).arg("cat").stdin(Stdio::bytes("And from a Linux guest.\n"));
    let second = linux.layer(loud).output()?.stdout;

    let printed = String::from_utf8([first, second].concat())?;
    println!("{printed}The folder still has {:?}.", folder.files()?);
    assert_eq!(printed, "HELLO FROM A WASI GUEST!\nAND FROM A LINUX GUEST.\n");
    assert_eq!(folder.files()?.len(), 1);
    Ok(())
}
