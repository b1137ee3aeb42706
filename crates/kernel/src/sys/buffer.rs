//! Ranges of a guest's memory, and the iovecs through which Linux gets them.

use crate::sys::guest_memory::{FAULTING, GuestMemory};
use crate::sys::syscall::pointer;

/// A range of the guest's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buffer {
    address: u32,
    len: u32,
}

impl Buffer {
    #[inline]
    pub(crate) fn new(address: u32, len: u32) -> Self {
        Self { address, len }
    }

    /// Where it starts.
    #[inline]
    pub fn address(self) -> u32 {
        self.address
    }

    /// How many bytes it has.
    #[inline]
    pub fn len(self) -> u32 {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}

/// The host's `struct iovec`.
#[repr(C)]
pub(crate) struct HostIovec {
    pub(crate) base: usize,
    pub(crate) len: usize,
}

/// Fills `iovecs` from the guest's buffers, and returns a pointer to them.
#[inline]
pub(crate) fn translate_iovecs(
    memory: &GuestMemory<'_>,
    buffers: &[Buffer],
    iovecs: &mut Vec<HostIovec>,
) -> usize {
    iovecs.clear();
    iovecs.extend(buffers.iter().map(|buffer| HostIovec {
        base: memory.for_linux(buffer.address(), buffer.len().into()),
        len: buffer.len() as usize,
    }));
    pointer(iovecs.as_ptr())
}

/// Fills `iovecs` with `count` that Linux refuses with `EINVAL`, and returns a pointer to them.
#[cold]
pub(crate) fn negative_iovecs(count: u32, iovecs: &mut Vec<HostIovec>) -> usize {
    let len = |index| if index == 0 { isize::MIN.cast_unsigned() } else { 0 };
    iovecs.clear();
    iovecs.extend((0..count).map(|index| HostIovec { base: FAULTING, len: len(index) }));
    pointer(iovecs.as_ptr())
}
