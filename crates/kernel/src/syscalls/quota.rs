//! Holds the calls that can lengthen an open file to the limit of its scratch.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat, ftruncate, tell};
use thinwall_abi::consts::RWF_APPEND;
use thinwall_abi::{Errno, Syscall, args};

use crate::call::{Call, LastStep, SyscallResult, Value};
use crate::fs::{Resource, Space};
use crate::sys::errno;

/// `FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE`. Other modes can take space that no length shows.
const PUNCH_HOLE: i32 = 3;

#[inline(always)]
pub(super) const fn can_extend(syscall: Syscall) -> bool {
    use Syscall::*;

    matches!(syscall, write | pwrite64 | writev | pwritev | pwritev2 | ftruncate | fallocate)
        || matches!(syscall, sendfile | splice | copy_file_range)
}

/// Carries out such a call with `run`, as far as there is room.
pub(super) fn extend(call: &mut Call<'_>, run: LastStep) -> SyscallResult {
    let number = match call.syscall {
        Syscall::splice | Syscall::copy_file_range => call.i32(2),
        _ => call.i32(0),
    };
    let file = call.descriptor(number)?;
    let site = call.resolver().site_of(&call.fds().pin(number)?)?;
    let Some(space) = call.process.files.scratch(site) else { return run(call) };
    // These can wait for a pipe, so they must hold no lock. Only Linux guests have them.
    if matches!(call.syscall, Syscall::sendfile | Syscall::splice | Syscall::copy_file_range) {
        return extend_file(call, run, file.as_fd(), space);
    }
    // A write that went too far is undone. Another must not take that length for one that is paid.
    let inode = fstat(&file).map_err(errno)?.st_ino;
    call.process.files.without_forks(|| {
        let _length = space.lock_length(inode);
        extend_file(call, run, file.as_fd(), space)
    })
}

fn extend_file(
    call: &mut Call<'_>,
    run: LastStep,
    file: BorrowedFd<'_>,
    space: &Space,
) -> SyscallResult {
    let (stat, flags) = (fstat(file).map_err(errno)?, fcntl_getfl(file).map_err(errno)?);
    if !FileType::from_raw_mode(stat.st_mode).is_file() || flags & OFlags::ACCMODE == OFlags::RDONLY
    {
        return run(call);
    }
    // If the scratch may be too full and cannot be counted, a write is refused, never undone.
    if call.transfer_len().is_some() && call.resolver().is_overfull(space).is_none() {
        return Err(Errno::ENOSPC);
    }
    let size = stat.st_size.unsigned_abs();
    let reach = |end: Option<i64>| {
        let more = end.and_then(|end| u64::try_from(end).ok()).unwrap_or(0).saturating_sub(size);
        call.resolver().grant(space, Resource::Bytes, more..=more)
    };
    let grant = if let Some(args::fallocate { mode, offset, len, .. }) = call.view() {
        match mode {
            0 => reach(offset.checked_add(len))?,
            PUNCH_HOLE => return run(call),
            _ => return Err(Errno::EOPNOTSUPP),
        }
    } else if let Some(args::ftruncate { length, .. }) = call.view() {
        reach(Some(length))?
    } else if let Some(len @ 1..) = call.transfer_len() {
        let appends = flags.contains(OFlags::APPEND)
            || call.view().is_some_and(|args::pwritev2 { flags, .. }| flags & RWF_APPEND != 0);
        let given = match call.arg("off_out").map(|arg| arg.value()) {
            Some(Value::Bytes(offset)) => offset.try_into().ok().map(u64::from_le_bytes),
            _ => call.int("offset").and_then(|offset| offset.try_into().ok()),
        };
        let start =
            if appends { size } else { given.map_or_else(|| tell(file), Ok).map_err(errno)? };
        // As on a full disk, what fits is written.
        let growth = |len: u64| start.saturating_add(len).saturating_sub(size);
        let grant = call.resolver().grant(space, Resource::Bytes, growth(1)..=growth(len))?;
        call.shorten(len - (growth(len) - grant.amount));
        grant
    } else {
        return run(call);
    };
    let (outcome, allowed) = (run(call), size + grant.amount);
    let now = fstat(file).map_or(allowed, |stat| stat.st_size.unsigned_abs());
    grant.spent(now.saturating_sub(size));
    // Another thread can have moved the offset, or made the file append, since we looked. But the
    // growth may also be another writer's, so it is cut off only if it is surely too much.
    if now > allowed
        && call.resolver().is_overfull(space).unwrap_or(now > space.limit(Resource::Bytes))
    {
        return ftruncate(file, allowed).map_err(errno).and(Err(Errno::ENOSPC));
    }
    outcome
}
