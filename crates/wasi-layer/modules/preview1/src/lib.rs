//! WASI preview1, as a Wasm layer over Thinwall's kernel interface.
//!
//! This is compiled to `wasi.wasm`, which `thinwall-wasi-layer` ships.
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
mod process;
mod sockets;
mod table;
mod wasi;
mod wasmedge;

use alloc::vec::Vec;

use thinwall_wasi_common::{Address, Result, epoll, resolve, settings, sys};

use crate::epoll::Epoll;
use crate::listing::Listing;
use crate::settings::Settings;
use crate::sys::linux::PollFd;
use crate::table::Table;

/// A descriptor by the guest's number.
type Fd = usize;

#[global_allocator]
static HEAP: sys::runtime::Heap = sys::runtime::Heap;

struct State {
    settings: Settings,
    table: Table,
    listing: Listing,
    /// Room for the argument of `ppoll`.
    polled: Vec<PollFd>,
    epoll: Epoll,
}

impl State {
    #[cold]
    fn new() -> Result<Self> {
        let settings = Settings::load()?;
        let table = Table::new(&settings)?;
        let (listing, polled, epoll) = Default::default();
        Ok(Self { settings, table, listing, polled, epoll })
    }
}
