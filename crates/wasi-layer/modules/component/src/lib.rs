//! WASI 0.2, and the handles of a fused component, as a Wasm layer over Thinwall's kernel interface.
//!
//! This is compiled to `wasi-component.wasm`, which `thinwall-wasi-layer` ships.
//! [`thinwall_abi::component`] describes how it is called.
//!
//! [`exports`] lists the functions. Each takes and returns Rust values, which [`canon`] lifts from
//! the guest and lowers into it. A resource is an `Rc`, and a child holds one of its parent. All
//! state is in statics that need no setting up, so a guest pays only for what it uses.
#![no_std]
#![cfg(target_arch = "wasm32")]

extern crate alloc;
#[macro_use(trap)]
extern crate thinwall_wasi_common;

mod canon;
mod cli;
mod clocks;
mod exports;
mod fd;
mod filesystem;
mod io;
mod random;
mod snapshot;
mod sockets;
mod sys;

use core::cell::OnceCell;

use thinwall_wasi_common::settings::Settings;
use thinwall_wasi_common::sys::runtime::Global;

fn settings() -> &'static Settings {
    static SETTINGS: Global<OnceCell<Settings>> = Global::new(OnceCell::new());

    SETTINGS.get_or_init(|| infallible("reading the settings", Settings::load()))
}

/// The outcome of a step for which WASI has no error. Traps if it has failed all the same, as when
/// a layer denies a syscall.
#[inline(always)]
fn infallible<T>(step: &str, outcome: thinwall_wasi_common::Result<T>) -> T {
    outcome.unwrap_or_else(|errno| {
        trap!("{step} failed with {errno}, and WASI 0.2 has no error for that")
    })
}
