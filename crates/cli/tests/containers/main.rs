//! `thinwall pack` and `thinwall-oci`. `cargo xtask cluster` tries them under the real containerd.

#[path = "../folder/mod.rs"]
mod folder;
mod images;
mod runtime;

const STEPS: &[u8] = include_bytes!("../../../../tests/steps/steps.wasm");
