//! Calls that act on the descriptor map.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{
    MemfdFlags, {self},
};
use rustix::io::fcntl_dupfd_cloexec;
use rustix::pipe::{PipeFlags, pipe_with};
use thinwall_abi::Errno;
use thinwall_abi::args::low;
use thinwall_abi::consts::*;

use crate::call::{Call, SyscallResult};
use crate::fd::{FileMarks, Pinned};
use crate::process::Process;
use crate::sys;
use crate::sys::fields::Fields;
use crate::sys::{Buffer, errno, open_flags};
use crate::syscalls::Step;

#[inline(always)]
pub(crate) fn close(process: &Process, fd: i32) -> SyscallResult {
    process.locks.release_file_of(&process.fds, fd);
    process.fds.close(fd).map(|()| 0)
}

pub(crate) fn close_range(call: &Call<'_>) -> SyscallResult {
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

pub(crate) fn memfd_create(call: &Call<'_>) -> SyscallResult {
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

pub(crate) fn dup3(call: &Call<'_>) -> SyscallResult {
    let (new, flags) = (call.i32(1), call.i32(2));
    if flags & !O_CLOEXEC != 0 || call.i32(0) == new {
        return Err(Errno::EINVAL);
    }
    let (process, original) = (call.process, call.pin(0)?);
    if new.cast_unsigned() >= process.fds.limit() {
        return Err(Errno::EBADF);
    }
    let open =
        || duplicate(&original).inspect(|_| process.locks.release_file_of(&process.fds, new));
    process.fds.replace_with(new, flags != 0, open).map(|()| new.into())
}

pub(crate) fn pipe2(call: &Call<'_>) -> SyscallResult {
    let bits = low(open_flags(call.u32(1).into()).cast_signed()).cast_unsigned();
    let flags = PipeFlags::from_bits_retain(bits) | PipeFlags::CLOEXEC;
    install_pair(call, 0, pipe_with(flags).map_err(errno)?, call.i32(1))
}

/// Gives the guest two new descriptors, and their numbers through a pointer.
pub(crate) fn install_pair(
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

pub(crate) fn fcntl(call: &mut Call<'_>) -> Result<Step, Errno> {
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
        F_GETLK | F_SETLK | F_SETLKW => record_lock(call),
        _ => return Ok(Step::Forward),
    };
    outcome.map(Step::Done)
}

pub(crate) fn ioctl(call: &mut Call<'_>) -> Result<Step, Errno> {
    let (process, fd) = (call.process, call.i32(0));
    let outcome = match call.i32(1) {
        request @ (FIOCLEX | FIONCLEX) => {
            call.pin(0)?.usable_flags()?;
            process.fds.set_close_on_exec(fd, request == FIOCLEX).map(|()| 0)
        }
        SIOCGIFCONF => {
            let socket = call.pin(0)?;
            let list = call.required(2)?;
            let buffer = Buffer::new(list.u32_at(4), list.u32_at(0));
            let len = sys::siocgifconf(&process.stop, socket.as_fd(), &call.memory, buffer)?;
            call.updated(2).put(0, len.to_le_bytes());
            Ok(0)
        }
        _ => return Ok(Step::Forward),
    };
    outcome.map(Step::Done)
}

/// `F_GETLK`, `F_SETLK` and `F_SETLKW`.
fn record_lock(call: &mut Call<'_>) -> SyscallResult {
    let asked = call.required(2).map(|asked| libc::flock {
        l_type: asked.i16_at(0),
        l_whence: asked.i16_at(2),
        l_start: asked.i64_at(8),
        l_len: asked.i64_at(16),
        l_pid: 0,
    });
    let (process, fds) = (call.process, call.process.fds.view(&call.storage.overrides.held));
    let range = process.locks.fcntl(&process.stop, fds, call.i32(0), call.i32(1), asked)?;
    if call.i32(1) != F_GETLK {
        return Ok(0);
    }
    let answer = call.updated(2);
    answer.put(0, range.l_type.to_le_bytes());
    if range.l_type != 2 {
        answer.put(2, range.l_whence.to_le_bytes());
        answer.put(8, range.l_start.to_le_bytes());
        answer.put(16, range.l_len.to_le_bytes());
        answer.put(24, range.l_pid.to_le_bytes());
    }
    Ok(0)
}
