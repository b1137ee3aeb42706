//! Components for Thinwall, which runs each as one core module. This crate serves `thinwall`, and
//! can change in any release.
//!
//! `fuse` makes that module. Its imports are described in [`thinwall_abi::component`], and its
//! exports in [`exports`]. A custom section holds its [`World`]: the WIT types of both. By those,
//! [`values`] passes it the embedder's.

pub mod exports;
#[cfg(feature = "fuse")]
pub mod fuse;
pub mod names;
pub mod values;
pub mod world;

pub use world::World;

pub use thinwall_abi::component::TRAP;

/// Changes with the source that writes a fused module, for the key of a cache.
pub const FINGERPRINT: u64 = fingerprint(&[
    thinwall_abi::component::SOURCE,
    include_bytes!("exports.rs"),
    include_bytes!("fuse/describe.rs"),
    include_bytes!("fuse/glue.rs"),
    include_bytes!("fuse/instance.rs"),
    include_bytes!("fuse/link.rs"),
    include_bytes!("fuse/mod.rs"),
    include_bytes!("fuse/output.rs"),
    include_bytes!("fuse/transcode.wat"),
    include_bytes!("lib.rs"),
    include_bytes!("world.rs"),
]);

const fn fingerprint(mut files: &[&[u8]]) -> u64 {
    let mut hash = 0_u64;
    while let [file, later @ ..] = files {
        let mut bytes = *file;
        while let [byte, rest @ ..] = bytes {
            hash = hash.wrapping_mul(0x100_0000_01b3) ^ *byte as u64;
            bytes = rest;
        }
        files = later;
    }
    hash
}
