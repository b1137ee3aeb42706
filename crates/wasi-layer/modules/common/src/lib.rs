//! What the modules for WASI preview1 and WASI 0.2 have in common.
//!
//! Each is a Wasm layer over Thinwall's kernel interface. Its state is in its own memory, where the
//! guest cannot reach it. It reaches the guest's memory through [`sys::guest`], and the world
//! through [`sys::linux`].
#![no_std]
#![cfg(target_arch = "wasm32")]
#![expect(
    missing_docs,
    clippy::len_without_is_empty,
    clippy::new_without_default,
    clippy::return_self_not_must_use,
    reason = "these lints are for an interface that is published"
)]

extern crate alloc;

/// Traps the guest, with a message as for `format!`.
#[macro_export]
macro_rules! trap {
    ($($message:tt)*) => { $crate::sys::runtime::fail(format_args!($($message)*)) };
}

pub mod clock;
pub mod dirent;
pub mod epoll;
pub mod resolve;
pub mod settings;
pub mod snapshot;
pub mod sockaddr;
pub mod sys;

/// Errors are Linux's until an exported function returns.
pub type Result<T = ()> = core::result::Result<T, thinwall_abi::Errno>;

/// An address in the guest's memory that has not been checked.
pub type Address = usize;
