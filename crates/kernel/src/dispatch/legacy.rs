//! Turns a legacy call into its modern form, and the result of that back.

use thinwall_abi::consts::{AT_FDCWD, F_GETFD};
use thinwall_abi::layout::OpenHow;
use thinwall_abi::{ArgSource, Errno, Layout, MAX_ARGS, Support, Syscall};
use zerocopy::FromBytes;

use crate::call::{ArgCopy, Call};
use crate::sys::fields::{
    Fields, {self},
};

const MICROS_PER_SECOND: i64 = 1_000_000;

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
        (Ok(_), Pending::Descriptor) => return Ok(call.i32(0).into()),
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
    /// Everything: it stands for any number of calls, and none is decoded yet.
    Batch,
}

pub(super) fn decode_normalized(call: &mut Call<'_>) -> Pending {
    match call.syscall.support() {
        Support::Alias(target, sources) => {
            let legacy = *call.raw;
            for (raw, source) in call.raw.iter_mut().zip(sources) {
                *raw = match *source {
                    ArgSource::NonNull(index) if legacy[index] == 0 => -1,
                    ArgSource::Arg(index) | ArgSource::NonNull(index) => legacy[index],
                    ArgSource::Value(value) => value.into(),
                    _ => 0,
                };
            }
            call.decode(target);
        }
        Support::Converted(target) => return convert(call, target),
        _ => call.decode(call.syscall),
    }
    if call.syscall == Syscall::openat {
        // Only `openat2` has these, whatever the type of the import.
        call.raw[4..].fill(0);
    }
    Pending::Nothing
}

fn report_time_left(call: &Call<'_>, address: u32) {
    if let Ok(Some(left)) = call.optional(4) {
        // Linux allows a timeout in memory that cannot be written.
        let left = fields::time(left.i64_at(0), left.i64_at(8) / 1000);
        let _ = call.callers_memory().write(address, &left);
    }
}

/// Turns each `struct linux_dirent64` into a `struct linux_dirent`, which is as
/// long but has its type in the last byte, and not before the name.
#[cold]
fn move_entry_types(call: &mut Call<'_>, address: u32, len: i64) -> Result<(), Errno> {
    const LEN: usize = 16;
    const TYPE: usize = 18;

    let bytes = &mut call.storage.bytes;
    let start = bytes.len();
    call.memory.append(address, usize::try_from(len).map_err(|_| Errno::EIO)?, bytes)?;
    let mut rest = &mut bytes[start..];
    // The guest can have changed the lengths since Linux wrote them.
    while rest.len() > TYPE
        && let len = usize::from(rest.i16_at(LEN).cast_unsigned())
        && let Some(entry) = rest.split_off_mut(..len).filter(|_| len > TYPE)
    {
        entry[TYPE..].rotate_left(1);
    }
    call.memory.write(address, &bytes[start..])
}

