//! `mmap` and its family: the checks on their arguments, in Linux's order.

use std::ops::Range;
use std::os::fd::AsFd;

use thinwall_abi::consts::*;
use thinwall_abi::{Errno, Kind, Syscall, args};

use crate::backend::ThreadKind;
use crate::call::forward::forward;
use crate::call::{Call, SyscallResult};
use crate::exit::{Fatal, StopReason};
use crate::mm::{ADDRESS_LIMIT, Destination, Placement, Space};
use crate::sys::pages::{Detached, PAGE, READ_WRITE};

/// The bits of `mmap`'s flags that say whether a mapping is shared.
const MAP_TYPE: i32 = 0xf;

/// The bits of a protection that a mapping keeps. No page of the host's gets `PROT_EXEC`.
const PROTECTIONS: i32 = READ_WRITE | PROT_EXEC;

/// A flag that `mprotect` accepts, and that has no meaning.
const PROT_SEM: i32 = 0x8;

fn whole_pages(length: u32) -> u64 {
    u64::from(length).next_multiple_of(PAGE)
}

fn aligned(address: u32) -> Result<u64, Errno> {
    Some(u64::from(address)).filter(|address| address.is_multiple_of(PAGE)).ok_or(Errno::EINVAL)
}

/// The whole pages that `length` bytes from `address` cover. Fails if `address` is not aligned.
fn pages(address: u32, length: u32) -> Result<Range<u64>, Errno> {
    aligned(address).map(|start| start..start + whole_pages(length))
}

/// Calls `f` with the guest's address space locked.
pub(super) fn edit<R>(
    call: &mut Call<'_>,
    f: impl FnOnce(&mut Space<'_, '_>) -> Result<R, Errno>,
) -> Result<R, Errno> {
    // Only `spawn` recovers faults on these pages, and undoes the mappings afterwards.
    if call.thread == ThreadKind::Borrowed {
        call.process.stop.record(StopReason::Fatal(Fatal::NotSpawned));
        return Err(Errno::ENOSYS);
    }
    call.process.mappings.edit(&mut call.memory, &call.process.stop, f)
}

pub(super) fn mmap(call: &mut Call<'_>, args: args::mmap) -> SyscallResult {
    let args::mmap { addr, length, prot: protection, flags, fd, offset } = args;
    let len = whole_pages(length);
    if !offset.cast_unsigned().is_multiple_of(PAGE) {
        return Err(Errno::EINVAL);
    }
    let file = (flags & MAP_ANONYMOUS == 0).then(|| call.fds().pin(fd)).transpose()?;
    if len == 0 || flags & MAP_GROWSDOWN != 0 {
        return Err(Errno::EINVAL);
    }
    let placement = match flags {
        _ if flags & MAP_FIXED_NOREPLACE != 0 => Placement::OnlyIfFree(aligned(addr)?),
        _ if flags & MAP_FIXED != 0 => Placement::Replacing(aligned(addr)?),
        _ => Placement::Near(u64::from(addr) / PAGE * PAGE),
    };
    if !matches!(flags & MAP_TYPE, MAP_PRIVATE | MAP_SHARED | MAP_SHARED_VALIDATE) {
        return Err(Errno::EINVAL);
    }
    // As on a system without huge pages.
    if flags & MAP_HUGETLB != 0 {
        return Err(if file.is_some() { Errno::EINVAL } else { Errno::ENOMEM });
    }

    let object = (file.is_some() || flags & MAP_TYPE != MAP_PRIVATE).then(|| {
        // Every guest address has 32 bits. Populating would come before the limit on memory, and
        // no timeout would interrupt it.
        let flags = flags & !(MAP_32BIT | MAP_POPULATE | MAP_LOCKED);
        Detached::map(len, protection, flags, file.as_ref().map(AsFd::as_fd), offset)
            .map(|object| (object, flags & MAP_SHARED != 0))
    });
    let object = object.transpose()?;
    edit(call, |space| {
        let start = space.map(placement, len, protection & PROTECTIONS, object)?;
        space.lock_new(start..start + len, flags & MAP_LOCKED != 0).map(|()| start.cast_signed())
    })
}

pub(super) fn munmap(call: &mut Call<'_>, args: args::munmap) -> SyscallResult {
    let range = pages(args.addr, args.length)?;
    if range.is_empty() || range.end > ADDRESS_LIMIT {
        return Err(Errno::EINVAL);
    }
    edit(call, |space| space.unmap(range)).map(|()| 0)
}

pub(super) fn mremap(call: &mut Call<'_>, args: args::mremap) -> SyscallResult {
    let old = pages(args.old_address, args.old_size)?;
    let len = whole_pages(args.new_size);
    let keep_old = args.flags & MREMAP_DONTUNMAP != 0;
    if old.is_empty() || len == 0 || keep_old && len != old.end - old.start {
        return Err(Errno::EINVAL);
    }
    let destination = match args.flags & !MREMAP_DONTUNMAP {
        0 if !keep_old => Destination::InPlace,
        MREMAP_MAYMOVE if !keep_old => Destination::MayMove,
        MREMAP_MAYMOVE => Destination::Elsewhere { fixed: None, keep_old },
        both if both == MREMAP_MAYMOVE | MREMAP_FIXED => {
            let new = aligned(args.new_address)?;
            if new + len > ADDRESS_LIMIT || new < old.end && old.start < new + len {
                return Err(Errno::EINVAL);
            }
            Destination::Elsewhere { fixed: Some(new), keep_old }
        }
        _ => return Err(Errno::EINVAL),
    };
    edit(call, |space| space.remap(old, len, destination)).map(u64::cast_signed)
}

