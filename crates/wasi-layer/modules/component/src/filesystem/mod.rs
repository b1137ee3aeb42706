//! `wasi:filesystem`.

pub(crate) mod descriptor;
mod file;
pub(crate) mod listing;
pub(crate) mod paths;
pub(crate) mod types;

pub(crate) use file::File;
pub(crate) use listing::Listing;

type Result<T = ()> = core::result::Result<T, types::ErrorCode>;
