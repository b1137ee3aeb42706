//! Containers for Thinwall: the runtime `thinwall-oci`, and the [images](image) of `thinwall pack`.
//!
//! The runtime takes runc's command line, and always ends by executing runc. If the process to start
//! is a module, it first has that compiled on the node, and puts `thinwall container-run` in front:
//!
//! ```text
//! containerd ─> thinwall-oci ─> runc ─> thinwall container-run ─> the guest
//!                    │                            ^
//!                    ├─ the node's cache ─────────┘  a sealed copy, by descriptor
//!                    └─ thinwall container-compile   confined, if the cache lacks it
//! ```
//!
//! It does not link Wasmtime, since it also stands before each of runc's other commands. The package
//! `thinwall-cli` installs it, and nothing here is a stable interface.

mod annotations;
mod code;
pub mod image;
mod rootfs;
mod runc;
mod runtime;
mod spec;

pub use runtime::main;

/// Where a container has the cache for the modules that its Linux guests execute.
pub const CONTAINER_CACHE: &str = "/.thinwall/cache";

/// The variable by which an image asks for the Linux interface. That gives it nothing which a native
/// program in the image would not have.
const LINUX_VARIABLE: &str = "THINWALL_LINUX=1";
