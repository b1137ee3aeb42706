//! `wasi-peer run [OPTIONS] FILE [ARG]...` runs a WASI command on stock wasmtime-wasi: a module of
//! preview1, or a component of 0.2.
//!
//! It takes some options as `thinwall run` does, and has the same exit statuses, so that
//! `cargo xtask conformance` can give both one command line and compare them.

mod options;

use std::process::{self, ExitCode};
use std::{env, fs, future, thread};

use thinwall::wasmtime::component::{self, Component, ResourceTable};
use thinwall::wasmtime::error::Context;
use thinwall::wasmtime::{Config, Engine, Linker, Module, Result, Store};
use wasmtime_wasi::p2::bindings::sync::Command;
use wasmtime_wasi::sockets::SocketAddrUse;
use wasmtime_wasi::{I32Exit, WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView, p1, p2};

use crate::options::Options;

/// What Go's own script for running its tests asks of Wasmtime.
const WASM_STACK: usize = 8 << 20;
/// Wasmtime does not check that the thread has the stack that it lets the guest use.
const THREAD_STACK: usize = 2 * WASM_STACK;

const TIMED_OUT: i32 = 124;
const NOT_STARTED: u8 = 125;
const TRAPPED: u8 = 134;

/// Runs an instance, and returns its exit status.
type Start = Box<dyn FnOnce() -> Result<u8>>;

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
    let mut builder = context(options)?;
    let mut config = Config::new();
    config.wasm_exceptions(true).max_wasm_stack(WASM_STACK).async_stack_size(THREAD_STACK);
    let engine = Engine::new(&config)?;
    let wasm = fs::read(&options.file).with_context(|| format!("cannot read {}", options.file))?;
    let start = if wasmparser::Parser::is_component(&wasm) {
        instantiate_component(&engine, &wasm, &mut builder)?
    } else {
        instantiate_module(&engine, &wasm, &mut builder)?
    };

    if let Some(timeout) = options.timeout {
        thread::spawn(move || {
            thread::sleep(timeout);
            process::exit(TIMED_OUT);
        });
    }
    start().or_else(|error| {
        if let Some(&I32Exit(code)) = error.downcast_ref() {
            return Ok(code.try_into()?);
        }
        eprintln!("wasi-peer: {error:?}");
        Ok(TRAPPED)
    })
}

fn instantiate_module(engine: &Engine, wasm: &[u8], wasi: &mut WasiCtxBuilder) -> Result<Start> {
    let mut linker = Linker::new(engine);
    p1::add_to_linker_sync(&mut linker, |context| context)?;
    let mut store = Store::new(engine, wasi.build_p1());
    let instance = linker.instantiate(&mut store, &Module::new(engine, wasm)?)?;
    let start = instance.get_typed_func::<(), ()>(&mut store, "_start")?;
    Ok(Box::new(move || start.call(&mut store, ()).map(|()| 0)))
}

fn instantiate_component(engine: &Engine, wasm: &[u8], wasi: &mut WasiCtxBuilder) -> Result<Start> {
    struct Host(WasiCtx, ResourceTable);

    impl WasiView for Host {
        fn ctx(&mut self) -> WasiCtxView<'_> {
            WasiCtxView { ctx: &mut self.0, table: &mut self.1 }
        }
    }

    let mut linker = component::Linker::new(engine);
    p2::add_to_linker_sync(&mut linker)?;
    let mut store = Store::new(engine, Host(wasi.build(), ResourceTable::new()));
    let command = Command::instantiate(&mut store, &Component::new(engine, wasm)?, &linker)?;
    Ok(Box::new(move || Ok(command.wasi_cli_run().call_run(&mut store)?.is_err().into())))
}

fn context(options: &Options) -> Result<WasiCtxBuilder> {
    let mut builder = WasiCtxBuilder::new();
    // As `wasmtime run` does. A directory takes the setting when it is opened, so it comes first.
    builder.allow_blocking_current_thread(true);
    builder.inherit_stdio().envs(&options.env);
    builder.arg(options.argv0.as_ref().unwrap_or(&options.file)).args(&options.args);
    for dir in &options.dirs {
        builder
            .preopened_dir(&dir.host, &dir.guest, dir.permissions)
            .with_context(|| format!("cannot open {}", dir.host))?;
    }

    let nets = options.nets.clone();
    builder.allow_tcp(!nets.is_empty()).allow_udp(!nets.is_empty());
    builder.allow_ip_name_lookup(options.has_names).socket_addr_check(move |address, purpose| {
        // Thinwall checks neither who calls the guest, nor binding to port 0.
        let is_exempt = match purpose {
            SocketAddrUse::TcpAccept | SocketAddrUse::UdpReceive => true,
            SocketAddrUse::TcpBind | SocketAddrUse::UdpBind => address.port() == 0,
            _ => false,
        };
        Box::pin(future::ready(is_exempt || nets.iter().any(|net| net.contains(&address.ip()))))
    });
    Ok(builder)
}
