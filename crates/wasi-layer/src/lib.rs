//! WASI preview1 for Wasmtime, as a sandboxed Wasm module over Thinwall's kernel.
//!
//! This crate ships that module and links it to a guest. It holds no WASI logic
//! itself, and works with your own engine, store and linker:
//!
//! ```
//! use thinwall_wasi_layer::{Context, Exit, Wasi};
//! use wasmtime::{Engine, Linker, Module, Store};
//!
//! let engine = Engine::default();
//! let module = Module::new(&engine, wat::parse_str(r#"(module
//!     (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
//!     (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
//!     (memory (export "memory") 1)
//!     (data (i32.const 0) "\08\00\00\00\06\00\00\00hello\n")
//!     (func (export "_start")
//!         (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16)))
//!         (call $exit (i32.const 7))))"#)?)?;
//!
//! let linked = Wasi::new(&engine)?.link(&Linker::new(&engine), &module, |context| context)?;
//! let mut store = Store::new(&engine, Context::builder().capture_stdout().build()?);
//! let instance = linked.instantiate(&mut store)?;
//!
//! let start = instance.get_typed_func::<(), ()>(&mut store, "_start")?;
//! let exit = start.call(&mut store, ()).unwrap_err();
//! assert_eq!(exit.downcast_ref(), Some(&Exit::Code(7)));
//! assert_eq!(store.data_mut().take_stdout(), b"hello\n");
//! # Ok::<(), wasmtime::Error>(())
//! ```
//!
//! A guest takes three instances, and a memory and a table besides its own. Allow
//! for that in a pooling allocator and in `StoreLimits`. The module runs on the
//! guest's fuel, and if a trap interrupts it, later WASI calls fail with
//! `ENOTRECOVERABLE`. Calls block the thread that makes them, until
//! [a timeout or a kill](WasiPre::supervise) if you want one.
//!
//! # Features
//!
//! - `compiler` (default): Cranelift, for [`Wasi::new`].

mod context;
mod grants;

use std::fmt;

pub use context::{Context, ContextBuilder};
#[doc(hidden)]
pub use grants::{Grants, Offer};
pub use thinwall_kernel_iface::{Error, Exit, KillHandle, Limit};
use thinwall_kernel_iface::{LayeredPre, WasmLayer};
use thinwall_memory::Prepared;
use wasmtime::{AsContextMut, Instance, Linker, Result, StoreContextMut};

/// The WASI module, as a binary for a [`WasmLayer`].
pub const MODULE_BYTES: &[u8] = include_bytes!("../wasi.wasm");

/// The same module for a guest with threads, whose instances share a memory.
#[doc(hidden)]
pub const THREADS_MODULE_BYTES: &[u8] = include_bytes!("../wasi-threads.wasm");

/// The module for WASI 0.2, whose guest is a component that has been fused into one core module.
pub const COMPONENT_MODULE_BYTES: &[u8] = include_bytes!("../wasi-component.wasm");

/// The module name under which a guest imports WASI's functions.
pub const IMPORT_MODULE: &str = "wasi_snapshot_preview1";

/// The WASI module, compiled for one engine. Make one and share it; clones are cheap.
#[derive(Clone, Debug)]
pub struct Wasi(WasmLayer);

/// A guest with its imports resolved, like Wasmtime's `InstancePre`. Clones are cheap.
pub struct WasiPre<T>(LayeredPre<T>);

impl Wasi {
    /// Compiles the module.
    #[cfg(feature = "compiler")]
    pub fn new(engine: &wasmtime::Engine) -> Result<Self> {
        WasmLayer::new(engine, MODULE_BYTES).map(Self)
    }

    /// Compiles the module for an engine that was configured with these memories.
    #[cfg(feature = "compiler")]
    pub fn with_memories(
        engine: &wasmtime::Engine,
        memories: &thinwall_memory::Memories,
    ) -> Result<Self> {
        let engine = engine.clone();
        let memories = memories.clone();
        WasmLayer::with_compiler(MODULE_BYTES, move |wasm| memories.compile(&engine, wasm))
            .map(Self)
    }

    /// Resolves the imports of `guest`, which is a `&Module` or a `&Prepared`.
    ///
    /// An import that `linker` defines comes from there, even a function of WASI's, so you can
    /// override some. `get` finds the [`Context`] in the store's data.
    pub fn link<T: 'static>(
        &self,
        linker: &Linker<T>,
        guest: impl Into<Prepared>,
        get: impl Fn(&mut T) -> &mut Context + Copy + Send + Sync + 'static,
    ) -> Result<WasiPre<T>> {
        self.0.link(linker, guest, move |data| &mut get(data).0).map(WasiPre)
    }
}

impl<T: 'static> WasiPre<T> {
    /// Makes an instance of the guest, in a store whose [`Context`] has had none yet.
    ///
    /// A start section cannot pass pointers to WASI, because Wasmtime runs it before
    /// the guest's memory is known. `thinwall-rewrite` defers that section, and
    /// this then runs it.
    pub fn instantiate(&self, mut store: impl AsContextMut<Data = T>) -> Result<Instance> {
        let instance = self.0.instantiate(&mut store)?;
        if let Some(start) = instance.get_func(&mut store, thinwall_rewrite::START_EXPORT) {
            self.supervise(store, instance, |store| start.call(store, &[], &mut []))?;
        }
        Ok(instance)
    }

    /// Runs `call`, in which you call exports of `instance`, so that the context's
    /// [timeout](ContextBuilder::timeout) and its [`KillHandle`] interrupt a blocked WASI call.
    ///
    /// Both also stop a guest that computes, if its module went through `thinwall-rewrite`. After a
    /// stop, the error downcasts to an [`Exit`], and so does that of every later use.
    pub fn supervise<R>(
        &self,
        store: impl AsContextMut<Data = T>,
        instance: Instance,
        call: impl FnOnce(StoreContextMut<'_, T>) -> Result<R>,
    ) -> Result<R> {
        self.0.supervise(store, instance, call)
    }
}

impl<T> Clone for WasiPre<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for WasiPre<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WasiPre").field(&self.0).finish()
    }
}
