//! The passes, one to a file.

mod checks;
mod clamp;
mod flush;
mod image;
mod stack;
mod start;
mod waits;

pub(crate) use checks::checks;
pub(crate) use clamp::clamp;
pub(crate) use flush::flush;
pub use image::Image;
pub(crate) use image::image;
pub(crate) use stack::stack;
pub(crate) use start::start;
pub(crate) use waits::waits;