pub(super) fn mprotect(call: &mut Call<'_>, args: args::mprotect) -> SyscallResult {
    let args::mprotect { addr, length, prot: protection } = args;
    let range = pages(addr, length)?;
    if range.is_empty() {
        return Ok(0);
    } else if range.end > ADDRESS_LIMIT {
        return Err(Errno::ENOMEM);
    } else if protection & !(PROTECTIONS | PROT_SEM) != 0 {
        return Err(Errno::EINVAL);
    }
    edit(call, |space| space.protect(range, protection & PROTECTIONS)).map(|()| 0)
}

pub(super) fn msync(call: &mut Call<'_>, args: args::msync) -> SyscallResult {
    let args::msync { addr, length, flags } = args;
    let range = pages(addr, length)?;
    if !matches!(flags & !MS_INVALIDATE, 0 | MS_ASYNC | MS_SYNC) {
        return Err(Errno::EINVAL);
    }
    edit(call, |space| space.for_mapped(range, false, |pages| pages.sync(flags))).map(|()| 0)
}

pub(super) fn madvise(call: &mut Call<'_>, args: args::madvise) -> SyscallResult {
    let [.., Kind::Command(known)] = Syscall::madvise.kinds() else { return Err(Errno::EINVAL) };
    let range = pages(args.addr, args.length)?;
    let advice = known.find(args.advice).ok_or(Errno::EINVAL)?;
    if range.end > ADDRESS_LIMIT {
        return Err(Errno::EINVAL);
    } else if let MADV_DONTFORK | MADV_DOFORK = args.advice {
        return edit(call, |space| space.set_inherited(range, args.advice == MADV_DOFORK))
            .map(|()| 0);
    } else if let MADV_POPULATE_READ | MADV_POPULATE_WRITE = args.advice {
        return edit(call, |space| space.populate(range, |pages| pages.advise(advice))).map(|()| 0);
    }
    let acts_once = matches!(
        advice.value(),
        MADV_WILLNEED
            | MADV_DONTNEED
            | MADV_FREE
            | MADV_REMOVE
            | MADV_COLD
            | MADV_PAGEOUT
            | MADV_DONTNEED_LOCKED
    );
    edit(call, |space| space.for_mapped(range, !acts_once, |pages| pages.advise(advice)))
        .map(|()| 0)
}

pub(super) fn mincore(call: &mut Call<'_>, args: args::mincore) -> SyscallResult {
    let range = pages(args.addr, args.length)?;
    let mut resident = Vec::new();
    edit(call, |space| space.for_mapped(range, false, |pages| pages.residence(&mut resident)))?;
    if resident.is_empty() { Ok(0) } else { call.put(args.vec, &resident).map(|()| 0) }
}

/// The pages that a range of bytes touches.
fn touched(address: u32, length: u32) -> Range<u64> {
    let start = u64::from(address);
    start / PAGE * PAGE..(start + u64::from(length)).next_multiple_of(PAGE)
}

pub(super) fn mlock2(call: &mut Call<'_>, args: args::mlock2) -> SyscallResult {
    let range = touched(args.addr, args.length);
    if args.flags & !MLOCK_ONFAULT != 0 {
        return Err(Errno::EINVAL);
    }
    edit(call, |space| space.lock(range, args.flags.cast_unsigned())).map(|()| 0)
}

pub(super) fn munlock(call: &mut Call<'_>, args: args::munlock) -> SyscallResult {
    let range = touched(args.addr, args.length);
    edit(call, |space| space.for_mapped(range, true, |pages| pages.unlock())).map(|()| 0)
}

pub(super) fn munlockall(call: &mut Call<'_>, _: args::munlockall) -> SyscallResult {
    edit(call, |space| space.unlock_all()).map(|()| 0)
}

pub(super) fn mlockall(call: &mut Call<'_>, args: args::mlockall) -> SyscallResult {
    let when = args.flags & !MCL_ONFAULT;
    if when == 0 || when & !(MCL_CURRENT | MCL_FUTURE) != 0 {
        return Err(Errno::EINVAL);
    }
    edit(call, |space| space.lock_all(args.flags)).map(|()| 0)
}

pub(super) fn brk(call: &mut Call<'_>, args: args::brk) -> SyscallResult {
    // A break that stays at 0 makes `malloc` do without one.
    if call.thread == ThreadKind::Borrowed {
        return Ok(0);
    }
    Ok(edit(call, |space| Ok(space.set_break(args.addr.into()))).unwrap_or(0).cast_signed())
}

pub(super) fn membarrier(call: &mut Call<'_>, _: args::membarrier) -> SyscallResult {
    let [Kind::Command(known), ..] = Syscall::membarrier.kinds() else { return Err(Errno::EINVAL) };
    let allowed =
        known.all().iter().filter(|it| it.refused().is_none() || call.process.owns_process());
    let allowed = allowed.fold(0, |all, command| all | command.value());
    // A query returns a bit for each command. Other calls return 0.
    forward(call).map(|commands| commands & i64::from(allowed))
}
