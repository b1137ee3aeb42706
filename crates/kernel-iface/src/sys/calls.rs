//! The syscalls that handlers make on data of their own, and that rustix lacks
//! or that must be interruptible.
//!
//! # Safety
//!
//! Every pointer comes from a reference that outlives the call, or from
//! [`GuestMemory::for_linux`].

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU32;
use std::time::Duration;
use std::{io, mem, ptr};

use rustix::net::sockopt;
use thinwall_abi::{Errno, Layout, MAX_ARGS};

use super::current::{self, Restart};
use super::memory::GuestMemory;
use super::{arch, errno};
use crate::call::Buffer;
use crate::fields::Fields;
use crate::stop::StopState;

/// Makes a syscall that stopping the guest interrupts or prevents.
///
/// # Safety
///
/// The arguments must be valid for the syscall.
#[inline(always)]
pub(super) unsafe fn interruptible(
    stop: &StopState,
    number: usize,
    args: [usize; MAX_ARGS],
) -> Result<i64, Errno> {
    // SAFETY: the caller vouches for the arguments.
    match unsafe { arch::syscall(number, &args, current::stop_word(stop)) } {
        result @ 0.. => Ok(result),
        result => failure(result),
    }
}

/// As [`interruptible`], but a signal for the guest is left to wait.
///
/// # Safety
///
/// The arguments must be valid for the syscall, and it must do no harm to make it again.
pub(super) unsafe fn until_ended(
    stop: &StopState,
    number: usize,
    args: [usize; MAX_ARGS],
) -> Result<i64, Errno> {
    while stop.check().is_ok() {
        // SAFETY: the caller vouches for the arguments.
        match unsafe { arch::syscall(number, &args, stop.word()) } {
            arch::NOT_STARTED | arch::ABANDONED => {}
            result if Errno::from_result(result) == Err(Errno::EINTR) => {}
            result => return Errno::from_result(result),
        }
    }
    Err(Errno::EINTR)
}

#[cold]
fn failure(result: i64) -> Result<i64, Errno> {
    current::set_restart(match result {
        arch::NOT_STARTED => Restart::Always,
        arch::ABANDONED => Restart::IfAsked,
        _ if Errno::from_result(result) == Err(Errno::EINTR) => Restart::Never,
        _ => return Errno::from_result(result),
    });
    Err(Errno::EINTR)
}

/// A signed argument, as a register holds it.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "hosts have 64 bits")]
pub(super) fn word(value: impl Into<i64>) -> usize {
    value.into().cast_unsigned() as usize
}

pub(super) fn pointer<T: ?Sized>(value: *const T) -> usize {
    value.expose_provenance()
}

fn optional<T>(value: Option<&mut T>) -> usize {
    value.map_or(0, |value| pointer(ptr::from_mut(value)))
}

/// # Safety
///
/// `result` must be a descriptor that a syscall has just created.
pub(super) unsafe fn created(result: i64) -> OwnedFd {
    // SAFETY: nothing else owns a new descriptor.
    unsafe { OwnedFd::from_raw_fd(crate::call::low(result)) }
}

/// Borrows a descriptor that a [`FdMap`](crate::fd_map::FdMap) has pinned.
pub(crate) fn borrow<'a>(fd: &'a crate::fd_map::Pinned<'a>) -> BorrowedFd<'a> {
    // SAFETY: the map does not close a descriptor while it is pinned.
    unsafe { BorrowedFd::borrow_raw(fd.raw()) }
}

/// Takes a descriptor that a [`FdMap`](crate::fd_map::FdMap) has let go of.
#[inline(always)]
pub(crate) fn own(fd: crate::fd_map::Released) -> OwnedFd {
    // SAFETY: the map owned it, and nothing refers to it any more.
    unsafe { OwnedFd::from_raw_fd(fd.into_raw_fd()) }
}

/// Closes a guest's descriptor.
///
/// A lingering socket does not hold up a guest that is being stopped.
#[inline(always)]
pub(crate) fn close(stop: &StopState, fd: OwnedFd) -> Result<(), Errno> {
    let (fd, number) = (fd.into_raw_fd(), word(libc::SYS_close));
    // SAFETY: the descriptor is ours. Linux never restarts this call.
    match unsafe { arch::syscall(number, &[word(fd), 0, 0, 0, 0, 0], stop.word()) } {
        arch::NOT_STARTED => {
            // SAFETY: the descriptor is still open, and ours.
            close_without_lingering(unsafe { OwnedFd::from_raw_fd(fd) });
            Ok(())
        }
        result => Errno::from_result(result).map(drop),
    }
}

#[cold]
fn close_without_lingering(fd: OwnedFd) {
    if sockopt::socket_linger(&fd).is_ok_and(|time| time > Some(Duration::ZERO)) {
        let _ = sockopt::set_socket_linger(&fd, None);
    }
}

/// `struct open_how`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct OpenHow {
    pub(crate) flags: u64,
    pub(crate) mode: u64,
    pub(crate) resolve: u64,
}

impl OpenHow {
    #[inline]
    pub(crate) fn parse(how: &[u8]) -> Self {
        Self { flags: how.u64_at(0), mode: how.u64_at(8), resolve: how.u64_at(16) }
    }
}

#[inline(always)]
pub(crate) fn openat2(
    stop: &StopState,
    dirfd: RawFd,
    path: &CStr,
    how: &OpenHow,
) -> Result<OwnedFd, Errno> {
    let how = OpenHow { flags: arch::open_flags(how.flags), ..*how };
    let args = [word(dirfd), pointer(path), pointer(&how), size_of::<OpenHow>(), 0, 0];
    // SAFETY: see the module's comment. The result is a new descriptor.
    unsafe { interruptible(stop, word(libc::SYS_openat2), args).map(|fd| created(fd)) }
}

