//! The socket calls whose structs hold pointers.
//!
//! # Safety
//!
//! Every pointer comes from a reference that outlives the call, or from
//! [`GuestMemory::for_linux`].

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{mem, ptr};

use thinwall_abi::layout::Ifconf;
use thinwall_abi::{Errno, Layout};

use crate::sys::guest_memory::GuestMemory;
use crate::sys::syscall::{interruptible, optional, word};
use crate::sys::{Buffer, HostIovec, StopWord, cmsg, translate_iovecs};

/// Lists the network interfaces with `SIOCGIFCONF`, into the guest's buffer if it has given one.
/// Returns the list's length in bytes.
pub(crate) fn siocgifconf(
    stop: &StopWord,
    socket: BorrowedFd<'_>,
    memory: &GuestMemory<'_>,
    guest: Ifconf,
) -> Result<i32, Errno> {
    #[repr(C)]
    struct HostIfconf {
        len: i32,
        buffer: usize,
    }

    let len = guest.ifc_len.max(0);
    let buffer = match guest.ifc_buf {
        0 => 0,
        address => memory.for_linux(address, len.unsigned_abs().into()),
    };
    let mut list = HostIfconf { len, buffer };
    let request = word(thinwall_abi::consts::SIOCGIFCONF);
    let args = [word(socket.as_raw_fd()), request, optional(Some(&mut list)), 0, 0, 0];
    // SAFETY: see the module's comment.
    unsafe { interruptible(stop, word(libc::SYS_ioctl), args)? };
    Ok(list.len)
}

/// The parts of a `struct msghdr`: data in the guest's memory, the rest in ours.
pub(crate) struct MessageParts<'a> {
    pub(crate) stop: &'a StopWord,
    pub(crate) memory: &'a GuestMemory<'a>,
    pub(crate) buffers: &'a [Buffer],
    pub(crate) iovecs: &'a mut Vec<HostIovec>,
}

/// What `recvmsg` reports.
pub(crate) struct Received {
    pub(crate) bytes: i64,
    pub(crate) name: [u8; Layout::Sockaddr.size() as usize],
    pub(crate) name_len: u32,
    pub(crate) flags: i32,
    /// In the order in which they stand in the control messages.
    pub(crate) fds: Vec<OwnedFd>,
}

impl MessageParts<'_> {
    /// Calls `sendmsg` or `recvmsg`, and returns the result and the header as Linux left it.
    ///
    /// # Safety
    ///
    /// `name` and `ancillary` must be readable, and for `recvmsg` writable.
    unsafe fn transfer(
        self,
        number: i64,
        (socket, flags): (BorrowedFd<'_>, i32),
        name: *mut [u8],
        ancillary: *mut [u8],
    ) -> Result<(i64, libc::msghdr), Errno> {
        // SAFETY: zeroes are a valid `msghdr`.
        let mut header: libc::msghdr = unsafe { mem::zeroed() };
        if !name.is_empty() {
            header.msg_name = name.cast();
            header.msg_namelen = u32::try_from(name.len()).map_err(|_| Errno::EINVAL)?;
        }
        header.msg_iov = ptr::with_exposed_provenance_mut(translate_iovecs(
            self.memory,
            self.buffers,
            self.iovecs,
        ));
        header.msg_iovlen = self.buffers.len();
        header.msg_control = ancillary.cast();
        header.msg_controllen = ancillary.len();
        let args = [word(socket.as_raw_fd()), optional(Some(&mut header)), word(flags), 0, 0, 0];
        // SAFETY: see the module's comment.
        Ok((unsafe { interruptible(self.stop, word(number), args)? }, header))
    }

    pub(crate) fn send(
        self,
        socket: BorrowedFd<'_>,
        flags: i32,
        name: &[u8],
        ancillary: &[u8],
    ) -> Result<i64, Errno> {
        let [name, ancillary] = [name, ancillary].map(|part| ptr::from_ref(part).cast_mut());
        // SAFETY: `sendmsg` only reads.
        Ok(unsafe { self.transfer(libc::SYS_sendmsg, (socket, flags), name, ancillary)? }.0)
    }

    /// Calls `recvmsg`, and cuts `ancillary` to the control messages that were received.
    pub(crate) fn receive(
        self,
        socket: BorrowedFd<'_>,
        flags: i32,
        ancillary: &mut Vec<u8>,
    ) -> Result<Received, Errno> {
        let mut name = [0; _];
        let call = (socket, flags | libc::MSG_CMSG_CLOEXEC);
        // SAFETY: both are borrowed exclusively.
        let (bytes, header) = unsafe {
            self.transfer(libc::SYS_recvmsg, call, &raw mut name, &raw mut ancillary[..])?
        };
        ancillary.truncate(header.msg_controllen);
        let mut fds = Vec::new();
        cmsg::visit_descriptors(ancillary, |fd| {
            // SAFETY: Linux has just put this descriptor in our table.
            fds.push(unsafe { OwnedFd::from_raw_fd(*fd) });
        });
        Ok(Received { bytes, name, name_len: header.msg_namelen, flags: header.msg_flags, fds })
    }
}
