//! Syscalls for a thread's attributes, whose structs tell Linux their own size.
//!
//! # Safety
//!
//! Each call gets room for the largest form that Linux accepts.

use std::io;

use thinwall_abi::Errno;

use crate::sys::errno;

/// The most bytes that Linux reads of a `struct sched_attr`.
pub(crate) const MAX_SCHED_ATTR: usize = 4096;

fn status(result: libc::c_long) -> Result<(), Errno> {
    if result == 0 { Ok(()) } else { Err(errno(io::Error::last_os_error())) }
}

/// `sched_setattr` for this thread. With `E2BIG`, Linux leaves the size that it knows in `attr`.
pub(crate) fn sched_setattr(attr: &mut [u8; MAX_SCHED_ATTR]) -> Result<(), Errno> {
    // SAFETY: see the module's comment.
    status(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, attr.as_mut_ptr(), 0) })
}

/// A thread's capabilities, from `capget` with a header of version 3.
pub(crate) fn capget(pid: i32) -> Result<[u8; 24], Errno> {
    let (mut header, mut data) = ([0x2008_0522, pid], [0; 24]);
    // SAFETY: this version has two structs of three words.
    status(unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), data.as_mut_ptr()) })?;
    Ok(data)
}
