//! What layers ask of a call besides its arguments. It lasts until the call returns.

use std::os::fd::BorrowedFd;

use thinwall_abi::{Errno, MAX_ARGS};

use crate::backend::Unwind;
use crate::call::Call;
use crate::fd::{FdMap, HeldFds};
use crate::fs::Located;

pub(crate) type OpenCheck = fn(BorrowedFd<'_>) -> Result<(), Errno>;

#[derive(Default)]
pub(crate) struct CallOverrides {
    pub(crate) held: HeldFds,
    /// By position, where a path was found to lead.
    pub(crate) located: [Option<Result<Located, Errno>>; MAX_ARGS],
    /// Checks on a file that is being opened.
    pub(crate) open_checks: Vec<OpenCheck>,
    pub(crate) forbids_native: bool,
    /// What the call's buffers have been shortened to.
    pub(crate) shortened: Option<u64>,
    /// What the import fails with, instead of returning.
    pub(crate) unwinding: Option<Unwind>,
}

impl CallOverrides {
    #[cold]
    pub(crate) fn clear(&mut self, fds: &FdMap) -> Result<(), Unwind> {
        self.held.release(fds);
        self.open_checks.clear();
        (self.located, self.forbids_native, self.shortened) = Default::default();
        self.unwinding.take().map_or(Ok(()), Err)
    }
}

impl Call<'_> {
    pub(crate) fn overrides(&mut self) -> &mut CallOverrides {
        self.has_overrides = true;
        &mut self.storage.overrides
    }

    /// The last thing to do with a call. Fails if the guest has to be unwound.
    #[inline(always)]
    pub(crate) fn end(&mut self) -> Result<(), Unwind> {
        if self.has_overrides { self.storage.overrides.clear(&self.process.fds) } else { Ok(()) }
    }
}
