//! Who runs the loads, and how each is set up.

use std::path::Path;

use thinwall::wasi::{Context, Wasi, WasiPre};
use thinwall::{Command, Mount, Runtime, Stdio};
use wasmtime::{Engine, Instance, InstancePre, Linker, Module, Store, WasmParams};
use wasmtime_wasi::p1::{self, WasiP1Ctx};
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

use crate::native::{Load, Native};

const REACTOR: &str = include_str!("loads.wat");

const HELLO: &str = r#"(module
    (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
    (memory (export "memory") 1)
    (data (i32.const 8) "\10\00\00\00\0d\00\00\00Hello, world\n")
    (func (export "_start")
        (if (call $write (i32.const 1) (i32.const 8) (i32.const 1) (i32.const 0))
            (then unreachable))
        (if (i32.ne (i32.load (i32.const 0)) (i32.const 13)) (then unreachable))))"#;

/// Runs a load so many times, and panics if any call fails.
pub(crate) type Runner = Box<dyn FnMut(&Load, u32)>;

#[derive(Clone, Copy)]
pub(crate) enum Contender {
    Native,
    /// Through `Runtime` and `Command`, with their defaults.
    Thinwall,
    /// The same, in a guest that has started a second thread, which sleeps.
    Threaded,
    /// `thinwall::wasi` in Wasmtime's default engine.
    Stock,
    /// wasmtime-wasi as it comes, which hands each file operation to another thread.
    Peer,
    /// wasmtime-wasi with `allow_blocking_current_thread`.
    BlockingPeer,
}

impl Contender {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Thinwall => "thinwall",
            Self::Threaded => "threaded",
            Self::Stock => "stock-engine",
            Self::Peer => "wasmtime-wasi",
            Self::BlockingPeer => "wasmtime-wasi-blocking",
        }
    }

    pub(crate) fn runner(self, folder: &Path) -> Runner {
        match self {
            Self::Native => {
                let native = Native::new(folder);
                Box::new(move |(_, run), count| run(&native, count))
            }
            Self::Thinwall | Self::Threaded => {
                let wat = if let Self::Threaded = self { &with_threads(REACTOR) } else { REACTOR };
                let mut instance = command(wat)
                    .max_descriptors(u32::MAX)
                    .mount(Mount::dir(folder, "/"))
                    .instantiate()
                    .unwrap();
                Box::new(move |(name, _), count| instance.call(name, count).unwrap())
            }
            Self::Stock => {
                let engine = Engine::default();
                let context = Context::builder()
                    .max_descriptors(u32::MAX)
                    .preopen(folder, "/")
                    .build()
                    .unwrap();
                let mut store = Store::new(&engine, context);
                let instance = link_stock(&engine, REACTOR).instantiate(&mut store).unwrap();
                reactor(store, instance)
            }
            Self::Peer | Self::BlockingPeer => {
                let engine = Engine::default();
                let mut builder = WasiCtxBuilder::new();
                // A directory takes this setting when it is opened, so it comes first.
                builder.allow_blocking_current_thread(matches!(self, Self::BlockingPeer));
                builder.preopened_dir(folder, "/", FsPerms::ReadWrite).unwrap();
                let mut store = Store::new(&engine, builder.build_p1());
                let instance = link_peer(&engine, REACTOR).instantiate(&mut store).unwrap();
                reactor(store, instance)
            }
        }
    }
}

/// Instantiates, runs and drops a small command, which was compiled and linked beforehand.
pub(crate) type Starter = Box<dyn Fn()>;

/// The peer comes first. Its two modes do not differ for a guest without files.
pub(crate) const STARTERS: [(Contender, fn() -> Starter); 4] = [
    (Contender::Peer, || {
        let engine = Engine::default();
        let linked = link_peer(&engine, HELLO);
        Box::new(move || {
            let mut store = Store::new(&engine, WasiCtxBuilder::new().build_p1());
            let instance = linked.instantiate(&mut store).unwrap();
            call(&mut store, instance, "_start", ());
        })
    }),
    (Contender::Thinwall, || {
        let command = command(HELLO);
        Box::new(move || assert_eq!(command.status().unwrap().code(), Some(0)))
    }),
    (Contender::Threaded, || {
        let command = command(&with_threads(HELLO));
        Box::new(move || assert_eq!(command.status().unwrap().code(), Some(0)))
    }),
    (Contender::Stock, || {
        let engine = Engine::default();
        let linked = link_stock(&engine, HELLO);
        Box::new(move || {
            let mut store = Store::new(&engine, Context::builder().build().unwrap());
            let instance = linked.instantiate(&mut store).unwrap();
            call(&mut store, instance, "_start", ());
        })
    }),
];

/// Gives a module a shared memory, and a start function that starts one thread.
fn with_threads(wat: &str) -> String {
    const MEMORY: &str = r#"(memory (export "memory") "#;
    const THREADS: &str = r#"(import "wasi" "thread-spawn" (func $spawn (param i32) (result i32)))
        (memory (export "memory") 4 65536 shared)
        (func (export "wasi_thread_start") (param i32 i32)
            (drop (memory.atomic.wait32 (i32.const 0x3f4) (i32.const 0) (i64.const -1))))
        (func $spawn_once
            (br_if 0 (i32.atomic.rmw.xchg (i32.const 0x3f0) (i32.const 1)))
            (if (i32.le_s (call $spawn (i32.const 0)) (i32.const 0)) (then unreachable)))
        (start $spawn_once)"#;

    let (before, rest) = wat.split_once(MEMORY).unwrap();
    format!("{before}{THREADS}{}", rest.split_once(')').unwrap().1)
}

pub(crate) fn command(wat: &str) -> Command {
    let mut command = Runtime::new().unwrap().load_bytes(wat).unwrap().command();
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn compile(engine: &Engine, wat: &str) -> Module {
    Module::new(engine, wat::parse_str(wat).unwrap()).unwrap()
}

fn link_stock(engine: &Engine, wat: &str) -> WasiPre<Context> {
    let (wasi, module) = (Wasi::new(engine).unwrap(), compile(engine, wat));
    wasi.link(&Linker::new(engine), &module, |context: &mut Context| context).unwrap()
}

fn link_peer(engine: &Engine, wat: &str) -> InstancePre<WasiP1Ctx> {
    let mut linker = Linker::new(engine);
    p1::add_to_linker_sync(&mut linker, |context| context).unwrap();
    linker.instantiate_pre(&compile(engine, wat)).unwrap()
}

fn reactor<T>(mut store: Store<T>, instance: Instance) -> Runner {
    call(&mut store, instance, "_initialize", ());
    Box::new(move |(name, _), count| call(&mut store, instance, name, count))
}

fn call<T, P: WasmParams>(store: &mut Store<T>, instance: Instance, name: &str, params: P) {
    instance.get_typed_func::<P, ()>(&mut *store, name).unwrap().call(store, params).unwrap();
}
