//! Waiting for descriptors.

use std::mem;
use std::os::fd::RawFd;

use thinwall_abi::args::Copied;
use thinwall_abi::consts::*;
use thinwall_abi::layout::{PollFd, Sigset, SigsetRef, Timespec};
use thinwall_abi::{Errno, args};
use zerocopy::{FromBytes, FromZeros};

use super::signals;
use crate::call::forward::forward;
use crate::call::{ArgCopy, Call, CallStorage, SyscallResult};
use crate::fd::Pins;
use crate::sys;
use crate::sys::StopWord;
use crate::syscalls::Step;

/// For each of `select`'s sets, the events to ask for and those that count as ready.
const SELECT_EVENTS: [(i32, i32); 3] = [
    (POLLIN | POLLRDNORM | POLLRDBAND, POLLHUP | POLLERR | POLLNVAL),
    (POLLOUT | POLLWRNORM | POLLWRBAND, POLLERR | POLLNVAL),
    (POLLPRI, POLLNVAL),
];

/// Refuses a timeout as Linux would.
#[inline]
pub(crate) fn check_timeout(time: Timespec) -> Result<Timespec, Errno> {
    sys::duration(time).map(|_| time)
}

/// Runs `wait` with the signal mask `set`, if there is one. The host never gets that mask, which
/// could block the signal that stops the guest.
#[inline(always)]
fn with_mask(
    call: &mut Call<'_>,
    set: Copied<Sigset>,
    size: u32,
    wait: impl FnOnce(&mut Call<'_>) -> SyscallResult,
) -> SyscallResult {
    if call.get(set) == Ok(None) {
        return wait(call);
    }
    signals::check_set_size(size)?;
    signals::with_mask(call, call.required(set)?, wait)
}

/// Polls a guest's `entries`, and gives them their results. `hosts` is room for as many, and
/// `translate` returns the host's descriptor for one of the guest's.
#[inline(always)]
pub(crate) fn poll_entries(
    stop: &StopWord,
    entries: &mut [PollFd],
    hosts: &mut [PollFd],
    timeout: Option<&mut Timespec>,
    mut translate: impl FnMut(i32) -> RawFd,
) -> SyscallResult {
    for (host, &PollFd { fd, events, .. }) in hosts.iter_mut().zip(&*entries) {
        *host = PollFd { fd: if fd < 0 { -1 } else { translate(fd) }, events, revents: 0 };
    }
    let result = sys::ppoll(stop, hosts, timeout);
    for (entry, host) in entries.iter_mut().zip(&*hosts) {
        entry.revents = host.revents;
    }
    result
}

pub(super) fn ppoll(call: &mut Call<'_>, args: args::ppoll) -> SyscallResult {
    let mut left = call.get(args.timeout)?.map(check_timeout).transpose()?;
    let result = with_mask(call, args.sigmask, args.sigsetsize, |call| {
        let range = call.range_of(args.fds)?;
        let CallStorage { bytes, pins, polls, overrides, .. } = &mut *call.storage;
        let entries = <[PollFd]>::mut_from_bytes(&mut bytes[range]).map_err(|_| Errno::EINVAL)?;
        polls.resize(entries.len(), PollFd::new_zeroed());
        let mut pins = Pins::new(call.process.fds.view(&overrides.held), pins);
        poll_entries(&call.process.stop, entries, polls, left.as_mut(), |fd| pins.for_linux(fd))
    });
    left.map_or(Ok(()), |left| call.set(args.timeout, &left)).and(result)
}

pub(super) fn pselect6(call: &mut Call<'_>, args: args::pselect6) -> SyscallResult {
    let mask = call.get(args.sigmask)?.filter(|mask| mask.ss != 0);
    let mut left = call.get(args.timeout)?.map(check_timeout).transpose()?;
    let result = match mask {
        None => select(call, args, left.as_mut()),
        Some(SigsetRef { ss, ss_len, .. }) => {
            signals::check_set_size(ss_len)?;
            let mask = call.callers_memory().read_value(ss)?;
            signals::with_mask(call, mask, |call| select(call, args, left.as_mut()))
        }
    };
    left.map_or(Ok(()), |left| call.set(args.timeout, &left)).and(result)
}

/// Carries out a `select` with `ppoll`, because the host's numbers may not fit in an `fd_set`.
fn select(
    call: &mut Call<'_>,
    args: args::pselect6,
    mut timeout: Option<&mut Timespec>,
) -> SyscallResult {
    let count = usize::try_from(args.nfds).map_err(|_| Errno::EINVAL)?;
    let sets = [
        call.range_of(args.readfds)?,
        call.range_of(args.writefds)?,
        call.range_of(args.exceptfds)?,
    ];
    let count = count.min(sets.iter().map(|set| set.len() * 8).max().unwrap_or(0));

    let process = call.process;
    let CallStorage { bytes, pins, polls, overrides, .. } = &mut *call.storage;
    // Whether each of the three sets holds a descriptor.
    let members = |bytes: &[u8], fd: usize| {
        sets.each_ref()
            .map(|set| bytes[set.clone()].get(fd / 8).is_some_and(|byte| byte >> (fd % 8) & 1 == 1))
    };
    let ready_in = |poll: &PollFd| {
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
            polls.push(PollFd { fd: pins.get(guest_fd)?, events, revents: 0 });
        }
    }

    let outcome = loop {
        let outcome = sys::ppoll(&process.stop, polls, timeout.as_deref_mut());
        if !matches!(outcome, Ok(1..)) || polls.iter().any(|poll| ready_in(poll).contains(&true)) {
            break outcome;
        }
        // `poll` reports a hang-up whatever was asked, where `select` goes on waiting.
        polls.iter_mut().filter(|poll| poll.revents != 0).for_each(|poll| poll.fd = -1);
    };

    outcome.map(|_| {
        let mut polls = polls.iter();
        let mut total = 0;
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
    })
}

pub(super) fn epoll_pwait(call: &mut Call<'_>, args: args::epoll_pwait) -> Result<Step, Errno> {
    epoll_wait(call, args.sigmask, args.sigsetsize)
}

pub(super) fn epoll_pwait2(call: &mut Call<'_>, args: args::epoll_pwait2) -> Result<Step, Errno> {
    epoll_wait(call, args.sigmask, args.sigsetsize)
}

/// Forwards an epoll wait. Its signal mask is applied by [`with_mask`], and kept from Linux.
fn epoll_wait(call: &mut Call<'_>, mask: Copied<Sigset>, size: u32) -> Result<Step, Errno> {
    if call.get(mask) == Ok(None) {
        return Ok(Step::Forward);
    }
    let forward_without_mask = |call: &mut Call<'_>| {
        let copy = mem::replace(&mut call.copies[mask.index()], ArgCopy::Null);
        let result = forward(call);
        call.copies[mask.index()] = copy;
        result
    };
    with_mask(call, mask, size, forward_without_mask).map(Step::Done)
}
