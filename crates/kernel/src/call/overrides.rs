//! Overrides: what layers ask of a call besides its arguments.

use std::os::fd::BorrowedFd;

use thinwall_abi::{Errno, MAX_ARGS};

use crate::backend::Unwind;
use crate::call::Call;
use crate::fd::{FdMap, HeldFds};
use crate::fs::Located;

/// A layer's check on a newly opened file; see [`Call::check_opened`].
pub(crate) type OpenCheck = fn(BorrowedFd<'_>) -> Result<(), Errno>;

/// What layers have asked of the current call. It lasts until the call returns.
#[derive(Default)]
pub(crate) struct CallOverrides {
    /// The descriptors that layers have looked at, each tied to its file.
    pub(crate) held: HeldFds,
    /// By position, where a path was found to lead.
    pub(crate) located: [Option<Result<Located<'static>, Errno>>; MAX_ARGS],
    /// Checks on a file that is being opened.
    pub(crate) open_checks: Vec<OpenCheck>,
    /// Whether `execve` must not start a native program.
    pub(crate) forbids_native: bool,
    /// The total length that the call's buffers have been shortened to.
    pub(crate) shortened: Option<u64>,
    /// What the import fails with, instead of returning.
    pub(crate) unwinding: Option<Unwind>,
}

impl CallOverrides {
    /// Resets the overrides for the next call. Fails if the guest has to be unwound.
    #[cold]
    pub(crate) fn clear(&mut self, fds: &FdMap) -> Result<(), Unwind> {
        self.held.release(fds);
        self.open_checks.clear();
        (self.located, self.forbids_native, self.shortened) = Default::default();
        self.unwinding.take().map_or(Ok(()), Err)
    }
}

impl Call<'_> {
    /// The overrides, for changing them. [`end`](Self::end) then has to clear them.
    pub(crate) fn overrides(&mut self) -> &mut CallOverrides {
        self.has_overrides = true;
        &mut self.storage.overrides
    }

    /// Clears the overrides, which is a call's last step. Fails if the guest has to be unwound.
    #[inline(always)]
    pub(crate) fn end(&mut self) -> Result<(), Unwind> {
        if self.has_overrides { self.storage.overrides.clear(&self.process.fds) } else { Ok(()) }
    }
}
