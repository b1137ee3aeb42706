//! `wasi:io`: streams over files and sockets, and waiting for them.

pub(crate) mod error;
pub(crate) mod input;
pub(crate) mod output;
pub(crate) mod poll;
pub(crate) mod wait;

pub(crate) use input::InputStream;
pub(crate) use output::OutputStream;
pub(crate) use poll::Pollable;

/// The most that one call reads, and the largest permit to write.
const MAX_TRANSFER: usize = 1 << 20;

/// How much of `len` bytes one call may transfer.
#[inline(always)]
fn capped(len: u64) -> usize {
    usize::try_from(len).map_or(MAX_TRANSFER, |len| len.min(MAX_TRANSFER))
}
