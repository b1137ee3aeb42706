//! Linear memories for Wasmtime, with a choice of five [bounds-check
//! strategies](Bounds), a pool, and huge pages.
//!
//! This crate works in any Wasmtime embedding. Let it configure the engine, and
//! compile and instantiate modules through it:
//!
//! ```
//! use thinwall_memory::{Bounds, Memories};
//! use wasmtime::{Config, Engine, Linker, Store};
//!
//! let mut config = Config::new();
//! let memories = Memories::builder().bounds(Bounds::Trap).max_memory(64 << 20).configure(&mut config)?;
//! let engine = Engine::new(&config)?;
//!
//! let wasm = wat::parse_str(r#"(module (memory (export "memory") 1))"#)?;
//! let linked = memories.compile(&engine, &wasm)?.link(&Linker::new(&engine))?;
//! let mut store = Store::new(&engine, ());
//! let instance = linked.instantiate(&mut store)?;
//! # assert!(instance.get_memory(&mut store, "memory").is_some());
//! # Ok::<(), wasmtime::Error>(())
//! ```
//!
//! Except under [`Bounds::Clamp`], Wasmtime's own `Module::new` and
//! `Linker::instantiate` work too, but copy the module's data into each instance.
//!
//! The strategy applies to the memories that a module defines, shared ones
//! included. Wasmtime makes those of `Memory::new` and `SharedMemory::new` itself.
//!
//! # Features
//!
//! - `compiler` (default): Cranelift, for [`Memories::compile`].
//! - `uffd` (default): the strategy [`Bounds::Uffd`].

mod account;
mod arena;
mod bounds;
mod creator;
mod error;
mod extras;
mod memories;
mod pool;
mod prepared;
mod registry;
mod resident;
mod sys;

pub use account::{Account, Purpose};
pub use bounds::Bounds;
pub use error::Error;
pub use memories::{Memories, MemoriesBuilder};
#[cfg(feature = "compiler")]
#[doc(hidden)]
pub use prepared::Rewritten;
pub use prepared::{Linked, Prepared};
pub use registry::{after_fork, never_moves, take_over};
