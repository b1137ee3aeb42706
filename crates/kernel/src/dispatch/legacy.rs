//! Turns a legacy call into its modern form, and the result of that back.

use std::ffi::CStr;
use std::mem::offset_of;

use thinwall_abi::args::{Args, Copied, RawArgs, low};
use thinwall_abi::consts::{AT_FDCWD, F_GETFD};
use thinwall_abi::layout::{Dirent64, OpenHow, Timespec, TimespecPair, Utimbuf};
use thinwall_abi::{ArgSource, Errno, Layout, Support, Syscall, args};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::by_descriptor;
use crate::call::{ArgCopy, Call};
use crate::sys;

const MICROS_PER_SECOND: i64 = 1_000_000;

/// Finishes a decoded call that has returned: does what is `pending` for its legacy form, and
/// writes back the structs that it updates.
#[inline(always)]
pub(super) fn complete(
    call: &mut Call<'_>,
    pending: Pending,
    result: Result<i64, Errno>,
) -> Result<i64, Errno> {
    match (result, pending) {
        (Ok(_) | Err(Errno::EINTR), Pending::TimeLeft(address @ 1..)) => {
            report_time_left(call, address)
        }
        (Ok(_), Pending::Descriptor) => return Ok(args::fcntl::from_raw(call.raw).fd.into()),
        (Ok(len), Pending::Entries(address)) => move_entry_types(call, address, len)?,
        _ => {}
    }
    if call.updates && matches!(result, Ok(_) | Err(Errno::EINTR)) {
        call.write_back()?;
    }
    result
}

/// What a legacy call still has to do once its modern form has returned.
#[derive(Clone, Copy)]
pub(super) enum Pending {
    Nothing,
    /// Return the descriptor that it was given.
    Descriptor,
    /// Update the `struct timeval` at this address.
    TimeLeft(u32),
    /// Rearrange the directory entries at this address.
    Entries(u32),
    /// Do everything: a [batch](super::batch) stands for any number of calls, none yet decoded.
    Batch,
}

/// Decodes a call, in its modern form if it is a legacy one.
pub(super) fn decode_normalized(call: &mut Call<'_>) -> Pending {
    match call.syscall.support() {
        Support::Alias(target, sources) => {
            *call.raw = rearrange(sources, call.raw);
            call.decode(target);
        }
        Support::Converted(target) => return convert(call, target),
        _ => call.decode(call.syscall),
    }
    if call.syscall == Syscall::openat {
        // An import with surplus parameters must not pass for `openat2`.
        call.raw[Syscall::openat.kinds().len()..].fill(0);
    }
    Pending::Nothing
}

/// The arguments for the target of a [`Support::Alias`].
#[inline(always)]
pub(super) fn rearrange(sources: &[ArgSource], legacy: &RawArgs) -> RawArgs {
    std::array::from_fn(
        #[inline(always)]
        |at| match sources.get(at) {
            Some(&ArgSource::NonNull(index)) if legacy[index] == 0 => -1,
            Some(&(ArgSource::Arg(index) | ArgSource::NonNull(index))) => legacy[index],
            Some(&ArgSource::Value(value)) => value.into(),
            _ => 0,
        },
    )
}

/// Converts the timeout of `poll` to that of `ppoll`. `None` means to wait for ever.
#[inline(always)]
pub(super) fn poll_timeout(millis: i32) -> Option<Timespec> {
    let millis = i64::from(millis);
    (millis >= 0).then_some(Timespec { tv_sec: millis / 1000, tv_nsec: millis % 1000 * 1_000_000 })
}

/// Writes the time that `pselect6` has left into the `struct timeval` of `select`.
fn report_time_left(call: &Call<'_>, address: u32) {
    if let Ok(Some(left)) = call.get(args::pselect6::from_raw(call.raw).timeout) {
        // Linux allows a timeout in memory that cannot be written.
        let _ = call.callers_memory().write_value(address, &sys::timeval(left));
    }
}

/// Turns each `struct linux_dirent64` into a `struct linux_dirent`, which is as
/// long but has its type in the last byte, and not before the name.
#[cold]
fn move_entry_types(call: &mut Call<'_>, address: u32, len: i64) -> Result<(), Errno> {
    const TYPE: usize = offset_of!(Dirent64, d_type);

    let bytes = &mut call.storage.bytes;
    let start = bytes.len();
    call.memory.append(address, usize::try_from(len).map_err(|_| Errno::EIO)?, bytes)?;
    let mut rest = &mut bytes[start..];
    // The guest can have changed the lengths since Linux wrote them.
    while let Ok((header, _)) = Dirent64::read_from_prefix(rest)
        && let len = usize::from(header.d_reclen)
        && let Some(entry) = rest.split_off_mut(..len).filter(|_| len > TYPE)
    {
        entry[TYPE..].rotate_left(1);
    }
    call.memory.write(address, &bytes[start..])
}

