//! WASI preview1, as a Wasm layer over Thinwall's kernel interface.
//!
//! This is compiled to `wasi.wasm`, which `thinwall-wasi-layer` ships. Its state
//! is in its own memory, where the guest cannot reach it. It reaches the guest's
//! memory through [`sys::guest`], and the world through [`sys::linux`].
//!
//! Each function checks where its results go before it does anything else, so
//! one that fails with `EFAULT` has had no effect.
#![no_std]
#![cfg(target_arch = "wasm32")]

extern crate alloc;

mod addresses;
mod attributes;
mod descriptor;
mod epoll;
mod errno;
mod exports;
mod io;
mod listing;
mod lookup;
mod options;
mod paths;
mod poll;
mod process;
mod resolve;
mod settings;
mod sockets;
mod sys;
mod table;
mod wasi;
mod wasmedge;

use alloc::vec::Vec;

use thinwall_abi::Errno;

use crate::epoll::Epoll;
use crate::listing::Listing;
use crate::settings::Settings;
use crate::sys::linux::PollFd;
use crate::table::Table;

/// Errors are Linux's until a function returns; see [`errno`].
type Result<T = ()> = core::result::Result<T, Errno>;

/// An address in the guest's memory that has not been checked.
type Address = usize;

/// A descriptor by the guest's number.
type Fd = usize;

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
