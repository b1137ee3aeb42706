//! Files in memory.
//!
//! Each mount is a tree of [`Node`]s on a [`Volume`](node::Volume). A file from the initrd stays where
//! it lies, and only the blocks that the guest changes are copied. There is no root and no working
//! directory: every path starts at a descriptor, and [`walk`] never leaves that.

pub(crate) mod changes;
mod contents;
mod mounting;
mod node;
mod open;
mod walk;

pub(crate) use mounting::mount_all;
pub(crate) use node::{HAS_FILLED_UP, Kind, Node};
pub(crate) use open::{OpenFile, open};
pub(crate) use walk::find;

type Result<T = ()> = core::result::Result<T, thinwall_abi::Errno>;
