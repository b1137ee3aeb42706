//! The ways to run a program's load.

use std::fs;
use std::time::Duration;

use anyhow::{Result, anyhow};
use thinwall::{Runtime, Stdio};
use thinwall_benches::programs::Build;
use wasmtime::{Config, Engine, Linker, Module, Store};
use wasmtime_wasi::{WasiCtxBuilder, p1};

/// Runs the load, and returns the answer.
pub(crate) type Runner = Box<dyn FnMut() -> u64>;

/// The first is the baseline.
pub(crate) const NAMES: [&str; 6] = ["stock", "native", "control", "epochs", "thinwall", "timeout"];
pub(crate) const NATIVE: usize = 1;

/// Links the program in one layout, and compiles it for each of [`NAMES`].
pub(crate) fn runners(build: &Build, layout: usize, load: &str) -> Result<[Runner; NAMES.len()]> {
    let wasm = fs::read(build.reactor(layout)?)?;
    let mut native = build.native(layout)?;
    let stock = |config: &Config| stock(config, &wasm, load).map_err(|error| anyhow!("{error:#}"));
    Ok([
        stock(&Config::new())?,
        Box::new(move || native.run()),
        stock(&Config::new())?,
        stock(Config::new().epoch_interruption(true))?,
        thinwall(None, &wasm, load)?,
        thinwall(Some(Duration::from_secs(60)), &wasm, load)?,
    ])
}

fn stock(config: &Config, wasm: &[u8], load: &str) -> wasmtime::Result<Runner> {
    let engine = Engine::new(config)?;
    let mut linker = Linker::new(&engine);
    p1::add_to_linker_sync(&mut linker, |context| context)?;
    let context =
        WasiCtxBuilder::new().allow_blocking_current_thread(true).inherit_stderr().build_p1();
    let mut store = Store::new(&engine, context);
    // Nothing advances the epoch, which is the best case for it.
    store.set_epoch_deadline(1);

    let instance = linker.instantiate(&mut store, &Module::new(&engine, wasm)?)?;
    instance.get_typed_func::<(), ()>(&mut store, "_initialize")?.call(&mut store, ())?;
    let reserve = instance.get_typed_func::<u32, u32>(&mut store, "reserve")?;
    let address = reserve.call(&mut store, load.len().try_into()?)?;
    let memory = instance.get_memory(&mut store, "memory").unwrap();
    memory.write(&mut store, address as usize, load.as_bytes())?;
    let run = instance.get_typed_func(&mut store, "run")?;
    Ok(Box::new(move || run.call(&mut store, ()).unwrap()))
}

fn thinwall(timeout: Option<Duration>, wasm: &[u8], load: &str) -> Result<Runner> {
    // Stock Wasmtime has no huge pages, and they could hide what a timeout costs.
    let mut command = Runtime::builder().huge_pages(false).build()?.load_bytes(wasm)?.command();
    command.stderr(Stdio::inherit());
    if let Some(timeout) = timeout {
        command.timeout(timeout);
    }
    let mut instance = command.instantiate()?;
    let address = instance.call("reserve", u32::try_from(load.len())?)?;
    instance.write(address, load.as_bytes())?;
    Ok(Box::new(move || instance.call("run", ()).unwrap()))
}
