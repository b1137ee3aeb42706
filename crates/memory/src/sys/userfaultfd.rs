//! A userfaultfd in SIGBUS mode: a missing page is a fault, and nobody reads events.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};

use linux_raw_sys::general::{
    _UFFDIO_MOVE, UFFD_API, UFFD_FEATURE_MOVE, UFFD_FEATURE_SIGBUS, UFFD_USER_MODE_ONLY, UFFDIO,
    UFFDIO_REGISTER_MODE_MISSING, uffdio_api, uffdio_copy, uffdio_move, uffdio_range,
    uffdio_register, uffdio_zeropage,
};
use linux_raw_sys::ioctl::{
    UFFDIO_API, UFFDIO_COPY, UFFDIO_REGISTER, UFFDIO_UNREGISTER, UFFDIO_ZEROPAGE,
};
use rustix::ioctl::opcode;
use rustix::mm::UserfaultfdFlags;

use super::{Region, ioctl};

#[expect(clippy::cast_possible_truncation, reason = "both are bytes")]
const UFFDIO_MOVE: u32 = opcode::read_write::<uffdio_move>(UFFDIO as u8, _UFFDIO_MOVE as u8);

/// The largest range that is filled in by copying zeroes.
const SMALL: usize = 1 << 20;

/// A userfaultfd, which the arenas of one creator share.
pub(crate) struct Userfaultfd {
    /// Closing it would silently remove the checks, so every arena holds on to it.
    fd: OwnedFd,
    /// The zeroes that small ranges are copied from. Without them, every range gets the shared page
    /// of zeroes.
    zeroes: Option<Region>,
}

fn address(region: &Region, range: &Range<usize>) -> u64 {
    region.start_of(range).expose_provenance() as u64
}

impl Userfaultfd {
    /// Opens a userfaultfd. `pooled` says whether arenas will be reused.
    pub(crate) fn open(pooled: bool) -> io::Result<Self> {
        let with = |features: u32| {
            // A user who is not root may have a userfaultfd that ignores faults inside Linux.
            let flags =
                UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
            // SAFETY: it affects no memory until a range is registered.
            let fd = unsafe { rustix::mm::userfaultfd(flags)? };
            let mut api = uffdio_api { api: UFFD_API.into(), features: features.into(), ioctls: 0 };
            // SAFETY: the request matches the struct.
            unsafe { ioctl(&fd, UFFDIO_API, &mut api) }.map(|_| fd)
        };
        let fd =
            with(UFFD_FEATURE_SIGBUS | UFFD_FEATURE_MOVE).or_else(|_| with(UFFD_FEATURE_SIGBUS))?;
        // Replacing the shared page of zeroes on the first write interrupts every
        // other thread, so copying is faster for a memory that is used once. In a
        // pool that cost is paid once, and copies would all count as dirty.
        let zeroes = (!pooled).then(|| Region::reserve(SMALL, 0, true)).transpose()?;
        Ok(Self { fd, zeroes })
    }

    pub(crate) fn register(&self, region: &Region, range: Range<usize>) -> io::Result<()> {
        self.register_addresses(region.start_of(&range).expose_provenance(), range.len())
    }

    /// Puts a new userfaultfd at the same number. A forked child needs that, because the descriptor
    /// that it inherits still acts on the parent.
    pub(crate) fn reopen(&self) -> io::Result<()> {
        let new = Self::open(true)?.fd;
        // SAFETY: the number stays open, and stays a userfaultfd.
        match unsafe { libc::dup3(new.as_raw_fd(), self.fd.as_raw_fd(), libc::O_CLOEXEC) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    /// Makes missing pages at these addresses raise `SIGBUS`. They must lie in a [`Region`].
    pub(crate) fn register_addresses(&self, start: usize, len: usize) -> io::Result<()> {
        let range = uffdio_range { start: start as u64, len: len as u64 };
        let mut register =
            uffdio_register { range, mode: UFFDIO_REGISTER_MODE_MISSING.into(), ioctls: 0 };
        // SAFETY: see the parent module's comment.
        unsafe { ioctl(&self.fd, UFFDIO_REGISTER, &mut register) }.map(drop)
    }

    pub(crate) fn unregister(&self, start: usize, len: usize) -> io::Result<()> {
        let mut range = uffdio_range { start: start as u64, len: len as u64 };
        // SAFETY: this changes no contents.
        unsafe { ioctl(&self.fd, UFFDIO_UNREGISTER, &mut range) }.map(drop)
    }

    /// Supplies zeroes for a range of missing pages.
    pub(crate) fn fill(&self, region: &Region, range: Range<usize>) -> io::Result<()> {
        let zeroes = self.zeroes.as_ref().filter(|_| range.len() <= SMALL);
        in_steps(range, |rest| {
            let (start, len) = (address(region, rest), rest.len() as u64);
            if let Some(zeroes) = zeroes {
                let mut copy = uffdio_copy {
                    dst: start,
                    src: address(zeroes, &(0..rest.len())),
                    len,
                    mode: 0,
                    copy: 0,
                };
                // SAFETY: see the parent module's comment.
                (unsafe { ioctl(&self.fd, UFFDIO_COPY, &mut copy) }, copy.copy)
            } else {
                let mut zero =
                    uffdio_zeropage { range: uffdio_range { start, len }, mode: 0, zeropage: 0 };
                // SAFETY: see the parent module's comment.
                (unsafe { ioctl(&self.fd, UFFDIO_ZEROPAGE, &mut zero) }, zero.zeropage)
            }
        })
    }

    /// Moves a range of pages to the same offsets of another region, where they are missing.
    pub(crate) fn move_pages(
        &self,
        from: &Region,
        to: &Region,
        range: Range<usize>,
    ) -> io::Result<()> {
        in_steps(range, |rest| {
            let (dst, src) = (address(to, rest), address(from, rest));
            let mut moved = uffdio_move { dst, src, len: rest.len() as u64, mode: 0, move_: 0 };
            // SAFETY: see the parent module's comment.
            (unsafe { ioctl(&self.fd, UFFDIO_MOVE, &mut moved) }, moved.move_)
        })
    }
}

/// Repeats a request that Linux may carry out only in part. `step` also returns
/// how many bytes were done.
fn in_steps(
    mut rest: Range<usize>,
    mut step: impl FnMut(&Range<usize>) -> (io::Result<usize>, i64),
) -> io::Result<()> {
    loop {
        match step(&rest) {
            (Err(error), done) if error.kind() == io::ErrorKind::WouldBlock => {
                rest.start += usize::try_from(done).unwrap_or(0);
            }
            (result, _) => return result.map(drop),
        }
    }
}
