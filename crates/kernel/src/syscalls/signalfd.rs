//! `signalfd`. See [`watchers`] for what it is made of where a guest shares its process.

use rustix::fs::OFlags;
use thinwall_abi::consts::{O_CLOEXEC, O_NONBLOCK};
use thinwall_abi::{Errno, Syscall};

use super::signals;
use crate::call::forward::{Changes, forward_with};
use crate::call::{ArgCopy, Call, SyscallResult};
use crate::fd::Tag;
use crate::signal::{SigInfo, watchers};
use crate::sys::fields::Fields;
use crate::sys::signals::{UNCATCHABLE, masks};
use crate::sys::{Buffer, errno};

/// A `struct signalfd_siginfo`.
type Record = [u8; 128];

pub(super) fn signalfd4(call: &mut Call<'_>) -> SyscallResult {
    let mask = signals::set_at(call, 1, 2)?.ok_or(Errno::EFAULT)? & !UNCATCHABLE;
    let (process, fd, flags) = (call.process, call.i32(0), call.i32(3));
    if process.owns_process() {
        let real = (mask & !masks::reserved()).to_le_bytes();
        let changes = Changes { inputs: &[(1, &real)], new_fd: (fd == -1).then_some(3) };
        return forward_with(call, &changes).map(|new| if fd == -1 { new } else { fd.into() });
    } else if flags & !(O_CLOEXEC | O_NONBLOCK) != 0 {
        return Err(Errno::EINVAL);
    }

    let mut signals = process.signals();
    let (fd, id) = if fd == -1 {
        let (mut slot, (new, id)) = (
            process.fds.reserve()?,
            signals.new_descriptor(|id| process.fds.find(Tag::Signals(id)).is_some())?,
        );
        rustix::fs::fcntl_setfl(&new, OFlags::from_bits_retain(call.u32(3))).map_err(errno)?;
        slot.set_tag(Tag::Signals(id));
        (slot.install(new, flags & O_CLOEXEC != 0), id)
    } else {
        let Tag::Signals(id) = process.fds.pin(fd)?.tag() else { return Err(Errno::EINVAL) };
        (fd, id)
    };
    signals.watch(id, mask);
    Ok(fd.into())
}

/// Answers a read or a write, if it is one of a signalfd.
pub(super) fn transfer(call: &Call<'_>) -> Option<SyscallResult> {
    let file = call.pin(0).ok()?;
    let Tag::Signals(id) = file.tag() else { return None };
    let waits = !file.usable_flags().ok()?.contains(OFlags::NONBLOCK);
    let buffers = match (call.syscall, call.copies[1]) {
        (Syscall::write | Syscall::writev, _) => return Some(Err(Errno::EINVAL)),
        (_, ArgCopy::Failed(errno)) => return Some(Err(errno)),
        (_, ArgCopy::Buffers) => &call.storage.buffers[..],
        _ => &[Buffer::new(call.u32(1), call.u32(2))],
    };
    // A record is not split between buffers.
    let places = buffers.iter().flat_map(|buffer| {
        (0..buffer.len() / 128).map(|index| buffer.address().wrapping_add(index * 128))
    });

    let mut outcome = Err(Errno::EINVAL);
    for (count, place) in (1..).zip(places) {
        let info = if waits && count == 1 {
            watchers::wait(&call.process.signals, |signals| signals.watched_by(id), None)
        } else {
            let mut signals = call.process.signals();
            let mask = signals.watched_by(id);
            signals.take(mask).ok_or(Errno::EAGAIN)
        };
        match info.and_then(|info| call.memory.write(place, &record(&info))) {
            Ok(()) => outcome = Ok(count * 128),
            Err(errno) if count == 1 => return Some(Err(errno)),
            Err(_) => break,
        }
    }
    Some(outcome)
}

fn record(info: &SigInfo) -> Record {
    let mut record = [0; _];
    record.put(0, info.0.array_at::<12>(0));
    let source = if info.code() == libc::SI_TIMER { [24, 32] } else { [12, 16] };
    for (to, from) in source.into_iter().zip(SigInfo::SOURCE) {
        record.put(to, info.0.array_at::<4>(from));
    }
    // `ssi_int` and `ssi_ptr`.
    for to in [44, 48] {
        record.put(to, info.0.array_at::<4>(SigInfo::VALUE));
    }
    record
}
