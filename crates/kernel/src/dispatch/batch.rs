//! `sendmmsg` and `recvmmsg`, as one call for each message.
//!
//! So a layer that checks where `sendmsg` sends to cannot be bypassed.

use std::time::{Duration, Instant};

use thinwall_abi::args::low;
use thinwall_abi::consts::{MSG_DONTWAIT, MSG_WAITFORONE};
use thinwall_abi::layout::mmsghdr;
use thinwall_abi::{Errno, Layout, Syscall};

use crate::call::Call;
use crate::layer::Next;
use crate::sys::errno;
use crate::sys::fields::{
    Fields, {self},
};

/// Linux sends no more in one call.
const MAX_SENT: u32 = 1024;

#[inline(never)]
pub(super) fn transfer(call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
    let (single, fd, first) = (call.syscall.normalized(), call.raw[0], call.u32(1));
    let (sending, mut flags) = (single == Syscall::sendmsg, call.i32(3));
    let (count, timeout) =
        if sending { (call.u32(2).min(MAX_SENT), 0) } else { (call.u32(2), call.u32(4)) };
    let limit = (timeout != 0).then(|| read_timeout(call, timeout)).transpose()?;
    let limit = limit.map(|limit| (limit, Instant::now()));
    let time_left = || limit.map(|(limit, start)| limit.saturating_sub(start.elapsed()));

    let run = |call: &mut Call<'_>, header: u32, flags: i32| {
        *call.raw = [fd, header.into(), (flags & !MSG_WAITFORONE).into(), 0, 0, 0];
        call.decode(single);
        let outcome = next.run(call);
        call.storage.stopwatch.enter();
        outcome
    };
    if count == 0 {
        // The layers still get their say, and the descriptor must still be a socket.
        return match run(call, 0, flags) {
            Err(Errno::EFAULT) => {
                let socket = call.process.fds.pin(low(fd))?;
                rustix::net::sockopt::socket_type(socket).map(|_| 0).map_err(errno)
            }
            outcome => outcome,
        };
    }

    let mut done = 0;
    while done < count {
        let header = first.saturating_add(done.saturating_mul(Layout::Mmsghdr.size()));
        let outcome = run(call, header, flags).and_then(|len| {
            let field = header.saturating_add(mmsghdr::LEN);
            call.callers_memory().write(field, &low(len).to_le_bytes()).map(|()| len)
        });
        let len = match outcome {
            Err(errno) if done == 0 => return Err(errno),
            Err(_) => break,
            Ok(len) => len,
        };
        done += 1;
        let offered: i64 = call.storage.buffers.iter().map(|data| i64::from(data.len())).sum();
        // As on Linux, the time is looked at only between messages.
        if sending && len < offered || time_left() == Some(Duration::ZERO) {
            break;
        } else if !sending && flags & MSG_WAITFORONE != 0 {
            flags |= MSG_DONTWAIT;
        }
    }
    if let Some(left) = time_left() {
        let left = fields::time(left.as_secs().cast_signed(), left.subsec_nanos().into());
        call.callers_memory().write(timeout, &left)?;
    }
    Ok(done.into())
}

fn read_timeout(call: &Call<'_>, address: u32) -> Result<Duration, Errno> {
    let mut time = [0; 16];
    call.callers_memory().read(address, &mut time)?;
    match (u64::try_from(time.i64_at(0)), u32::try_from(time.i64_at(8))) {
        (Ok(seconds), Ok(nanos @ ..1_000_000_000)) => Ok(Duration::new(seconds, nanos)),
        _ => Err(Errno::EINVAL),
    }
}
