//! Calls that act on the descriptor map.

use rustix::termios::isatty;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, MemfdFlags};
use rustix::io::fcntl_dupfd_cloexec;
use rustix::pipe::{PipeFlags, pipe_with};
use thinwall_abi::args::{ByCommand, InPlace, low};
use thinwall_abi::consts::*;
use thinwall_abi::layout::{FdPair, Flock, Ifconf};
use thinwall_abi::{Errno, args};

use super::admin::check_unrestricted;
use super::confinement;
use crate::call::forward::{Changes, forward_with};
use crate::call::{Call, SyscallResult};
use crate::fd::{FileMarks, Pinned};
use crate::fs::proc_guard;
use crate::process::Process;
use crate::sys;
use crate::sys::signals::{LAST, bit, masks};
use crate::sys::{UNLOCK, errno, open_flags};
use crate::syscalls::Step;

pub(super) fn close(call: &Call<'_>, args: args::close) -> SyscallResult {
    close_fd(call.process, args.fd)
}

/// Carries out `close`, for the row's handler and the fast one.
#[inline(always)]
pub(crate) fn close_fd(process: &Process, fd: i32) -> SyscallResult {
    process.locks.release_file_of(&process.fds, fd);
    process.fds.close(fd).map(|()| 0)
}

pub(super) fn close_range(call: &Call<'_>, args: args::close_range) -> SyscallResult {
    let args::close_range { first, last, flags } = args;
    let fds = &call.process.fds;
    // A thread cannot have a descriptor map of its own, so only a lone one may ask to unshare.
    let unshare = if fds.unshared().is_some() { CLOSE_RANGE_UNSHARE } else { 0 };
    if flags & !(CLOSE_RANGE_CLOEXEC | unshare) != 0 || first > last {
        return Err(Errno::EINVAL);
    }
    let size = fds.table_size();
    for fd in (first..=last).take_while(|fd| (*fd as usize) < size).map(u32::cast_signed) {
        // As on Linux, errors are lost.
        let _ = match flags & CLOSE_RANGE_CLOEXEC {
            0 => close_fd(call.process, fd).map(drop),
            _ => fds.set_close_on_exec(fd, true),
        };
    }
    Ok(0)
}

pub(super) fn memfd_create(call: &Call<'_>, args: args::memfd_create) -> SyscallResult {
    let flags = MemfdFlags::from_bits_retain(args.flags.cast_unsigned()) | MemfdFlags::CLOEXEC;
    let file = fs::memfd_create(call.c_str(args.name)?, flags).map_err(errno)?;
    let slot = call.process.fds.reserve()?;
    Ok(slot.install(file, args.flags & MFD_CLOEXEC != 0).into())
}

/// Duplicates the host's descriptor. Each of the guest's needs its own, since epoll tells two
/// registrations apart by the host's number.
fn duplicate(original: &Pinned<'_>) -> Result<(OwnedFd, FileMarks), Errno> {
    original.set_shared();
    Ok((fcntl_dupfd_cloexec(original, 3).map_err(errno)?, original.marks()))
}

pub(super) fn dup3(call: &Call<'_>, args: args::dup3) -> SyscallResult {
    let args::dup3 { oldfd, newfd, flags } = args;
    if flags & !O_CLOEXEC != 0 || oldfd == newfd {
        return Err(Errno::EINVAL);
    }
    let Process { fds, locks, .. } = call.process;
    let original = call.fds().pin(oldfd)?;
    if newfd.cast_unsigned() >= fds.limit() {
        return Err(Errno::EBADF);
    }
    let open = || duplicate(&original).inspect(|_| locks.release_file_of(fds, newfd));
    fds.replace_with(newfd, flags != 0, open).map(|()| newfd.into())
}

pub(super) fn pipe2(call: &Call<'_>, args: args::pipe2) -> SyscallResult {
    let bits = low(open_flags(args.flags.cast_unsigned().into()).cast_signed()).cast_unsigned();
    let flags = PipeFlags::from_bits_retain(bits) | PipeFlags::CLOEXEC;
    install_pair(call, args.pipefd, pipe_with(flags).map_err(errno)?.into(), args.flags)
}

/// Gives the guest two new descriptors, and writes their numbers to `numbers`.
pub(super) fn install_pair(
    call: &Call<'_>,
    numbers: InPlace<FdPair>,
    files: [OwnedFd; 2],
    flags: i32,
) -> SyscallResult {
    let fds = &call.process.fds;
    let slots = [fds.reserve()?, fds.reserve()?];
    call.put(numbers, &slots.each_ref().map(|slot| slot.number()))?;
    for (slot, file) in slots.into_iter().zip(files) {
        slot.install(file, flags & O_CLOEXEC != 0);
    }
    Ok(0)
}

