//! `wasi-peer run [OPTIONS] FILE [ARG]...` runs a WASI command on stock wasmtime-wasi.
//!
//! It takes `--dir`, `--ro-dir` and `--env` as `thinwall run` does, and has the same exit
//! statuses, so that `cargo xtask conformance` can give both one command line and compare them.

mod options;

use std::process::ExitCode;
use std::{env, thread};

use thinwall::wasmtime::error::Context;
use thinwall::wasmtime::{Config, Engine, Linker, Module, Result, Store};
use wasmtime_wasi::p1::{self, WasiP1Ctx};
use wasmtime_wasi::{I32Exit, WasiCtxBuilder};

use crate::options::Options;

/// What Go's own script for running its tests asks of Wasmtime.
const WASM_STACK: usize = 8 << 20;
/// Wasmtime does not check that the thread has the stack that it lets the guest use.
const THREAD_STACK: usize = 2 * WASM_STACK;

const NOT_STARTED: u8 = 125;
const TRAPPED: u8 = 134;

fn main() -> Result<ExitCode> {
    let guest = thread::Builder::new().stack_size(THREAD_STACK).spawn(|| {
        Options::parse(env::args().skip(1)).and_then(|options| run(&options)).unwrap_or_else(
            |error| {
                eprintln!("wasi-peer: {error:#}");
                NOT_STARTED
            },
        )
    })?;
    Ok(guest.join().map_or(ExitCode::FAILURE, ExitCode::from))
}

/// Returns the exit status, or an error if the guest never ran.
fn run(options: &Options) -> Result<u8> {
    let context = context(options)?;
    let mut config = Config::new();
    config.wasm_exceptions(true).max_wasm_stack(WASM_STACK).async_stack_size(THREAD_STACK);
    let engine = Engine::new(&config)?;
    let module = Module::from_file(&engine, &options.file)?;

    let mut linker = Linker::new(&engine);
    p1::add_to_linker_sync(&mut linker, |context| context)?;
    let mut store = Store::new(&engine, context);
    let instance = linker.instantiate(&mut store, &module)?;
    let start = instance.get_typed_func::<(), ()>(&mut store, "_start")?;

    let Err(error) = start.call(&mut store, ()) else { return Ok(0) };
    if let Some(&I32Exit(code)) = error.downcast_ref() {
        return Ok(code.try_into()?);
    }
    eprintln!("wasi-peer: {error:?}");
    Ok(TRAPPED)
}

fn context(options: &Options) -> Result<WasiP1Ctx> {
    let mut builder = WasiCtxBuilder::new();
    // As `wasmtime run` does. A directory takes the setting when it is opened, so it comes first.
    builder.allow_blocking_current_thread(true);
    builder.inherit_stdio().arg(&options.file).args(&options.args).envs(&options.env);
    for dir in &options.dirs {
        builder
            .preopened_dir(&dir.host, &dir.guest, dir.permissions)
            .with_context(|| format!("cannot open {}", dir.host))?;
    }
    Ok(builder.build_p1())
}