/// Decodes a legacy call whose arguments differ from its target's in more than order.
fn convert(call: &mut Call<'_>, target: Syscall) -> Pending {
    let decode = |call: &mut Call<'_>, target, raw: RawArgs| {
        *call.raw = raw;
        call.decode(target);
    };
    let legacy = &{ *call.raw };
    match call.syscall {
        Syscall::dup2 => {
            let args::dup2 { oldfd, newfd } = Args::from_raw(legacy);
            // `dup3` refuses two equal descriptors, where `dup2` checks that this one is open.
            if oldfd == newfd {
                decode(call, Syscall::fcntl, [oldfd.into(), F_GETFD.into(), 0, 0, 0, 0]);
                return Pending::Descriptor;
            }
            decode(call, target, args::dup3 { oldfd, newfd, flags: 0 }.to_raw());
        }
        Syscall::openat2 => {
            let [dirfd, path, ..] = *legacy;
            let how = read_how(call, Args::from_raw(legacy));
            let [flags, mode, resolve] = how.unwrap_or_default().map(i64::from);
            decode(call, target, [dirfd, path, flags, mode, 0, 0]);
            call.add_resolve_flags(low(resolve));
            call.refusal = how.err();
        }
        Syscall::epoll_create => {
            call.refusal =
                (args::epoll_create::from_raw(legacy).size <= 0).then_some(Errno::EINVAL);
            decode(call, target, args::epoll_create1 { flags: 0 }.to_raw());
        }
        Syscall::poll => {
            let [fds, nfds, millis, ..] = *legacy;
            decode(call, target, [fds, nfds, 0, 0, Layout::Sigset.size().into(), 0]);
            if let Some(timeout) = poll_timeout(low(millis)) {
                call.supply(args::ppoll::from_raw(call.raw).timeout.index(), timeout.as_bytes());
            }
        }
        Syscall::select => {
            let [nfds, readfds, writefds, exceptfds, ..] = *legacy;
            let timeval = args::select::from_raw(legacy).timeout;
            decode(call, target, [nfds, readfds, writefds, exceptfds, 0, 0]);
            // Unlike other calls, `select` carries surplus microseconds over into the seconds.
            supply_converted(call, args::pselect6::from_raw(call.raw).timeout, timeval, |time| {
                Timespec {
                    tv_sec: time.tv_sec.wrapping_add(time.tv_usec / MICROS_PER_SECOND),
                    tv_nsec: time.tv_usec % MICROS_PER_SECOND * 1000,
                }
            });
            return Pending::TimeLeft(timeval.address());
        }
        Syscall::utimes => {
            let args::utimes { path, times } = Args::from_raw(legacy);
            to_utimensat(call, AT_FDCWD, path, times, |times| times.map(sys::timespec_of));
        }
        Syscall::futimesat => {
            let args::futimesat { dirfd, path, times } = Args::from_raw(legacy);
            to_utimensat(call, dirfd, path, times, |times| times.map(sys::timespec_of));
        }
        Syscall::utime => {
            let args::utime { path, times } = Args::from_raw(legacy);
            to_utimensat(call, AT_FDCWD, path, times, |Utimbuf { actime, modtime }| {
                [actime, modtime].map(|tv_sec| Timespec { tv_sec, tv_nsec: 0 })
            });
        }
        Syscall::getdents => {
            call.decode(target);
            return Pending::Entries(args::getdents::from_raw(legacy).dirp.address());
        }
        Syscall::execveat => by_descriptor::execveat(call, Args::from_raw(legacy)),
        Syscall::fchmodat2 => by_descriptor::fchmodat2(call, Args::from_raw(legacy)),
        Syscall::pidfd_send_signal => {
            by_descriptor::pidfd_send_signal(call, Args::from_raw(legacy))
        }
        Syscall::sendmmsg | Syscall::recvmmsg => return Pending::Batch,
        unconverted => call.decode(unconverted),
    }
    Pending::Nothing
}

/// Reads the `struct open_how` of an `openat2`: its `flags`, `mode` and `resolve`.
fn read_how(call: &mut Call<'_>, args: args::openat2) -> Result<[i32; 3], Errno> {
    if args.size > 4096 {
        return Err(Errno::E2BIG);
    } else if args.size < Layout::OpenHow.size() {
        return Err(Errno::EINVAL);
    }
    call.storage.bytes.clear();
    let span = call.copy_bytes(args.how.address(), args.size as usize)?;
    let (how, newer) =
        OpenHow::read_from_prefix(&call.storage.bytes[span.range()]).map_err(|_| Errno::EINVAL)?;
    if newer.iter().any(|byte| *byte != 0) {
        return Err(Errno::E2BIG);
    }
    // Linux knows no flag beyond these bits.
    let narrow = |field: u64| i32::try_from(field).map_err(|_| Errno::EINVAL);
    Ok([narrow(how.flags)?, narrow(how.mode)?, narrow(how.resolve)?])
}

/// Decodes `utime`, `utimes` or `futimesat` as `utimensat`.
fn to_utimensat<T: FromBytes + IntoBytes>(
    call: &mut Call<'_>,
    dirfd: i32,
    path: Copied<CStr>,
    times: Copied<T>,
    convert: impl FnOnce(T) -> TimespecPair,
) {
    *call.raw = [dirfd.into(), path.address().into(), 0, 0, 0, 0];
    call.decode(Syscall::utimensat);
    supply_converted(call, args::utimensat::from_raw(call.raw).times, times, convert);
}

/// Gives the argument `modern` the converted form of the struct that `legacy` points to.
fn supply_converted<Legacy: FromBytes + IntoBytes, Modern: IntoBytes + Immutable>(
    call: &mut Call<'_>,
    modern: Copied<Modern>,
    legacy: Copied<Legacy>,
    convert: impl FnOnce(Legacy) -> Modern,
) {
    if legacy.address() != 0 {
        match call.callers_memory().read_value(legacy.address()) {
            Ok(value) => call.supply(modern.index(), convert(value).as_bytes()),
            Err(errno) => call.copies[modern.index()] = ArgCopy::Failed(errno),
        }
    }
}
