//! Numbers that survive a `fork`.

use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{fmt, io};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};

use crate::sys::words::Words;

/// A slice of atomic numbers that several processes can share. Clones share it too, and
/// the default is empty.
///
/// Those of one run come from [`Setup::counters`](crate::Setup::counters).
#[derive(Clone, Default)]
pub struct Counters(Option<Arc<Inner>>);

enum Inner {
    Heap(Box<[AtomicU64]>),
    Mapped(Words, Option<OwnedFd>),
}

impl Counters {
    /// This many zeroes, which every process that is forked from this one shares.
    #[doc(hidden)]
    pub fn shared(len: usize) -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = memfd_create("thinwall-counters", flags)?;
        ftruncate(&file, (len as u64).saturating_mul(8))?;
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Self::in_file(file, len)
    }

    /// For a guest that cannot fork. Of many counters, few are usually touched.
    pub(super) fn private(len: usize) -> io::Result<Self> {
        Ok(Self(Some(Arc::new(match len {
            ..=4096 => Inner::Heap((0..len).map(|_| AtomicU64::new(0)).collect()),
            _ => Inner::Mapped(Words::map(None, len)?, None),
        }))))
    }

    /// Those whose [`file`](Self::file) another process has sent.
    #[doc(hidden)]
    pub fn in_file(file: OwnedFd, len: usize) -> io::Result<Self> {
        let words = Words::map(Some(file.as_fd()), len)?;
        Ok(Self(Some(Arc::new(Inner::Mapped(words, Some(file))))))
    }

    #[doc(hidden)]
    pub fn file(&self) -> Option<BorrowedFd<'_>> {
        match self.0.as_deref()? {
            Inner::Mapped(_, file) => file.as_ref().map(AsFd::as_fd),
            Inner::Heap(_) => None,
        }
    }
}

impl Deref for Counters {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        match self.0.as_deref() {
            None => &[],
            Some(Inner::Heap(words)) => words,
            Some(Inner::Mapped(words, _)) => words.get(),
        }
    }
}

impl fmt::Debug for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Counters").field("len", &self.len()).finish()
    }
}
