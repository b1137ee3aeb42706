//! The Linux interface as a WebAssembly guest sees it, binary-compatible with
//! [WALI](https://github.com/arjunr2/WALI).
//!
//! One table describes every [`Syscall`]: its parameters, the [`Kind`] of
//! each, and how far it is supported. Thinwall's imports, pointer checks,
//! traces and documentation all derive from that table, and so do the typed [`args`] of
//! each call, and the bindings in the `guest` module, which exists when this crate is built for
//! `wasm32`.
//!
//! ```
//! use thinwall_abi::{Kind, Syscall};
//!
//! let row = Syscall::from_name("read").unwrap();
//! assert_eq!(row.param_names(), ["fd", "buf", "count"]);
//! assert!(matches!(row.kinds()[1], Kind::BufferOut));
//! ```
//!
//! # Data model
//!
//! Pointers and `size_t` have 32 bits and `long` has 64. Constants and struct
//! layouts are those of Linux on x86-64, except for structs that hold a
//! pointer. A syscall is the import `SYS_<name>` of the module `wali`, and
//! returns an `i64`: its result, or a negated [`Errno`].
#![no_std]

#[cfg(feature = "boot")]
extern crate alloc;

pub mod args;
#[cfg(feature = "boot")]
#[doc(hidden)]
pub mod boot;
mod commands;
pub mod component;
pub mod consts;
mod errno;
mod kind;
pub mod layout;
mod names;
pub mod snapshot;
mod syscall;
mod table;

pub use commands::{Command, Commands};
pub use errno::Errno;
pub use kind::Kind;
pub use layout::Layout;
pub use names::Names;
pub use syscall::{ArgSource, Group, MAX_ARGS, Returns, Support, SyscallSet};
pub use table::Syscall;
#[cfg(target_arch = "wasm32")]
pub use table::{for_guest, guest};

/// The import module that holds the interface.
pub const MODULE: &str = "wali";

/// The import module through which a Wasm layer makes syscalls on its guest's data.
///
/// Whatever Linux accesses in place lies in the guest's memory: buffers, arrays of
/// `struct iovec`, and structs that the call only writes. Paths and all other
/// structs lie in the layer's.
pub const GUEST_MODULE: &str = "wali.guest";

/// The export `(align, size) -> address` by which a Wasm layer allocates in its guest's memory.
pub const ALLOC_EXPORT: &str = "cabi_alloc";

/// What precedes the number of a further memory that a guest exports for its Wasm layer. The first
/// is `memory`, and the second `memory#1`.
pub const MEMORY_EXPORT_PREFIX: &str = "memory#";

/// The export that Thinwall's passes make of a module's start function.
#[doc(hidden)]
pub const START_EXPORT: &str = "thinwall.start";

/// The export that they add to a Wasm layer, for the table through which it calls its accessors.
#[doc(hidden)]
pub const LAYER_TABLE_EXPORT: &str = "accessor table";

/// What precedes a syscall's name in the name of its import.
pub const IMPORT_PREFIX: &str = "SYS_";

/// The longest `#!` line that can precede a module, with its newline. Linux reads no more of one.
pub const MAX_SHEBANG: usize = 256;

/// Skips the `#!` line that makes a binary module executable. Any other bytes, such as those of a
/// script, are returned whole.
///
/// ```
/// use thinwall_abi::skip_shebang;
///
/// assert_eq!(skip_shebang(b"#!/bin/thinwall exec\n\0asm"), b"\0asm");
/// assert_eq!(skip_shebang(b"#!/bin/sh\nexit"), b"#!/bin/sh\nexit");
/// ```
pub fn skip_shebang(bytes: &[u8]) -> &[u8] {
    match bytes.iter().take(MAX_SHEBANG).position(|byte| *byte == b'\n') {
        Some(end) if bytes.starts_with(b"#!") && bytes[end..].starts_with(b"\n\0asm") => {
            &bytes[end + 1..]
        }
        _ => bytes,
    }
}
