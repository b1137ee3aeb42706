//! Syscalls for a thread's attributes, whose structs tell Linux their own size.
//!
//! # Safety
//!
//! Each call gets room for the largest form that Linux accepts.

use thinwall_abi::Errno;

use crate::sys::status;

/// The most bytes that Linux reads of a `struct sched_attr`.
pub(crate) const MAX_SCHED_ATTR: usize = 4096;

/// The latest version of the header of `capget` and `capset`.
pub(crate) const CAPABILITY_VERSION: u32 = 0x2008_0522;

/// The data of that version: two structs of three words.
pub(crate) type Capabilities = [u8; 24];

/// `sched_setattr`. With `E2BIG`, Linux leaves the size that it knows in `attr`.
pub(crate) fn sched_setattr(pid: i32, attr: &mut [u8; MAX_SCHED_ATTR]) -> Result<(), Errno> {
    // SAFETY: see the module's comment.
    status(unsafe { libc::syscall(libc::SYS_sched_setattr, pid, attr.as_mut_ptr(), 0) })
}

pub(crate) fn capget(pid: i32) -> Result<Capabilities, Errno> {
    let (mut header, mut data) = ([CAPABILITY_VERSION.cast_signed(), pid], Capabilities::default());
    // SAFETY: see the module's comment.
    status(unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), data.as_mut_ptr()) })?;
    Ok(data)
}

pub(crate) fn capset(pid: i32, data: &Capabilities) -> Result<(), Errno> {
    let mut header = [CAPABILITY_VERSION.cast_signed(), pid];
    // SAFETY: see the module's comment.
    status(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), data.as_ptr()) })
}
