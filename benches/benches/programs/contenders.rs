//! The ways to run a program's load.

use std::fs;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::time::{ClockId, clock_gettime};
use thinwall::{Backend, Bounds, Runtime, Stdio};
use thinwall_benches::programs::Build;
use wasmtime::{Config, Engine, Linker, Module, Store};
use wasmtime_wasi::{WasiCtxBuilder, p1};

use crate::precompiled::precompiled;
use crate::wasmer;

/// Runs the load, and returns the answer and the CPU time that it took.
pub(crate) type Runner = Box<dyn FnMut() -> (u64, Duration)>;

#[derive(Clone, Copy)]
pub(crate) enum Contender {
    Native,
    Stock,
    /// Stock Wasmtime once more. Its distance from the first is the error of the method.
    Control,
    Epochs,
    Wasmer,
    Thinwall,
    Timeout,
    /// Precompiled, and with a timeout.
    Backend(Backend),
    /// `safe-rust` under the strategy trap, and so hardened against Spectre.
    Hardened,
}

impl Contender {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Stock => "stock",
            Self::Control => "control",
            Self::Epochs => "epochs",
            Self::Wasmer => "wasmer",
            Self::Thinwall => "thinwall",
            Self::Timeout => "timeout",
            Self::Backend(backend) => backend.name(),
            Self::Hardened => "hardened",
        }
    }

    /// Links the program in one layout, and compiles it.
    pub(crate) fn runner(self, build: &Build, layout: usize, load: &str) -> Result<Runner> {
        let wasm = || Ok::<_, anyhow::Error>(fs::read(build.reactor(layout)?)?);
        let stock = |config: &Config| stock(config, &wasm()?, load).map_err(|it| anyhow!("{it:#}"));
        let mut options = Runtime::builder();
        // Stock Wasmtime has no huge pages, and they could hide what a timeout costs.
        options.huge_pages(false);
        let program = match self {
            Self::Native => {
                let mut native = build.native(layout)?;
                return Ok(timed(move || native.run()));
            }
            Self::Stock | Self::Control => return stock(&Config::new()),
            Self::Epochs => return stock(Config::new().epoch_interruption(true)),
            Self::Wasmer => return wasmer::runner(&build.command()?, load),
            Self::Thinwall | Self::Timeout => options.build()?.load_bytes(wasm()?)?,
            Self::Backend(backend) => precompiled(&options, backend, &wasm()?)?,
            Self::Hardened => {
                precompiled(options.bounds(Bounds::Trap), Backend::SafeRust, &wasm()?)?
            }
        };
        let mut command = program.command();
        if !matches!(self, Self::Thinwall) {
            command.timeout(Duration::from_secs(60));
        }
        let mut instance = command.stderr(Stdio::inherit()).instantiate()?;
        let address = instance.call("reserve", u32::try_from(load.len())?)?;
        instance.write(address, load.as_bytes())?;
        Ok(timed(move || instance.call("run", ()).unwrap()))
    }
}

/// The time is that of the whole process, so that a thread which keeps time counts too.
fn timed(mut run: impl FnMut() -> u64 + 'static) -> Runner {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    Box::new(move || {
        let start = cpu_time();
        (run(), cpu_time() - start)
    })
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
    Ok(timed(move || run.call(&mut store, ()).unwrap()))
}
