//! Counters that a guest's processes and the host share, even after a `fork`.

use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{fmt, io};

use rustix::fs::{SealFlags, fcntl_add_seals};
use thinwall_os::{check_file_size, max_file_size, memfd};

use crate::sys::atomic_words::AtomicWords;

/// A slice of atomic numbers that several processes can share. Clones share it too, and
/// the default is empty.
///
/// The counters of one run come from [`Setup::counters`](crate::Setup::counters).
#[derive(Clone, Default)]
pub struct Counters(Option<Arc<Inner>>);

/// Where the counters lie: on the heap, or in a mapping, with its files if it is shared.
enum Inner {
    Heap(Box<[AtomicU64]>),
    Mapped(AtomicWords, Vec<OwnedFd>),
}

impl Counters {
    /// Makes `len` counters at zero, which every process that is forked from this one shares.
    pub fn shared(len: usize) -> io::Result<Self> {
        // One file is enough, unless `ulimit -f` is small.
        let page = rustix::param::page_size() as u64;
        let most = (max_file_size() / page).max(1) * page;
        let mut left = (len as u64).saturating_mul(8);
        Self::in_files(len, || {
            let size = left.min(most);
            left -= size;
            check_file_size(size)?;
            let file = memfd("thinwall-counters")?;
            file.set_len(size)?;
            fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
            Ok(file.into())
        })
    }

    /// Makes counters that no other process shares, for a guest that cannot fork. A large set gets
    /// a mapping, since few of its counters are usually touched.
    pub(crate) fn private(len: usize) -> io::Result<Self> {
        Ok(Self(Some(Arc::new(match len {
            ..=4096 => Inner::Heap((0..len).map(|_| AtomicU64::new(0)).collect()),
            _ => Inner::Mapped(AtomicWords::zeroes(len)?, Vec::new()),
        }))))
    }

    /// Maps the counters whose [`files`](Self::files) another process has sent. `next_file` gives
    /// those files in order.
    pub fn in_files(
        len: usize,
        next_file: impl FnMut() -> io::Result<OwnedFd>,
    ) -> io::Result<Self> {
        let (words, files) = AtomicWords::shared(len, next_file)?;
        Ok(Self(Some(Arc::new(Inner::Mapped(words, files)))))
    }

    /// The files that hold the counters, if they are [shared](Self::shared).
    pub fn files(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let files = match self.0.as_deref() {
            Some(Inner::Mapped(_, files)) => &files[..],
            _ => &[],
        };
        files.iter().map(AsFd::as_fd)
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
