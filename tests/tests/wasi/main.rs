//! WASI, tested through the public API.

mod commands;
mod confinement;
mod descriptors;
mod embedding;
mod files;
mod guest;
mod layer;
mod legacy_exceptions;
mod listeners;
mod poll;
mod preview1;
mod process;
mod reactors;
mod sockets;
mod streams;
mod subprocess;
mod threads;
mod tree;
mod twins;
mod wasip2;
mod wasmedge;
mod wild_arguments;
