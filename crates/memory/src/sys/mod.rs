//! The calls to Linux.
//!
//! # Safety
//!
//! A [`Region`] owns its mapping, and every operation here is checked to stay inside it. Its
//! contents are read or changed here only where no guest can be using them: in an arena that is
//! between instances, or beyond a memory's size.
#![expect(unsafe_code, reason = "maps memory, and handles a signal")]

mod dirty;
mod image;
mod region;
mod sigbus;
mod userfaultfd;
mod words;

use std::io;
use std::os::fd::{AsFd, AsRawFd};

pub(crate) use dirty::dirty_ranges;
pub(crate) use image::Image;
pub(crate) use region::Region;
pub(crate) use sigbus::Watched;
pub(crate) use userfaultfd::Userfaultfd;
pub(crate) use words::Word;

/// Makes an `ioctl` whose argument is a pointer.
///
/// # Safety
///
/// `request` must take a pointer to a `T`, and what it does with that must be sound.
unsafe fn ioctl<T>(fd: impl AsFd, request: u32, argument: &mut T) -> io::Result<usize> {
    // SAFETY: the caller vouches for the request.
    let result = unsafe {
        libc::syscall(libc::SYS_ioctl, fd.as_fd().as_raw_fd(), request, &raw mut *argument)
    };
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

pub(crate) fn pthread_atfork(
    before: extern "C" fn(),
    in_parent: extern "C" fn(),
    in_child: extern "C" fn(),
) -> io::Result<()> {
    // SAFETY: these are safe functions, which the C library forgets if their code is unloaded.
    match unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) } {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}
