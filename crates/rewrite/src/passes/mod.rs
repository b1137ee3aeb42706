//! The passes, one to a file.

mod checks;
mod flush;
mod stack;
mod start;
mod waits;

pub(crate) use checks::checks;
pub(crate) use flush::flush;
pub(crate) use stack::stack;
pub(crate) use start::start;
pub(crate) use waits::waits;
