//! Ready-made [layers](thinwall_kernel::Layer).
//!
//! | To | Use |
//! |---|---|
//! | Refuse syscalls and network addresses | [`Policy`], which a [`Recorder`] can write from a run |
//! | See each call | [`Trace`] |
//! | Test how a guest copes with failures | [`Faults`] |
//! | Find where the time goes | [`Profiler`] |
//! | Give a guest files | A [`Mount`] of a directory, a [`Tar`] or a [`Scratch`] |
//!
//! All but the mounts implement `Layer`, and so are also examples for a layer of your own.
//!
//! # Features
//!
//! - `gzip`, `zstd` and `zip`: archives of those kinds, for a [`Tar`].
//! - `html` (default): `Profile::to_html`, a profile as a page with charts.

mod calls;
mod error;
mod faults;
mod forking;
mod mount;
mod packing;
mod policy;
mod profile;
mod tar;
mod trace;

pub use calls::Calls;
pub use error::Error;
pub use faults::{Fault, Faults, Injected};
pub use mount::Mount;
pub use policy::{Endpoints, Policy, Recorded, Recorder, Violations};
pub use profile::{Breakdown, Finding, Profile, Profiler, Samples, StartupTimes, Statistics};
pub use thinwall_kernel::fs::Scratch;
pub use trace::Trace;

pub use self::tar::{Tar, TarBuilder};

/// What Thinwall's other crates build on. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::packing::{PackedLayers, Packer, Relays, Unpacked};
}
