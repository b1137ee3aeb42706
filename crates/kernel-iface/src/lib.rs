//! Linux syscalls as Wasmtime imports, binary-compatible with
//! [WALI](https://github.com/arjunr2/WALI).
//!
//! This crate works in any Wasmtime embedding: keep a [`Kernel`] in the store,
//! call [`add_to_linker`], and [`spawn`](spawn()) the instance.
//!
//! ```
//! use thinwall_kernel_iface::{Exit, Kernel, add_to_linker, spawn};
//! use wasmtime::{Engine, Linker, Module, Store};
//!
//! let engine = Engine::default();
//! let module = Module::new(&engine, wat::parse_str(r#"(module
//!     (import "wali" "SYS_exit_group" (func $exit (param i32) (result i64)))
//!     (func (export "_start") (drop (call $exit (i32.const 7)))))"#)?)?;
//!
//! let mut linker = Linker::new(&engine);
//! add_to_linker(&mut linker, |kernel| kernel)?;
//! let mut store = Store::new(&engine, Kernel::builder().inherit_stdio().build()?);
//! let instance = linker.instantiate(&mut store, &module)?;
//!
//! let (exit, _store) = spawn(store, instance, |kernel| kernel)?.join();
//! assert_eq!(exit?, Exit::Code(7));
//! # Ok::<(), wasmtime::Error>(())
//! ```
//!
//! A guest with these imports has the authority of the user who runs the host,
//! less what its [layers](Layer) take away. It is kept from the host's memory
//! and open files, but this is not a sandbox for hostile code.
//!
//! Put a program through `thinwall-rewrite` first, so that it can be stopped while it
//! computes, and so that `longjmp` and signal handlers work. For threads too, make its
//! instance with [`instantiate_with_threads`].
//!
//! To call a guest's exports yourself, and still have a timeout or a kill stop
//! it, do so inside [`supervise`](supervise()).
//!
//! To give a guest another interface on top of this one, as `thinwall-wasi-layer`
//! does, write a [`WasmLayer`].
//!
//! # Features
//!
//! - `compiler`: Cranelift, for `WasmLayer::new`.
//!
//! # Signals
//!
//! The first use installs handlers for the whole process:
//!
//! - for `SIGSEGV` and `SIGBUS`, to survive a guest's bad pointers. Any other
//!   fault goes to the handler that was there before. A handler that you
//!   install later must pass on what it does not recognise, as for Wasmtime.
//! - for two real-time signals that have no handler yet, to interrupt and to stop
//!   a guest: `SIGRTMAX - 4` and `- 5`, or the next lower ones that are free.
//! - for `SIGPIPE` and `SIGXFSZ`, if they would kill the process. They still do,
//!   unless it is a guest's write that raises them.

mod atomics;
mod builder;
mod errors;
mod faults;
mod import;
mod instance;
mod kernel;
mod layer_memory;
mod limits;
mod link;
mod memory;
mod preempt;
mod signals;
mod spawn;
mod supervise;
mod support;
mod syscalls;
mod threads;
mod wasm_layer;

pub use builder::KernelBuilder;
pub use kernel::Kernel;
pub use link::{add_imports_to_linker, add_to_linker};
pub use spawn::{Guest, spawn};
pub use supervise::supervise;
pub use thinwall_kernel::run::Signaller;
pub use thinwall_kernel::{
    Arg, Buffer, Call, Counters, Descriptor, Errno, Error, Exit, FunctionCall, KillHandle, Layer,
    LayerFn, LayerStates, Limit, Lookup, Message, NativeRefusal, Next, Refusals, Setup, Startup,
    Syscall, SyscallSet, Times, UnlockedStderr, Usage, Value, is_stopping, layer_fn,
    write_until_stopped,
};
pub use threads::instantiate_with_threads;
pub use wasm_layer::{LayeredPre, WasmLayer};

/// What the crate `thinwall` builds its runtime from. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::errors::{note_failed_import, unwind_error};
    pub use crate::faults::signal_of;
    pub use crate::instance::StoreInstance;
    pub use crate::limits::{TableLimiter, account, layer_account};
    pub use crate::link::provides;
    pub use crate::memory::ExportedMemory;
    pub use crate::supervise::SupervisedCalls;
    pub use crate::support::reads_environment_file;
    pub use crate::threads::{StoreLoader, set_loader};
    pub use crate::wasm_layer::snapshot::{LayerInstance, LayerState, Paused};
}
