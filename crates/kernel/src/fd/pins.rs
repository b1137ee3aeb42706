//! The ways in which a call keeps the host's descriptors open while it uses them.

use std::mem;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{OFlags, fcntl_getfl};
use thinwall_abi::Errno;

use crate::fd::{FdEntry, FdMap, Tag};
use crate::sys::errno;

/// Translates a bad descriptor into one that Linux finds bad. Linux then decides
/// whether that is an error, and whether another comes first.
#[cold]
fn bad(fd: i32) -> RawFd {
    // To some calls, -1 means "none". No descriptor can have the largest number.
    if fd == -1 { -1 } else { RawFd::MAX }
}

/// A map that has only one user, who can look up descriptors without pinning them.
#[derive(Clone, Copy)]
pub(crate) struct Unshared<'a>(pub(super) &'a FdMap);

impl Unshared<'_> {
    #[inline]
    fn get(self, fd: i32) -> Result<RawFd, Errno> {
        Ok(FdEntry::decode(self.0.slot(fd)?.load(Relaxed)).ok_or(Errno::EBADF)?.host)
    }
}

/// A descriptor of the host, kept open until this is dropped.
pub(crate) struct Pinned<'a> {
    pub(super) map: &'a FdMap,
    pub(super) index: u32,
    pub(super) host: RawFd,
}

impl Pinned<'_> {
    pub(crate) fn raw(&self) -> RawFd {
        self.host
    }

    /// The file's status flags. Fails with `EBADF` for a file opened with `O_PATH`, as most calls
    /// on such a file do.
    pub(crate) fn usable_flags(&self) -> Result<OFlags, Errno> {
        let flags = fcntl_getfl(self).map_err(errno)?;
        if flags.contains(OFlags::PATH) { Err(Errno::EBADF) } else { Ok(flags) }
    }
}

impl AsFd for Pinned<'_> {
    #[expect(unsafe_code, reason = "the map keeps its descriptors as numbers")]
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the map does not close a descriptor while it is pinned.
        unsafe { BorrowedFd::borrow_raw(self.host) }
    }
}

impl Drop for Pinned<'_> {
    #[inline]
    fn drop(&mut self) {
        let _ = self.map.release(self.index);
    }
}

/// Any number of pins, in a list that is reused from call to call. The holder
/// must close no descriptor meanwhile.
pub(crate) struct Pins<'a> {
    view: FdView<'a, 'a>,
    pinned: &'a mut Vec<u32>,
}

impl<'a> Pins<'a> {
    #[inline]
    pub(crate) fn new(view: FdView<'a, 'a>, pinned: &'a mut Vec<u32>) -> Self {
        Self { view, pinned }
    }

    /// The host's descriptor for `fd`, which stays open until `self` is dropped.
    #[inline]
    pub(crate) fn get(&mut self, fd: i32) -> Result<RawFd, Errno> {
        if let Some(fds) = self.view.map.unshared().filter(|_| self.view.held.is_empty()) {
            return fds.get(fd);
        }
        let pinned = mem::ManuallyDrop::new(self.view.pin(fd)?);
        self.pinned.push(pinned.index);
        Ok(pinned.host)
    }

    /// As [`get`](Self::get), but a number that is not open becomes one that Linux finds [`bad`].
    #[inline]
    pub(crate) fn for_linux(&mut self, fd: i32) -> RawFd {
        self.get(fd).unwrap_or_else(|_| bad(fd))
    }
}

impl Drop for Pins<'_> {
    #[inline]
    fn drop(&mut self) {
        while let Some(index) = self.pinned.pop() {
            let _ = self.view.map.release(index);
        }
    }
}

/// Up to `N` pins, for the fast path, which takes none if the map has only one user. The holder must
/// close no descriptor meanwhile.
pub(crate) struct FewPins<'a, const N: usize> {
    map: &'a FdMap,
    len: usize,
    /// The guest's numbers, and their files' indexes in the map.
    pinned: [(i32, u32); N],
}

