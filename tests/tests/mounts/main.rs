//! Mounts and the resolver, each under every kind of guest.

#[path = "../layers/actors.rs"]
mod actors;
mod archives;
mod confinement;
#[expect(dead_code, reason = "the tests of WASI use the rest")]
#[path = "../wasi/guest.rs"]
mod guest;
mod members;
mod namespace;
mod native;
mod overlay;
#[expect(dead_code, reason = "the tests of WASI use the rest")]
#[path = "../wasi/preview1.rs"]
mod preview1;
mod processes;
mod procfs;
#[path = "../layers/remote.rs"]
mod remote;
mod root;
mod scratch;
mod swapping;
mod tar;
#[path = "../wasi/tree.rs"]
mod tree;
