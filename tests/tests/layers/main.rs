//! The ready-made layers, each under every kind of guest.

#[expect(dead_code, reason = "the tests of mounts use the rest")]
mod actors;
mod faults;
#[expect(dead_code, reason = "the tests of WASI use the rest")]
#[path = "../wasi/guest.rs"]
mod guest;
mod network;
mod policy;
#[expect(dead_code, reason = "the tests of WASI use the rest")]
#[path = "../wasi/preview1.rs"]
mod preview1;
mod profile;
mod races;
#[expect(dead_code, reason = "the tests of mounts use the rest")]
mod remote;
mod stack;
mod trace;
#[path = "../wasi/tree.rs"]
mod tree;
mod wasm;
