//! WASI preview1, as a Wasm layer over Thinwall's kernel interface.
//!
//! This is compiled to `wasi.wasm`, which `thinwall-wasi-layer` ships. With the feature `threads`
//! it is compiled to `wasi-threads.wasm`, which has a `state` and a `table` of its own.
//!
//! Each function checks where its results go before it does anything else, so
//! one that fails with `EFAULT` has had no effect.
#![no_std]
#![cfg(target_arch = "wasm32")]

extern crate alloc;

mod addresses;
mod attributes;
mod descriptor;
mod errno;
mod exports;
mod io;
mod listing;
mod lookup;
mod options;
mod paths;
mod poll;
mod preopens;
mod process;
#[cfg(not(feature = "threads"))]
mod snapshot;
mod sockets;
#[cfg(not(feature = "threads"))]
mod state;
#[cfg(not(feature = "threads"))]
mod table;
#[cfg(feature = "threads")]
mod threads;
mod wasi;
mod wasmedge;

use thinwall_wasi_common::{Address, Result, clock, resolve, settings, sys};

use crate::state::State;
#[cfg(feature = "threads")]
use crate::threads::{state, table};

/// A descriptor by the guest's number.
type Fd = usize;
