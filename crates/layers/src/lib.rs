//! Ready-made [layers](thinwall_kernel_iface::Layer).
//!
//! They use nothing but the public API, so each is also an example of what a
//! layer of your own can do.

mod trace;

pub use trace::Trace;
