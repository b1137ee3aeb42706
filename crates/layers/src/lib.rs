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
//! Each implements `Layer`, and so is also an example for a layer of your own.
//!
//! # Features
//!
//! - `html` (default): `Profile::to_html`, a profile as a page with charts.

mod calls;
mod error;
mod faults;
mod forking;
mod mount;
mod packing;
mod policy;
mod profile;
mod scratch;
mod tar;
mod trace;

pub use calls::Calls;
pub use error::Error;
pub use faults::{Fault, Faults, Injected};
pub use mount::Mount;
pub use policy::{Endpoints, Policy, Recorded, Recorder, Violations};
pub use profile::{Breakdown, Finding, Profile, Profiler, Samples, StartupTimes, Statistics};
pub use scratch::Scratch;
pub use trace::Trace;

pub use self::tar::{Tar, TarBuilder};

/// What Thinwall's other crates build on. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::mount::{Preopen, mount_for_linux, mount_for_wasi};
    pub use crate::packing::{PackedLayers, Packer, Relays, Unpacked};
}
