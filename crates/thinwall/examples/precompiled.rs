//! A host that needs no compiler: it runs what `thinwall compile` has made.
//!
//! ```sh
//! thinwall compile examples/guests/tools.wasm -o tools.bin
//! cargo run -p thinwall --no-default-features --example precompiled -- tools.bin hello
//! ```
#![expect(unsafe_code, reason = "loads native code")]

use std::env;
use std::error::Error;

use thinwall::{Isolation, Runtime, Stdio};

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = env::args_os().skip(1);
    let file = args.next().ok_or("usage: precompiled FILE [ARG]...")?;
    // SAFETY: whoever runs this could as well run the file as a native program.
    let mut command = unsafe { Runtime::new()?.load_precompiled(file) }?.command();
    let status = command.linux(Isolation::Process).args(args).stdout(Stdio::inherit()).status()?;
    if status.success() { Ok(()) } else { Err(format!("the guest {status:#}").into()) }
}