/// The commands of `fcntl` for open file description locks.
#[derive(Clone, Copy, PartialEq)]
#[repr(i32)]
pub(crate) enum LockCommand {
    Test = libc::F_OFD_GETLK,
    Try = libc::F_OFD_SETLK,
    Wait = libc::F_OFD_SETLKW,
}

pub(crate) fn lock(
    stop: &StopState,
    fd: BorrowedFd<'_>,
    command: LockCommand,
    lock: &mut libc::flock,
) -> Result<(), Errno> {
    let args = [word(fd.as_raw_fd()), word(command as i32), optional(Some(lock)), 0, 0, 0];
    // SAFETY: see the module's comment.
    unsafe { interruptible(stop, word(libc::SYS_fcntl), args) }.map(drop)
}

/// Leaves the time that remains in `timeout`.
#[inline(always)]
pub(crate) fn ppoll(
    stop: &StopState,
    fds: &mut [libc::pollfd],
    timeout: Option<&mut libc::timespec>,
) -> Result<i64, Errno> {
    let args = [pointer(fds.as_mut_ptr()), fds.len(), optional(timeout), 0, 0, 0];
    // SAFETY: see the module's comment.
    unsafe { interruptible(stop, word(libc::SYS_ppoll), args) }
}

/// Waits while `futex` is 0, until a time on the monotonic clock.
pub(crate) fn park(
    stop: &StopState,
    futex: &AtomicU32,
    deadline: Option<libc::timespec>,
) -> Result<(), Errno> {
    park_unless(current::stop_word(stop), futex, deadline)
}

/// As [`park`], but a signal for the guest is left to wait.
pub(crate) fn park_until_ended(
    stop: &StopState,
    futex: &AtomicU32,
    deadline: Option<libc::timespec>,
) -> Result<(), Errno> {
    park_unless(stop.word(), futex, deadline).inspect_err(|_| _ = current::take_restart())
}

fn park_unless(
    stop: &AtomicU32,
    futex: &AtomicU32,
    mut deadline: Option<libc::timespec>,
) -> Result<(), Errno> {
    let op = word(libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG);
    let any = word(libc::FUTEX_BITSET_MATCH_ANY);
    let args = [pointer(futex), op, 0, optional(deadline.as_mut()), 0, any];
    // SAFETY: see the module's comment.
    match unsafe { arch::syscall(word(libc::SYS_futex), &args, stop) } {
        0.. => Ok(()),
        result => failure(result).map(drop),
    }
}

pub(crate) fn alarm(seconds: u32) -> u32 {
    // SAFETY: no pointers.
    unsafe { libc::alarm(seconds) }
}

pub(crate) fn timer_delete(id: i32) {
    // SAFETY: no pointers.
    unsafe { libc::syscall(libc::SYS_timer_delete, id) };
}

/// Reads a clock through the vDSO.
#[inline]
pub(crate) fn clock_gettime(clock: i32) -> Result<libc::timespec, Errno> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: see the module's comment.
    match unsafe { libc::clock_gettime(clock, &mut time) } {
        0 => Ok(time),
        _ => Err(errno(io::Error::last_os_error())),
    }
}

/// `SIOCGIFCONF`, into the guest's buffer if it has one. Returns the length.
pub(crate) fn list_interfaces(
    stop: &StopState,
    socket: BorrowedFd<'_>,
    memory: &GuestMemory<'_>,
    buffer: Buffer,
) -> Result<i32, Errno> {
    #[repr(C)]
    struct Ifconf {
        len: i32,
        buffer: usize,
    }

    let len = buffer.len().cast_signed().max(0);
    let buffer = match buffer.address() {
        0 => 0,
        address => memory.for_linux(address, len.unsigned_abs().into()),
    };
    let mut list = Ifconf { len, buffer };
    let request = word(thinwall_abi::consts::SIOCGIFCONF);
    let args = [word(socket.as_raw_fd()), request, optional(Some(&mut list)), 0, 0, 0];
    // SAFETY: see the module's comment.
    unsafe { interruptible(stop, word(libc::SYS_ioctl), args)? };
    Ok(list.len)
}

/// The host's `struct iovec`.
#[repr(C)]
pub(crate) struct Iovec {
    pub(super) base: usize,
    pub(super) len: usize,
}

/// Fills `iovecs` from the guest's buffers, and returns a pointer to them.
#[inline]
pub(super) fn translate(
    memory: &GuestMemory<'_>,
    buffers: &[Buffer],
    iovecs: &mut Vec<Iovec>,
) -> usize {
    iovecs.clear();
    iovecs.extend(buffers.iter().map(|buffer| Iovec {
        base: memory.for_linux(buffer.address(), buffer.len().into()),
        len: buffer.len() as usize,
    }));
    pointer(iovecs.as_ptr())
}

/// The parts of a `struct msghdr`: data in the guest's memory, the rest in ours.
pub(crate) struct Parts<'a> {
    pub(crate) stop: &'a StopState,
    pub(crate) memory: &'a GuestMemory<'a>,
    pub(crate) buffers: &'a [Buffer],
    pub(crate) iovecs: &'a mut Vec<Iovec>,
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

impl Parts<'_> {
    /// Returns the result, and the header as Linux left it.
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
        header.msg_iov =
            ptr::with_exposed_provenance_mut(translate(self.memory, self.buffers, self.iovecs));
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

    /// Cuts `ancillary` to what was received.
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
        crate::ancillary::visit_descriptors(ancillary, |fd| {
            // SAFETY: Linux has just put this descriptor in our table.
            fds.push(unsafe { OwnedFd::from_raw_fd(*fd) });
        });
        Ok(Received { bytes, name, name_len: header.msg_namelen, flags: header.msg_flags, fds })
    }
}
