//! The ready-made layers and the mounts, each under every kind of guest.

mod actors;
mod archives;
mod confinement;
mod faults;
#[expect(dead_code, reason = "the tests of WASI use the rest")]
#[path = "../wasi/guest.rs"]
mod guest;
mod members;
mod network;
mod policy;
#[expect(dead_code, reason = "the tests of WASI use the rest")]
#[path = "../wasi/preview1.rs"]
mod preview1;
mod profile;
mod races;
mod remote;
mod scratch;
mod stack;
mod tar;
mod trace;
#[path = "../wasi/tree.rs"]
mod tree;
mod wasm;