impl<'a, const N: usize> FewPins<'a, N> {
    #[inline(always)]
    pub(crate) fn new(map: &'a FdMap) -> Self {
        Self { map, len: 0, pinned: [(0, 0); N] }
    }

    /// The host's descriptor for `fd`, which stays open until `self` is dropped, or one that Linux
    /// finds [`bad`]. Call this at most `N` times.
    #[inline(always)]
    pub(crate) fn for_linux(&mut self, fd: i32) -> RawFd {
        let host = match self.map.unshared() {
            Some(fds) => fds.get(fd),
            None => self.map.pin(fd).map(mem::ManuallyDrop::new).map(|pinned| {
                self.pinned[self.len] = (fd, pinned.index);
                self.len += 1;
                pinned.host
            }),
        };
        host.unwrap_or_else(|_| bad(fd))
    }

    /// The tag of the file that [`for_linux`](Self::for_linux) has found for `fd`.
    #[inline(always)]
    pub(crate) fn tag(&self, fd: i32) -> Tag {
        match self.pinned[..self.len].iter().find(|(number, _)| *number == fd) {
            Some(&(_, index)) => self.map.tag_of(index),
            // No file was pinned because the map has one user, or because the number was not open.
            None => self.map.unshared().map_or(Tag::None, |_| self.map.peek_tag(fd)),
        }
    }
}

impl<const N: usize> Drop for FewPins<'_, N> {
    #[inline(always)]
    fn drop(&mut self) {
        for &(_, index) in self.pinned.iter().take(self.len) {
            let _ = self.map.release(index);
        }
    }
}

/// The files that layers have looked at in one call, pinned so that the call acts on the same ones.
/// Each pair is the guest's number and the file's index in the map.
#[derive(Default)]
pub(crate) struct HeldFds(Vec<(i32, u32)>);

impl HeldFds {
    /// Ties the number to its present file until [`release`](Self::release).
    pub(crate) fn hold<'a>(&mut self, map: &'a FdMap, fd: i32) -> Result<Pinned<'a>, Errno> {
        let pinned = map.view(self).pin(fd)?;
        if self.0.iter().all(|(number, _)| *number != fd) {
            self.0.push((fd, mem::ManuallyDrop::new(map.pin_again(pinned.index)?).index));
        }
        Ok(pinned)
    }

    pub(crate) fn release(&mut self, map: &FdMap) {
        self.0.drain(..).for_each(|(_, index)| _ = map.release(index));
    }
}

/// The map as one call sees it. A number in the call's [`HeldFds`] leads to the held file, whatever
/// another thread has done to that number since.
#[derive(Clone, Copy)]
pub(crate) struct FdView<'a, 'h> {
    map: &'a FdMap,
    held: &'h [(i32, u32)],
}

impl<'a> FdView<'a, '_> {
    pub(crate) fn map(self) -> &'a FdMap {
        self.map
    }

    #[inline]
    pub(crate) fn pin(self, fd: i32) -> Result<Pinned<'a>, Errno> {
        match self.held.iter().find(|(number, _)| *number == fd) {
            Some(&(_, index)) => self.map.pin_again(index),
            None => self.map.pin(fd),
        }
    }
}

impl FdMap {
    #[inline]
    pub(crate) fn view<'h>(&self, held: &'h HeldFds) -> FdView<'_, 'h> {
        FdView { map: self, held: &held.0 }
    }

    /// A view without held files, for a call that no layer has seen.
    #[inline]
    pub(crate) fn view_without_held(&self) -> FdView<'_, 'static> {
        FdView { map: self, held: &[] }
    }

    /// Adds a pin to the file with this index, which must be pinned already.
    fn pin_again(&self, index: u32) -> Result<Pinned<'_>, Errno> {
        let file = self.files.get(index as usize).ok_or(Errno::EBADF)?;
        file.references.fetch_add(1, Relaxed);
        Ok(Pinned { map: self, index, host: file.host.load(Relaxed) })
    }
}