/// The legacy calls whose arguments differ from their target's in more than order.
fn convert(call: &mut Call<'_>, target: Syscall) -> Pending {
    let decode = |call: &mut Call<'_>, target, raw: [i64; MAX_ARGS]| {
        *call.raw = raw;
        call.decode(target);
    };
    let [a, b, c, d, ..] = *call.raw;
    match call.syscall {
        // `dup3` refuses two equal descriptors, where `dup2` checks the one.
        Syscall::dup2 if call.i32(0) == call.i32(1) => {
            decode(call, Syscall::fcntl, [a, F_GETFD.into(), 0, 0, 0, 0]);
            return Pending::Descriptor;
        }
        Syscall::openat2 => {
            let how = read_how(call);
            let [flags, mode, resolve] = how.unwrap_or_default().map(i64::from);
            decode(call, target, [a, b, flags, mode, resolve, 1]);
            call.refusal = how.err();
        }
        Syscall::dup2 => decode(call, target, [a, b, 0, 0, 0, 0]),
        Syscall::epoll_create => {
            call.refusal = (call.i32(0) <= 0).then_some(Errno::EINVAL);
            decode(call, target, [0; MAX_ARGS]);
        }
        Syscall::poll => {
            let millis = i64::from(call.i32(2));
            decode(call, target, [a, b, 0, 0, 8, 0]);
            if millis >= 0 {
                call.supply(2, &fields::time(millis / 1000, millis % 1000 * 1_000_000));
            }
        }
        Syscall::select => {
            let timeout = call.u32(4);
            decode(call, target, [a, b, c, d, 0, 0]);
            supply_converted(call, 4, timeout, |timeval: [u8; 16]| {
                let (seconds, micros) = (timeval.i64_at(0), timeval.i64_at(8));
                let seconds = seconds.wrapping_add(micros / MICROS_PER_SECOND);
                fields::time(seconds, micros % MICROS_PER_SECOND * 1000)
            });
            return Pending::TimeLeft(timeout);
        }
        Syscall::utimes => {
            let times = call.u32(1);
            decode(call, target, [AT_FDCWD.into(), a, 0, 0, 0, 0]);
            supply_converted(call, 2, times, file_times);
        }
        Syscall::futimesat => {
            let times = call.u32(2);
            decode(call, target, [a, b, 0, 0, 0, 0]);
            supply_converted(call, 2, times, file_times);
        }
        Syscall::utime => {
            let times = call.u32(1);
            decode(call, target, [AT_FDCWD.into(), a, 0, 0, 0, 0]);
            supply_converted(call, 2, times, |seconds: [u8; 16]| {
                let mut times = [0; 32];
                times.put(0, seconds.array_at::<8>(0));
                times.put(16, seconds.array_at::<8>(8));
                times
            });
        }
        Syscall::getdents => {
            call.decode(target);
            return Pending::Entries(call.u32(1));
        }
        Syscall::sendmmsg | Syscall::recvmmsg => return Pending::Batch,
        unconverted => call.decode(unconverted),
    }
    Pending::Nothing
}

/// The flags, the mode and the flags for resolving of an `openat2`.
fn read_how(call: &mut Call<'_>) -> Result<[i32; 3], Errno> {
    let known = Layout::OpenHow.size() as usize;
    let size = match call.u32(3) as usize {
        size if size < known => return Err(Errno::EINVAL),
        4097.. => return Err(Errno::E2BIG),
        size => size,
    };
    call.storage.bytes.clear();
    let span = call.copy_bytes(call.u32(2), size)?;
    let (how, newer) = call.storage.bytes[span.range()].split_at(known);
    if newer.iter().any(|byte| *byte != 0) {
        return Err(Errno::E2BIG);
    }
    // Linux knows no flag beyond these bits.
    let narrow = |field: u64| i32::try_from(field).map_err(|_| Errno::EINVAL);
    let OpenHow { flags, mode, resolve } = OpenHow::read_from_bytes(how).expect("it has that size");
    Ok([narrow(flags)?, narrow(mode)?, narrow(resolve)?])
}

/// Gives an argument the converted form of the legacy struct at `address`.
fn supply_converted<const N: usize, const M: usize>(
    call: &mut Call<'_>,
    index: usize,
    address: u32,
    convert: impl FnOnce([u8; N]) -> [u8; M],
) {
    let mut legacy = [0; N];
    match (address, call.callers_memory().read(address, &mut legacy)) {
        (0, _) => {}
        (_, Ok(())) => call.supply(index, &convert(legacy)),
        (_, Err(errno)) => call.copies[index] = ArgCopy::Failed(errno),
    }
}

fn file_times(mut times: [u8; 32]) -> [u8; 32] {
    for offset in [8, 24] {
        let micros = times.i64_at(offset);
        // Linux refuses -1. Multiplied, a bad value could turn into a good one.
        let nanos = if (0..MICROS_PER_SECOND).contains(&micros) { micros * 1000 } else { -1 };
        times.put(offset, nanos.to_le_bytes());
    }
    times
}
