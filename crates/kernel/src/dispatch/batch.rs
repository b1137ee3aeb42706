//! `sendmmsg` and `recvmmsg`, as one call for each message.
//!
//! So a layer that checks where `sendmsg` sends to cannot be bypassed.

use std::mem::offset_of;
use std::time::{Duration, Instant};

use thinwall_abi::args::{Args, low};
use thinwall_abi::consts::{MSG_DONTWAIT, MSG_WAITFORONE};
use thinwall_abi::layout::Mmsghdr;
use thinwall_abi::{Errno, Layout, Syscall, args};

use crate::call::Call;
use crate::layer::Next;
use crate::sys;
use crate::sys::errno;

/// The most messages that Linux sends in one call.
const MAX_SENT: u32 = 1024;

/// Carries out a `sendmmsg` or `recvmmsg`, and returns how many messages were transferred.
#[inline(never)]
pub(super) fn transfer(call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
    // `sendmmsg` has the same parameters, without the timeout.
    let args::recvmmsg { fd, msgvec, vlen, mut flags, timeout } = Args::from_raw(call.raw);
    let single = call.syscall.normalized();
    let sending = single == Syscall::sendmsg;
    let (count, timeout) =
        if sending { (vlen.min(MAX_SENT), 0) } else { (vlen, timeout.address()) };
    let read_timeout = || call.callers_memory().read_value(timeout).and_then(sys::duration);
    let limit = (timeout != 0).then(read_timeout).transpose()?;
    let limit = limit.map(|limit| (limit, Instant::now()));
    let time_left = || limit.map(|(limit, start)| limit.saturating_sub(start.elapsed()));

    let run = |call: &mut Call<'_>, header: u32, flags: i32| {
        *call.raw = [fd.into(), header.into(), (flags & !MSG_WAITFORONE).into(), 0, 0, 0];
        call.decode(single);
        let outcome = next.run(call);
        call.storage.stopwatch.enter();
        outcome
    };
    if count == 0 {
        // With no messages, the layers still see one call, whose header is null. The descriptor
        // must still be a socket.
        return match run(call, 0, flags) {
            Err(Errno::EFAULT) => {
                let socket = call.process.fds.pin(fd)?;
                rustix::net::sockopt::socket_type(socket).map(|_| 0).map_err(errno)
            }
            outcome => outcome,
        };
    }

    let mut done = 0;
    while done < count {
        let header = msgvec.address().saturating_add(done.saturating_mul(Layout::Mmsghdr.size()));
        let outcome = run(call, header, flags).and_then(|len| {
            call.callers_memory()
                .write_field(header, offset_of!(Mmsghdr, msg_len), low(len).cast_unsigned())
                .map(|()| len)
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
        call.callers_memory().write_value(timeout, &sys::timespec(left))?;
    }
    Ok(done.into())
}
