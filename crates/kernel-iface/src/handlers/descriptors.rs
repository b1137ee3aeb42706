//! Calls that act on the descriptor map.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, MemfdFlags, OFlags, fcntl_getfl};
use rustix::io::fcntl_dupfd_cloexec;
use rustix::pipe::{PipeFlags, pipe_with};
use thinwall_abi::Errno;
use thinwall_abi::consts::*;

use super::{Step, SyscallResult, locks};
use crate::call::low;
use crate::fd_map::{FileMarks, Pinned};
use crate::fields::Fields;
use crate::kernel::Process;
use crate::sys::{calls, errno, open_flags};
use crate::{Buffer, Call};

/// A descriptor's status flags. One opened with `O_PATH` is bad for most purposes.
pub(super) fn usable_flags(fd: BorrowedFd<'_>) -> Result<OFlags, Errno> {
    let flags = fcntl_getfl(fd).map_err(errno)?;
    if flags.contains(OFlags::PATH) { Err(Errno::EBADF) } else { Ok(flags) }
}

#[inline(always)]
pub(super) fn close(process: &Process, fd: i32) -> SyscallResult {
    process.locks.release_file_of(process, fd);
    process.fds.close(fd).map(|()| 0)
}

pub(super) fn close_range(call: &Call<'_>) -> SyscallResult {
    let (process, first, last, flags) = (call.process, call.u32(0), call.u32(1), call.i32(2));
    // A guest's threads cannot have maps of their own.
    let unshare = if process.fds.unshared().is_some() { CLOSE_RANGE_UNSHARE } else { 0 };
    if flags & !(CLOSE_RANGE_CLOEXEC | unshare) != 0 || first > last {
        return Err(Errno::EINVAL);
    }
    let size = process.fds.table_size();
    for fd in (first..=last).take_while(|fd| (*fd as usize) < size).map(u32::cast_signed) {
        // As on Linux, errors are lost.
        let _ = match flags & CLOSE_RANGE_CLOEXEC {
            0 => close(process, fd).map(drop),
            _ => process.fds.set_close_on_exec(fd, true),
        };
    }
    Ok(0)
}

pub(super) fn memfd_create(call: &Call<'_>) -> SyscallResult {
    let flags = MemfdFlags::from_bits_retain(call.u32(1)) | MemfdFlags::CLOEXEC;
    let file = fs::memfd_create(call.c_str(0)?, flags).map_err(errno)?;
    let slot = call.process.fds.reserve()?;
    Ok(slot.install(file, call.i32(1) & MFD_CLOEXEC != 0).into())
}

/// A descriptor of the host's own for each of the guest's: epoll tells two
/// registrations apart by that number.
fn duplicate(original: &Pinned<'_>) -> Result<(OwnedFd, FileMarks), Errno> {
    original.set_shared();
    Ok((fcntl_dupfd_cloexec(original, 3).map_err(errno)?, original.marks()))
}

pub(super) fn dup3(call: &Call<'_>) -> SyscallResult {
    let (new, flags) = (call.i32(1), call.i32(2));
    if flags & !O_CLOEXEC != 0 || call.i32(0) == new {
        return Err(Errno::EINVAL);
    }
    let (process, original) = (call.process, call.pin(0)?);
    if new.cast_unsigned() >= process.fds.limit() {
        return Err(Errno::EBADF);
    }
    let open = || duplicate(&original).inspect(|_| process.locks.release_file_of(process, new));
    process.fds.replace_with(new, flags != 0, open).map(|()| new.into())
}

pub(super) fn pipe2(call: &Call<'_>) -> SyscallResult {
    let bits = low(open_flags(call.u32(1).into()).cast_signed()).cast_unsigned();
    let flags = PipeFlags::from_bits_retain(bits) | PipeFlags::CLOEXEC;
    install_pair(call, 0, pipe_with(flags).map_err(errno)?, call.i32(1))
}

/// Gives the guest two new descriptors, and their numbers through a pointer.
pub(super) fn install_pair(
    call: &Call<'_>,
    pointer: usize,
    (first, second): (OwnedFd, OwnedFd),
    flags: i32,
) -> SyscallResult {
    let fds = &call.process.fds;
    let slots = [fds.reserve()?, fds.reserve()?];
    call.output(pointer, slots.each_ref().map(|slot| slot.number().to_le_bytes()).as_flattened())?;
    for (slot, fd) in slots.into_iter().zip([first, second]) {
        slot.install(fd, flags & O_CLOEXEC != 0);
    }
    Ok(0)
}

pub(super) fn fcntl(call: &mut Call<'_>) -> Result<Step, Errno> {
    let (fds, fd, arg) = (&call.process.fds, call.i32(0), call.i32(2));
    let outcome = match call.i32(1) {
        command @ (F_DUPFD | F_DUPFD_CLOEXEC) => {
            let original = call.pin(0)?;
            if call.u32(2) >= fds.limit() {
                return Err(Errno::EINVAL);
            }
            let mut slot = fds.reserve_from(call.u32(2))?;
            let (copy, marks) = duplicate(&original)?;
            slot.set_marks(marks);
            Ok(slot.install(copy, command == F_DUPFD_CLOEXEC).into())
        }
        F_GETFD => fds.close_on_exec(fd).map(i64::from),
        F_SETFD => fds.set_close_on_exec(fd, arg & FD_CLOEXEC != 0).map(|()| 0),
        _ if call.process.owns_process() => return Ok(Step::Forward),
        // On a terminal, this alone would have SIGIO sent to the host.
        F_SETFL if arg & O_ASYNC != 0 => fds.pin(fd).and(Err(Errno::EPERM)),
        F_GETLK | F_SETLK | F_SETLKW => locks::fcntl(call),
        _ => return Ok(Step::Forward),
    };
    outcome.map(Step::Done)
}

pub(super) fn ioctl(call: &mut Call<'_>) -> Result<Step, Errno> {
    let (process, fd) = (call.process, call.i32(0));
    let outcome = match call.i32(1) {
        request @ (FIOCLEX | FIONCLEX) => {
            usable_flags(call.pin(0)?.as_fd())?;
            process.fds.set_close_on_exec(fd, request == FIOCLEX).map(|()| 0)
        }
        SIOCGIFCONF => {
            let socket = call.pin(0)?;
            let list = call.required(2)?;
            let buffer = Buffer::new(list.u32_at(4), list.u32_at(0));
            let len = calls::list_interfaces(&process.stop, socket.as_fd(), &call.memory, buffer)?;
            call.updated(2).put(0, len.to_le_bytes());
            Ok(0)
        }
        _ => return Ok(Step::Forward),
    };
    outcome.map(Step::Done)
}
