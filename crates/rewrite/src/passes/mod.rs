//! The passes, one to a file or folder.

mod bulk;
mod casts;
mod checks;
mod clamp;
mod flush;
mod function;
mod image;
mod legacy_exceptions;
mod longjmp;
mod polls;
mod signals;
mod stack;
mod start;
mod threads;
mod waits;

pub(crate) use bulk::bulk;
pub(crate) use casts::casts;
pub(crate) use checks::{checks, wrap_indirect_imports};
pub(crate) use clamp::clamp;
pub(crate) use flush::flush;
pub(crate) use function::function;
pub use image::Image;
pub(crate) use image::images;
pub(crate) use legacy_exceptions::legacy_exceptions;
pub(crate) use longjmp::longjmp;
pub(crate) use polls::polls;
pub(crate) use signals::signals;
pub(crate) use stack::stack;
pub(crate) use start::start;
pub use threads::{shared_memory_module, shared_memory_module_for};
pub(crate) use threads::{threads, wasi_threads};
pub(crate) use waits::waits;
