//! Waiting for descriptors.

use libc::{pollfd, timespec};
use thinwall_abi::consts::*;
use thinwall_abi::{Errno, Layout};

use super::signals;
use crate::call::forward::forward;
use crate::call::{ArgCopy, Call, CallStorage, SyscallResult};
use crate::fd::Pins;
use crate::sys;
use crate::sys::fields::{
    Fields, {self},
};
use crate::syscalls::Step;

/// The size of a `struct pollfd`, and the offset of its result.
pub(crate) const POLLFD: usize = 8;
pub(crate) const REVENTS: usize = 6;

/// For each of `select`'s sets, the events to ask for and those that count as ready.
const SELECT_EVENTS: [(i32, i32); 3] = [
    (POLLIN | POLLRDNORM | POLLRDBAND, POLLHUP | POLLERR | POLLNVAL),
    (POLLOUT | POLLWRNORM | POLLWRBAND, POLLERR | POLLNVAL),
    (POLLPRI, POLLNVAL),
];

fn timeout(call: &Call<'_>, index: usize) -> Result<Option<timespec>, Errno> {
    call.optional(index)?.map(parse_timeout).transpose()
}

#[inline]
pub(crate) fn parse_timeout(time: &[u8]) -> Result<timespec, Errno> {
    match (time.i64_at(0), time.i64_at(8)) {
        (tv_sec @ 0.., tv_nsec @ 0..1_000_000_000) => Ok(timespec { tv_sec, tv_nsec }),
        _ => Err(Errno::EINVAL),
    }
}

fn report_time_left(call: &mut Call<'_>, index: usize, left: Option<timespec>) {
    if let Some(left) = left {
        call.updated(index).put(0, fields::time(left.tv_sec, left.tv_nsec));
    }
}

/// Applies the signal mask at `index`, whose size follows it. The host never
/// gets that mask, which could block the signal that stops the guest.
fn apply_mask(call: &Call<'_>, index: usize) -> Result<(), Errno> {
    match call.copies[index] {
        ArgCopy::Null => Ok(()),
        _ if call.u32(index + 1) != Layout::Sigset.size() => Err(Errno::EINVAL),
        _ => signals::wait_with_mask(call.process, call.required(index)?.u64_at(0)),
    }
}

#[inline(always)]
pub(crate) fn for_linux(entry: &[u8; POLLFD], translate: impl FnOnce(i32) -> i32) -> pollfd {
    let fd = if entry.i32_at(0) < 0 { -1 } else { translate(entry.i32_at(0)) };
    pollfd { fd, events: entry.i16_at(4), revents: 0 }
}

pub(crate) fn ppoll(call: &mut Call<'_>) -> SyscallResult {
    let mut left = timeout(call, 2)?;
    apply_mask(call, 3)?;
    call.required(0)?;
    let (process, ArgCopy::Bytes(span)) = (call.process, call.copies[0]) else {
        return Err(Errno::EFAULT);
    };

    let CallStorage { bytes, pins, polls, overrides, .. } = &mut *call.storage;
    let entries = bytes[span.range()].as_chunks_mut::<POLLFD>().0;
    let mut pins = Pins::new(process.fds.view(&overrides.held), pins);
    polls.clear();
    polls.extend(entries.iter().map(|entry| for_linux(entry, |fd| pins.for_linux(fd))));
    let outcome = sys::ppoll(&process.stop, polls, left.as_mut());
    for (entry, poll) in entries.iter_mut().zip(&*polls) {
        entry.put(REVENTS, poll.revents.to_le_bytes());
    }
    drop(pins);
    report_time_left(call, 2, left);
    outcome
}

/// Done with `ppoll`, because the host's numbers may not fit in an `fd_set`.
pub(crate) fn pselect6(call: &mut Call<'_>) -> SyscallResult {
    let mask = call.optional(5)?.map(|mask| (mask.u32_at(0), mask.u64_at(8)));
    let mut left = timeout(call, 4)?;
    if let Some((address @ 1.., size)) = mask {
        if size != Layout::Sigset.size().into() {
            return Err(Errno::EINVAL);
        }
        let mut mask = [0; 8];
        call.callers_memory().read(address, &mut mask)?;
        signals::wait_with_mask(call.process, u64::from_le_bytes(mask))?;
    }
    let count = usize::try_from(call.i32(0)).map_err(|_| Errno::EINVAL)?;
    (1..=3).try_for_each(|index| call.optional(index).map(drop))?;
    let sets = [1, 2, 3].map(|index| match call.copies[index] {
        ArgCopy::Bytes(span) => span.range(),
        _ => 0..0,
    });
    let count = count.min(sets.iter().map(|set| set.len() * 8).max().unwrap_or(0));

    let process = call.process;
    let CallStorage { bytes, pins, polls, overrides, .. } = &mut *call.storage;
    // The sets that hold a descriptor, by their position.
    let members = |bytes: &[u8], fd: usize| {
        sets.each_ref()
            .map(|set| bytes[set.clone()].get(fd / 8).is_some_and(|byte| byte >> (fd % 8) & 1 == 1))
    };
    let ready_in = |poll: &pollfd| {
        let (events, revents) = (i32::from(poll.events), i32::from(poll.revents));
        SELECT_EVENTS.map(|(asked, also)| events & asked != 0 && revents & (asked | also) != 0)
    };

    let mut pins = Pins::new(process.fds.view(&overrides.held), pins);
    polls.clear();
    for (guest_fd, member) in (0..).zip((0..count).map(|fd| members(bytes, fd))) {
        let asked = SELECT_EVENTS.iter().zip(member).filter(|(_, member)| *member);
        let events = asked.fold(0, |events, ((asked, _), _)| events | asked);
        if events != 0 {
            let events = i16::try_from(events).expect("events have 16 bits");
            polls.push(pollfd { fd: pins.get(guest_fd)?, events, revents: 0 });
        }
    }

    let outcome = loop {
        let outcome = sys::ppoll(&process.stop, polls, left.as_mut());
        if !matches!(outcome, Ok(1..)) || polls.iter().any(|poll| ready_in(poll).contains(&true)) {
            break outcome;
        }
        // `poll` reports a hang-up whatever was asked, where `select` goes on waiting.
        polls.iter_mut().filter(|poll| poll.revents != 0).for_each(|poll| poll.fd = -1);
    };

    let outcome = outcome.map(|_| {
        let (mut polls, mut total) = (polls.iter(), 0);
        for fd in 0..sets.iter().map(|set| set.len() * 8).max().unwrap_or(0) {
            let was_polled = fd < count && members(bytes, fd).contains(&true);
            let ready = was_polled.then(|| polls.next()).flatten().map_or([false; 3], ready_in);
            for (set, ready) in sets.iter().zip(ready) {
                total += i64::from(ready);
                if let (false, Some(byte)) = (ready, bytes[set.clone()].get_mut(fd / 8)) {
                    *byte &= !(1 << (fd % 8));
                }
            }
        }
        total
    });
    drop(pins);
    report_time_left(call, 4, left);
    outcome
}

pub(crate) fn epoll_pwait(call: &mut Call<'_>) -> Result<Step, Errno> {
    if let ArgCopy::Null = call.copies[4] {
        return Ok(Step::Forward);
    }
    apply_mask(call, 4)?;
    let mask = std::mem::replace(&mut call.copies[4], ArgCopy::Null);
    let outcome = forward(call);
    call.copies[4] = mask;
    outcome.map(Step::Done)
}
