//! `poll_oneoff`.
//!
//! The subscriptions are read twice, before and after the wait, so that nothing
//! has to be stored for each. Linux gets one entry for each descriptor.

use alloc::vec::Vec;
use core::mem::MaybeUninit;

use thinwall_abi::Errno;
use thinwall_abi::consts::{CLOCK_MONOTONIC, CLOCK_REALTIME};
use thinwall_wasi_common::epoll::{Epoll, MANY};

use crate::sys::guest::{Place, Region, halves};
use crate::sys::linux::{
    self, FAILED, HUNG_UP, INVALID, PEER_DONE, PollFd, READABLE, Timespec, WRITABLE,
};
use crate::sys::runtime;
use crate::table::Table;
use crate::wasi::rights::{FD_READ, FD_WRITE, POLL_FD_READWRITE};
use crate::{Address, Fd, Result, State, clock, errno};

/// A guest cannot be stopped while this module computes, so that must not take long.
const MAX_SUBSCRIPTIONS: usize = 1 << 20;

/// How many subscriptions are copied at once.
const BATCH: usize = 64;

type Subscription = [u64; 6];
type Event = [u64; 4];

const CLOCK: u64 = 0;
const READ: u64 = 1;
const WRITE: u64 = 2;

fn tag(subscription: &Subscription) -> u64 {
    subscription[1] & 0xff
}

/// One call.
struct Poll<'a> {
    table: &'a mut Table,
    polled: &'a mut Vec<PollFd>,
    /// The descriptor of the last entry in `polled`.
    last: Fd,
    /// The real-time and the monotonic clock, once they have been read.
    started: [Option<u64>; 2],
    /// Before the wait, how long it may take; afterwards, how long it took.
    time: Option<u64>,
    /// How much there is to read, as far as is known.
    available: u64,
}

#[inline(always)]
pub(crate) fn poll_oneoff(
    state: &mut State,
    subscriptions: Address,
    events: Address,
    count: usize,
    ready: Address,
) -> Result {
    let subscriptions = Region::array(subscriptions, count, size_of::<Subscription>())?;
    let (mut events, ready) =
        (Region::array(events, count, size_of::<Event>())?, Place::new(ready)?);
    if count == 0 || count > MAX_SUBSCRIPTIONS {
        return Err(Errno::EINVAL);
    }
    let State { table, polled, .. } = state;
    // Any thread can close a descriptor, and could not take it out of another thread's set.
    let epoll = cfg_select! {
        feature = "threads" => None,
        _ => Some(&mut state.epoll),
    };
    polled.clear();
    let mut poll = Poll { table, polled, last: 0, started: [None; 2], time: None, available: 1 };

    let mut room = [const { MaybeUninit::<Subscription>::uninit() }; BATCH];
    let (mut rest, mut batch): (_, &mut [Subscription]) = (subscriptions, &mut []);
    while rest.len() > 0 {
        batch = rest.take(BATCH * size_of::<Subscription>()).read(&mut room);
        batch.iter().try_for_each(|subscription| poll.subscribe(subscription))?;
    }
    poll.wait(epoll)?;

    let mut reported = 0;
    if count <= BATCH {
        reported = poll.report(batch, &mut events);
    } else {
        rest = subscriptions;
        while rest.len() > 0 {
            batch = rest.take(BATCH * size_of::<Subscription>()).read(&mut room);
            reported += poll.report(batch, &mut events);
        }
    }
    ready.put(reported);
    Ok(())
}