pub(super) fn fcntl(call: &mut Call<'_>, args: args::fcntl) -> Result<Step, Errno> {
    let args::fcntl { fd, cmd, arg } = args;
    let fds = &call.process.fds;
    let result = match cmd {
        F_DUPFD | F_DUPFD_CLOEXEC => {
            let original = call.fds().pin(fd)?;
            let lowest = arg.int().cast_unsigned();
            if lowest >= fds.limit() {
                return Err(Errno::EINVAL);
            }
            let mut slot = fds.reserve_from(lowest)?;
            let (copy, marks) = duplicate(&original)?;
            slot.set_marks(marks);
            Ok(slot.install(copy, cmd == F_DUPFD_CLOEXEC).into())
        }
        F_GETFD => fds.close_on_exec(fd).map(i64::from),
        F_SETFD => fds.set_close_on_exec(fd, arg.int() & FD_CLOEXEC != 0).map(|()| 0),
        F_SETSIG => return fds.pin(fd).and(check_signal(arg.int())).map(|()| Step::Forward),
        _ if call.process.owns_process() => return Ok(Step::Forward),
        // On a terminal, `O_ASYNC` alone would have SIGIO sent to the host.
        F_SETFL if arg.int() & O_ASYNC != 0 => fds.pin(fd).and(Err(Errno::EPERM)),
        F_GETLK | F_SETLK | F_SETLKW => record_lock(call, fd, cmd, arg),
        _ => return Ok(Step::Forward),
    };
    result.map(Step::Done)
}

/// Fails for a signal that the host needs, which Linux must not send it for a guest's event.
pub(super) fn check_signal(signal: i32) -> Result<(), Errno> {
    let is_reserved = (1..=LAST).contains(&signal) && bit(signal) & masks::reserved() != 0;
    if is_reserved { Err(Errno::EINVAL) } else { Ok(()) }
}

/// Carries out `F_GETLK`, `F_SETLK` or `F_SETLKW` for a guest that shares its process.
fn record_lock(call: &mut Call<'_>, fd: i32, command: i32, arg: ByCommand) -> SyscallResult {
    let Process { locks, stop, .. } = call.process;
    let asked = call.required(arg.copied::<Flock>());
    let found = locks.fcntl(stop, call.fds(), fd, command, asked)?;
    if command == F_GETLK {
        // If nothing is in the way, only the type changes.
        let answer =
            if found.l_type == UNLOCK { Flock { l_type: UNLOCK, ..asked? } } else { found };
        call.set(arg.copied(), &answer)?;
    }
    Ok(0)
}

pub(super) fn ioctl(call: &mut Call<'_>, args: args::ioctl) -> Result<Step, Errno> {
    let args::ioctl { fd, request, arg } = args;
    let Process { fds, stop, .. } = call.process;
    let is_on = |flag: Option<i32>| flag.is_some_and(|flag| flag != 0);
    match request {
        FIOCLEX | FIONCLEX => {
            call.fds().pin(fd)?.usable_flags()?;
            fds.set_close_on_exec(fd, request == FIOCLEX)?;
        }
        // As for `O_ASYNC`.
        FIOASYNC if !call.process.owns_process() && call.get(arg.copied()).is_ok_and(is_on) => {
            return fds.pin(fd).and(Err(Errno::EPERM));
        }
        FIOSETOWN | SIOCSPGRP if call.process.files.is_rooted() => {
            confinement::check_owner(call, call.required(arg.copied())?)?;
            return Ok(Step::Forward);
        }
        SIOCSIFFLAGS => return check_unrestricted(call).map(|()| Step::Forward),
        NS_GET_USERNS | NS_GET_PARENT => {
            call.descriptor(fd)?;
            // To another driver, these numbers could mean anything.
            if !proc_guard::is_namespace(call.fds().pin(fd)?.as_fd()) {
                return Err(Errno::ENOTTY);
            }
            // The result always closes on exec, and Linux ignores the argument.
            let changes =
                Changes { new_fd: Some(arg.in_place::<i32>().index()), ..Changes::default() };
            let opened = forward_with(call, &changes)?;
            return fds.set_close_on_exec(low(opened), true).map(|()| Step::Done(opened));
        }
        TIOCGPTPEER => {
            call.descriptor(fd)?;
            let (file, master) = (call.fds().pin(fd)?, rustix::fs::makedev(5, 2));
            // As above: only `/dev/ptmx` answers with a descriptor.
            if rustix::fs::fstat(file.as_fd()).map_err(errno)?.st_rdev != master {
                return Err(if isatty(file.as_fd()) { Errno::EIO } else { Errno::ENOTTY });
            }
            return open_peer(call, arg).map(Step::Done);
        }
        SIOCGIFCONF => {
            let socket = call.fds().pin(fd)?;
            let list = call.required(arg.copied::<Ifconf>())?;
            let ifc_len = sys::siocgifconf(stop, socket.as_fd(), &call.memory, list)?;
            call.set(arg.copied(), &Ifconf { ifc_len, ..list })?;
        }
        _ => return Ok(Step::Forward),
    }
    Ok(Step::Done(0))
}

/// Carries out `TIOCGPTPEER`, which opens the other end of a pseudoterminal.
fn open_peer(call: &mut Call<'_>, flags: ByCommand) -> SyscallResult {
    let index = flags.in_place::<i32>().index();
    let original = call.raw[index];
    if !call.process.owns_process() {
        call.raw[index] |= i64::from(O_NOCTTY);
    }
    let result = forward_with(call, &Changes { new_fd: Some(index), ..Changes::default() });
    call.raw[index] = original;
    result
}
