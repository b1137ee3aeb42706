//! The async ways to run a guest.
//!
//! A guest always runs on a thread of Thinwall's, through the same code as under
//! the blocking API. So it needs no yield points, and its syscalls may block.

mod child;
mod command;
mod host;
mod instance;
mod job;
mod workers;

pub use child::AsyncChild;
pub use host::AsyncHostFn;
pub(crate) use job::Job;
