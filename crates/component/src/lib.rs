//! Components for Thinwall, which runs each as one core module. This crate serves `thinwall`, and
//! can change in any release.
//!
//! `fuse` makes that module. Its imports are described in [`thinwall_abi::component`], and its
//! exports in [`exports`]. A custom section holds its [`World`]: the WIT types of both.

pub mod exports;
pub mod world;

pub use world::World;
