//! A guest's paths, and its locks on files.

mod locks;
pub(crate) mod proc_guard;
mod resolver;
#[cfg(test)]
mod tests;

pub(crate) use locks::Locks;
pub(crate) use resolver::{ENVIRONMENT_PATH, Located, Resolver, bits, has};
