//! What layers ask of a call besides its arguments. It lasts until the call returns.

use std::os::fd::{BorrowedFd, OwnedFd};

use thinwall_abi::{Errno, MAX_ARGS};

use super::Call;
use crate::fd_map::{FdMap, Held};

pub(crate) type Vet = fn(BorrowedFd<'_>) -> Result<(), Errno>;

#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) held: Held,
    /// By position, where a path was found to lead.
    pub(crate) found: [Option<Result<Found, Errno>>; MAX_ARGS],
    /// Checks on a file that is being opened.
    pub(crate) vets: Vec<Vet>,
    pub(crate) forbids_native: bool,
    /// What the call's buffers have been shortened to.
    pub(crate) shortened: Option<u64>,
    /// What the import fails with, instead of returning.
    pub(crate) unwinding: Option<wasmtime::Error>,
}

/// A file, or a name in a directory.
pub(crate) struct Found {
    pub(crate) file: OwnedFd,
    /// Empty, or a slash and what follows it.
    pub(crate) rest: Vec<u8>,
}

impl Notes {
    #[cold]
    pub(crate) fn clear(&mut self, fds: &FdMap) -> wasmtime::Result<()> {
        self.held.release(fds);
        self.vets.clear();
        (self.found, self.forbids_native, self.shortened) = Default::default();
        self.unwinding.take().map_or(Ok(()), Err)
    }
}

impl Call<'_> {
    pub(crate) fn notes(&mut self) -> &mut Notes {
        self.has_notes = true;
        &mut self.scratch.notes
    }

    /// The last thing to do with a call. Fails if the guest has to be unwound.
    #[inline(always)]
    pub(crate) fn settle(&mut self) -> wasmtime::Result<()> {
        if self.has_notes { self.scratch.notes.clear(&self.process.fds) } else { Ok(()) }
    }
}
