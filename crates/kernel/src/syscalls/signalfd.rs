//! `signalfd`. A guest that owns its process gets Linux's. Any other gets a stand-in, which
//! [`watchers`] describes.

use rustix::fs::OFlags;
use thinwall_abi::consts::{O_CLOEXEC, O_NONBLOCK};
use thinwall_abi::layout::{SiginfoHead, SignalfdSiginfo};
use thinwall_abi::{Errno, Syscall, args};
use zerocopy::{FromZeros, IntoBytes};

use super::signals;
use crate::call::forward::{Changes, forward_with};
use crate::call::{Call, SyscallResult};
use crate::fd::Tag;
use crate::signal::watchers;
use crate::sys::signals::{FAULTS, UNCATCHABLE};
use crate::sys::{Buffer, errno};

pub(super) fn signalfd4(call: &mut Call<'_>, args: args::signalfd4) -> SyscallResult {
    /// The position of `flags`.
    const FLAGS: usize = 3;

    let args::signalfd4 { fd, flags, .. } = args;
    signals::check_set_size(args.sizemask)?;
    let mask = call.required(args.mask)? & !UNCATCHABLE;
    let process = call.process;
    if process.owns_process() {
        let real = (mask & !FAULTS).to_le_bytes();
        let changes = Changes {
            inputs: &[(args.mask.index(), &real)],
            new_fd: (fd == -1).then_some(FLAGS),
            ..Changes::default()
        };
        return forward_with(call, &changes).map(|new| if fd == -1 { new } else { fd.into() });
    } else if flags & !(O_CLOEXEC | O_NONBLOCK) != 0 {
        return Err(Errno::EINVAL);
    }

    let mut signals = process.signals();
    let (fd, id) = if fd == -1 {
        let mut slot = process.fds.reserve()?;
        let (new, id) =
            signals.new_descriptor(|id| process.fds.find(Tag::Signals(id)).is_some())?;
        rustix::fs::fcntl_setfl(&new, OFlags::from_bits_retain(flags.cast_unsigned()))
            .map_err(errno)?;
        slot.set_tag(Tag::Signals(id));
        (slot.install(new, flags & O_CLOEXEC != 0), id)
    } else {
        let Tag::Signals(id) = process.fds.pin(fd)?.tag() else { return Err(Errno::EINVAL) };
        (fd, id)
    };
    signals.watch(id, mask);
    Ok(fd.into())
}

/// Answers a read or a write of a signalfd. Returns `None` if `fd` is no signalfd.
pub(super) fn transfer(
    call: &Call<'_>,
    fd: i32,
    buffers: Result<&[Buffer], Errno>,
) -> Option<SyscallResult> {
    /// The size of a [`SignalfdSiginfo`].
    const RECORD: u32 = 128;

    let file = call.fds().pin(fd).ok()?;
    let Tag::Signals(id) = file.tag() else { return None };
    let waits = !file.usable_flags().ok()?.contains(OFlags::NONBLOCK);
    let buffers = match (call.syscall, buffers) {
        (Syscall::write | Syscall::writev, _) => return Some(Err(Errno::EINVAL)),
        (_, Err(errno)) => return Some(Err(errno)),
        (_, Ok(buffers)) => buffers,
    };
    // A record is not split between buffers.
    let places = buffers.iter().flat_map(|buffer| {
        (0..buffer.len() / RECORD).map(|index| buffer.address().wrapping_add(index * RECORD))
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
        match info.and_then(|info| call.memory.write(place, record(&info).as_bytes())) {
            Ok(()) => outcome = Ok(count * i64::from(RECORD)),
            Err(errno) if count == 1 => return Some(Err(errno)),
            Err(_) => break,
        }
    }
    Some(outcome)
}

/// What a read of a signalfd returns for one signal.
fn record(info: &SiginfoHead) -> SignalfdSiginfo {
    let record = SignalfdSiginfo {
        ssi_signo: info.si_signo,
        ssi_errno: info.si_errno,
        ssi_code: info.si_code,
        ssi_int: info.si_value,
        ssi_ptr: info.si_value.cast_unsigned().into(),
        ..SignalfdSiginfo::new_zeroed()
    };
    match info.si_code {
        libc::SI_TIMER => {
            SignalfdSiginfo { ssi_tid: info.si_pid, ssi_overrun: info.si_uid, ..record }
        }
        _ => SignalfdSiginfo { ssi_pid: info.si_pid, ssi_uid: info.si_uid, ..record },
    }
}
