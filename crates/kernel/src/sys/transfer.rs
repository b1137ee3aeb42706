//! Splits a large read or write of a file into pieces, between which a guest can be stopped.
//!
//! No signal that has a handler interrupts Linux while it copies to or from a file, which for
//! 2 GiB takes seconds. The guest still gets the whole transfer as the result of its one call.
//!
//! # Safety
//!
//! The arguments must be valid for the syscall, as Linux would get them. An array of iovecs is
//! then in the host's memory, unless its pointer is null or [`FAULTING`]. Each piece lies within
//! the buffers of the whole.

use std::os::fd::BorrowedFd;
use std::{ptr, slice};

use rustix::fs::{FileType, fstat, tell};
use rustix::process::{Resource, getrlimit};
use thinwall_abi::{Errno, MAX_ARGS, Syscall};

use crate::sys::MAX_RW_COUNT;
use crate::sys::guest_memory::FAULTING;
use crate::sys::syscall::{interruptible, pointer, until_stopped, word};
use crate::sys::{HostIovec, StopWord};

/// The bytes in one piece, about 10 ms of work. It is a multiple of any alignment that `O_DIRECT`
/// asks for.
pub(super) const PIECE: usize = 8 << 20;

/// The positions of the arguments.
const FD: usize = 0;
const DATA: usize = 1;
const COUNT: usize = 2;
const OFFSET: usize = 3;

type Args = [usize; MAX_ARGS];

const fn has_iovecs(syscall: Syscall) -> bool {
    use Syscall::*;
    matches!(syscall, readv | writev | preadv | pwritev | preadv2 | pwritev2)
}

/// The array of iovecs among a syscall's arguments, which is empty for a bad pointer.
///
/// # Safety
///
/// See the module's comment. The syscall must have iovecs.
#[inline(always)]
unsafe fn iovecs(args: &Args) -> &[HostIovec] {
    match args[DATA] {
        0 | FAULTING => &[],
        // SAFETY: see the module's comment.
        start => unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(start), args[COUNT]) },
    }
}

/// Whether this is a transfer of more than one piece.
///
/// # Safety
///
/// See the module's comment.
#[inline(always)]
pub(super) unsafe fn is_large(syscall: Syscall, args: &Args) -> bool {
    use Syscall::*;

    match syscall {
        read | write | pread64 | pwrite64 => args[COUNT] > PIECE,
        _ if has_iovecs(syscall) => {
            // SAFETY: the caller's promise.
            unsafe { iovecs(args) }.iter().map(|iovec| iovec.len).sum::<usize>() > PIECE
        }
        _ => false,
    }
}

/// Carries out a transfer that [`is_large`]. `number` is the host's number for the syscall.
///
/// # Safety
///
/// See the module's comment.
#[cold]
pub(super) unsafe fn in_pieces(
    stop: &StopWord,
    syscall: Syscall,
    number: usize,
    whole: Args,
) -> Result<i64, Errno> {
    let single = [HostIovec { base: whole[DATA], len: whole[COUNT] }];
    // SAFETY: the caller's promise.
    let buffers = if has_iovecs(syscall) { unsafe { iovecs(&whole) } } else { &single };
    let offset = match syscall {
        Syscall::read | Syscall::write | Syscall::readv | Syscall::writev => None,
        Syscall::preadv2 | Syscall::pwritev2 if whole[OFFSET] == usize::MAX => None,
        _ => Some(whole[OFFSET]),
    };
    let total: usize = buffers.iter().map(|buffer| buffer.len).sum();
    // Linux refuses these before it has transferred anything.
    let is_refused = buffers.iter().any(|buffer| buffer.base == FAULTING)
        || offset.is_some_and(|offset| offset.saturating_add(total) > isize::MAX.cast_unsigned());
    if is_refused || !is_file(whole[FD]) {
        // SAFETY: the caller's promise.
        return unsafe { interruptible(stop, number, whole) };
    }

    let total = total.min(MAX_RW_COUNT);
    let mut done = 0;
    while done < total {
        let len = PIECE.min(total - done);
        let mut args = whole;
        let piece = part(buffers, done, len);
        [args[DATA], args[COUNT]] = match has_iovecs(syscall) {
            true => [pointer(piece.as_ptr()), piece.len()],
            false => [piece[0].base, len],
        };
        args[OFFSET] = offset.map_or(whole[OFFSET], |offset| offset + done);
        // SAFETY: see the module's comment. After the first piece, a signal's handler has to wait.
        let moved = unsafe {
            match done {
                0 => interruptible(stop, number, args)?,
                _ => until_stopped(stop, number, args).unwrap_or(0),
            }
        };
        done += word(moved);
        if word(moved) < len || is_at_limit(syscall, whole[FD], offset.map(|it| it + done)) {
            break;
        }
    }
    Ok((done as u64).cast_signed())
}

/// Whether a write has reached `RLIMIT_FSIZE`. Linux shortens a write that crosses the limit, but
/// raises `SIGXFSZ` for a write that starts there, as the next piece would.
fn is_at_limit(syscall: Syscall, fd: usize, offset: Option<usize>) -> bool {
    use Syscall::{pwrite64, pwritev, pwritev2, write, writev};

    let position = || offset.map(|it| it as u64).or_else(|| tell(borrow(fd)?).ok());
    matches!(syscall, write | writev | pwrite64 | pwritev | pwritev2)
        && getrlimit(Resource::Fsize).current.is_some_and(|limit| position() == Some(limit))
}

fn borrow(fd: usize) -> Option<BorrowedFd<'static>> {
    // SAFETY: the descriptor is pinned for this call, or is a number that nothing can have.
    i32::try_from(fd).ok().map(|fd| unsafe { BorrowedFd::borrow_raw(fd) })
}

/// Whether a descriptor is a regular file or a block device, the only kinds that are split. Any
/// other can be interrupted, and to some the size of a transfer has a meaning.
fn is_file(fd: usize) -> bool {
    let kind = borrow(fd).and_then(|fd| Some(FileType::from_raw_mode(fstat(fd).ok()?.st_mode)));
    matches!(kind, Some(FileType::RegularFile | FileType::BlockDevice))
}

/// The `len` bytes of these buffers that follow the first `skipped`.
fn part(buffers: &[HostIovec], mut skipped: usize, mut len: usize) -> Vec<HostIovec> {
    let cut = |buffer: &HostIovec| {
        let start = skipped.min(buffer.len);
        let taken = len.min(buffer.len - start);
        (skipped, len) = (skipped - start, len - taken);
        (taken > 0).then_some(HostIovec { base: buffer.base + start, len: taken })
    };
    buffers.iter().filter_map(cut).collect()
}
