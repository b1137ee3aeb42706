//! Runs WebAssembly programs on a thin, checked interface to Linux.
//!
//! A [`Runtime`] loads a [`Program`], from which you make a [`Command`] and run
//! it much as you would with [`std::process`].
//!
//! ```
//! use thinwall::{Isolation, Runtime};
//!
//! let program = Runtime::new()?.load_bytes(r#"(module
//!     (import "wali" "SYS_write" (func $write (param i32 i32 i32) (result i64)))
//!     (memory (export "memory") 1)
//!     (data (i32.const 16) "hello\n")
//!     (func (export "_start")
//!         (drop (call $write (i32.const 1) (i32.const 16) (i32.const 6)))))"#)?;
//!
//! let output = program.command().linux(Isolation::Thread).output()?;
//! assert!(output.status.success());
//! assert_eq!(output.stdout, b"hello\n");
//! # Ok::<(), thinwall::Error>(())
//! ```
//!
//! A WASI guest is recognised by its imports, and gets only the directories that
//! you [`Mount`], which can also be [files of your own](fs::FileSystem). To call a guest's functions, make an [`Instance`].
//!
//! A component for WASI 0.2 loads and runs in the same way. [`Instance::call_typed`] and
//! [`Command::host_fn_typed`] pass it Rust values.
//!
//! For a fresh instance on each request, see [`functions`]. To skip a guest's start-up, run it from a
//! [snapshot](Command::snapshot).
//!
//! A [timeout](Command::timeout) stops a guest whether it computes or is blocked, and
//! its [`Usage`] says what it took and which [`Limit`]s it hit.
//!
//! To watch, change or answer a guest's syscalls, take one of the [`layers`] or
//! write a [`Layer`]. To use
//! Thinwall's parts in a Wasmtime embedding of your own, see [`wasi`], [`kernel`],
//! [`memory`] and [`rewrite`].
//!
//! # Features
//!
//! - `compiler` (default): Cranelift, and the compile cache. Without it,
//!   only [`Runtime::load_precompiled`] works.
//! - `cross`: precompiling for the other architectures.
//! - `gzip`, `zstd` and `zip`: archives of those kinds, for a [`Tar`].
//! - `html` (default): `Profile::to_html`, a profile as a page with charts.
//! - `tokio`: the methods that end in `_async`, and `functions::Dispatcher`.
//! - `uffd` (default): the strategy [`Bounds::Uffd`].
//!
//! # Compatibility
//!
//! This needs Rust 1.95, and Linux 5.13 with glibc on x86-64, aarch64 or riscv64. Wasmtime's types appear
//! in the API, so take them from [`wasmtime`] here. Items that are hidden from this documentation
//! are for Thinwall's own crates, and can change in any release.

#[cfg(feature = "tokio")]
mod asynchronous;
mod command;
mod component;
mod error;
pub mod functions;
mod fused;
mod guest;
mod host;
pub mod inspect;
mod message;
mod native;
mod program;
mod run;
mod runtime;
mod sets;
mod snapshot;
mod status;
mod stdio;
mod subprocess;
mod trap;
#[cfg(feature = "unikernel")]
#[doc(hidden)]
pub mod unikernel;
mod waiter;

#[cfg(feature = "tokio")]
pub use asynchronous::{AsyncChild, AsyncHostFn};
pub use command::{Command, Isolation};
pub use error::Error;
pub use host::{Host, HostFn};
pub use inspect::Inspection;
pub use program::Program;
pub use run::child::Child;
pub use run::instance::Instance;
#[cfg(feature = "compiler")]
pub use runtime::{Backend, Cpu, Target};
pub use runtime::{Runtime, RuntimeBuilder};
pub use status::{ExitStatus, Output};
pub use stdio::Stdio;
pub use thinwall_abi as abi;
pub use thinwall_component::values::{Resource, ResourceError, Resources};
pub use thinwall_kernel::fs;
pub use thinwall_kernel_iface as kernel;
pub use thinwall_kernel_iface::{
    Call, Errno, KillHandle, Layer, Limit, Next, Setup, Syscall, SyscallSet, Usage, WasmLayer,
    layer_fn,
};
pub use thinwall_layers as layers;
pub use thinwall_layers::{Mount, Scratch, Tar};
pub use thinwall_memory as memory;
pub use thinwall_memory::Bounds;
pub use thinwall_rewrite as rewrite;
#[cfg(feature = "compiler")]
pub use thinwall_translate::Package;
pub use thinwall_wasi_layer as wasi;
pub use trap::Trap;
pub use wasmtime;

/// What Thinwall's own tests use. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::native::{Library, NativeInstance};
    #[cfg(feature = "compiler")]
    pub use crate::runtime::accesses;
}