impl Poll<'_> {
    #[inline(always)]
    fn subscribe(&mut self, subscription: &Subscription) -> Result {
        let limit = match tag(subscription) {
            CLOCK => self.delay(subscription).unwrap_or(0),
            READ | WRITE => match self.watch(subscription) {
                Ok(()) => return Ok(()),
                Err(error @ (Errno::ENOMEM | errno::PAUSE)) => return Err(error),
                // An error is an event, so there is nothing to wait for.
                Err(_) => 0,
            },
            _ => return Err(Errno::EINVAL),
        };
        self.time = Some(self.time.map_or(limit, |time| time.min(limit)));
        Ok(())
    }

    /// How long after the call's start a clock's subscription is due.
    fn delay(&mut self, &[_, _, clock, timeout, _precision, flags]: &Subscription) -> Result<u64> {
        let clock = halves(clock).0;
        let started = self.started.get_mut(clock).ok_or(Errno::EINVAL)?;
        match (flags & 0xffff, *started) {
            (0, _) => Ok(timeout),
            (1, Some(now)) => Ok(timeout.saturating_sub(now)),
            (1, None) => {
                let now = clock::now([CLOCK_REALTIME, CLOCK_MONOTONIC][clock])?;
                Ok(timeout.saturating_sub(*started.insert(now)))
            }
            _ => Err(Errno::EINVAL),
        }
    }

    /// The descriptor of a subscription, the right that it needs, and Linux's events for it.
    #[inline(always)]
    fn interest(subscription: &Subscription) -> (Fd, u64, i16) {
        let fd = halves(subscription[2]).0;
        match tag(subscription) {
            READ => (fd, POLL_FD_READWRITE | FD_READ, READABLE | PEER_DONE),
            _ => (fd, POLL_FD_READWRITE | FD_WRITE, WRITABLE),
        }
    }

    #[inline(always)]
    fn watch(&mut self, subscription: &Subscription) -> Result {
        let (fd, rights, events) = Self::interest(subscription);
        let file = self.table.get(fd, rights)?;
        match self.polled.get_mut(file.polled) {
            Some(entry) if entry.fd == file.linux => entry.events |= events,
            _ => {
                runtime::reserve(self.polled, 1)?;
                file.polled = self.polled.len();
                self.last = fd;
                self.polled.push(PollFd { fd: file.linux, events, revents: 0 });
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn wait(&mut self, epoll: Option<&mut Epoll>) -> Result {
        // This is how wasi-libc asks how much there is to read. If there is
        // anything, the answer makes the poll unnecessary.
        if let [only] = &mut self.polled[..]
            && only.events & WRITABLE == 0
        {
            match self.table.get(self.last, 0)?.bytes_to_read() {
                Ok(count @ 1..) => {
                    (only.revents, self.time) = (READABLE, Some(0));
                    self.available = count;
                    return Ok(());
                }
                Ok(0) if self.time == Some(0) => self.available = 0,
                _ => {}
            }
        }
        if self.polled.len() >= MANY
            && let Some(epoll) = epoll
            && let Some(taken) = epoll.wait(self.polled, self.time)
        {
            self.time = self.time.map(|limit| limit.min(taken));
            return Ok(());
        }
        let mut left = self.time.map(Timespec::from_nanos);
        if linux::ppoll(self.polled, left.as_mut())? > 0 {
            self.time =
                self.time.zip(left).map(|(time, left)| time.saturating_sub(left.to_nanos()));
        }
        Ok(())
    }

    /// Gives the guest the events of these subscriptions, and returns how many there were.
    #[inline(always)]
    fn report(&mut self, batch: &mut [Subscription], to: &mut Region) -> usize {
        // An event is smaller than a subscription, so it overwrites none that is still needed.
        let mut count = 0;
        for index in 0..batch.len() {
            let subscription = batch[index];
            let (error, (bytes, flags)) = match self.outcome(&subscription) {
                Ok(None) => continue,
                Ok(Some(state)) => (0, state),
                Err(errno) => (errno::to_wasi(errno).into(), (0, 0)),
            };
            let event: Event = [subscription[0], error | tag(&subscription) << 16, bytes, flags];
            batch.as_flattened_mut().as_chunks_mut().0[count] = event;
            count += 1;
        }
        if count > 0 {
            to.fill(&batch.as_flattened()[..count * 4]);
        }
        count
    }

    /// The number of bytes and the flags, if the subscription has an event.
    #[inline(always)]
    fn outcome(&mut self, subscription: &Subscription) -> Result<Option<(u64, u64)>> {
        if tag(subscription) == CLOCK {
            return Ok((Some(self.delay(subscription)?) <= self.time).then_some((0, 0)));
        }
        let (fd, rights, asked) = Self::interest(subscription);
        let file = self.table.get(fd, rights)?;
        // Another thread may have changed the subscription meanwhile.
        let entry = self.polled.get(file.polled).filter(|entry| entry.fd == file.linux);
        let happened =
            entry.map_or(0, |entry| entry.revents) & (asked | FAILED | HUNG_UP | INVALID);
        if happened & INVALID != 0 {
            return Err(Errno::EBADF);
        }
        // After a failure, the next read or write says what it was.
        let bytes = if happened & (READABLE | WRITABLE) == 0 { 0 } else { self.available };
        let has_ended = happened & (FAILED | HUNG_UP | PEER_DONE) != 0;
        Ok((happened != 0).then_some((bytes, has_ended.into())))
    }
}
