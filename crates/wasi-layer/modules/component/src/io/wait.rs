//! Waiting for descriptors and deadlines. Any wait also ends when a socket's backlog can move.

use alloc::vec::Vec;
use core::cell::RefCell;

use thinwall_wasi_common::epoll::{Epoll, MANY};
use thinwall_wasi_common::sys::linux::{
    self, FAILED, HUNG_UP, INVALID, PollFd, Timespec, WRITABLE,
};
use thinwall_wasi_common::sys::runtime::Global;

use crate::sockets::backlog;
use crate::{clocks, infallible};

/// What has to happen before something is ready.
#[derive(Clone, Copy)]
pub(crate) enum Interest {
    Ready,
    /// A backlog has to be sent. After that there is another interest.
    Backlog,
    /// A time of the monotonic clock.
    Deadline(u64),
    /// Any of these events, on this descriptor.
    Events(i32, i16),
}

#[derive(Default)]
struct Poller {
    /// One entry for each descriptor.
    polled: Vec<PollFd>,
    /// By descriptor, its place in `polled`, if that has an entry for it.
    places: Vec<usize>,
    epoll: Epoll,
}

static POLLER: Global<RefCell<Option<Poller>>> = Global::new(RefCell::new(None));

impl Poller {
    fn entry(&mut self, fd: i32) -> Option<&mut PollFd> {
        let place = *self.places.get(fd.cast_unsigned() as usize)?;
        self.polled.get_mut(place).filter(|entry| entry.fd == fd)
    }

    fn watch(&mut self, fd: i32, events: i16) {
        if let Some(entry) = self.entry(fd) {
            entry.events |= events;
            return;
        }
        let index = fd.cast_unsigned() as usize;
        self.places.resize(self.places.len().max(index + 1), 0);
        self.places[index] = self.polled.len();
        self.polled.push(PollFd { fd, events, revents: 0 });
    }

    /// Returns how many nanoseconds of `limit` that took.
    fn wait(&mut self, limit: Option<u64>) -> u64 {
        if self.polled.is_empty() && limit == Some(0) {
            return 0;
        } else if self.polled.len() >= MANY
            && let Some(taken) = self.epoll.wait(&mut self.polled, limit)
        {
            return taken;
        }
        let mut left = limit.map(Timespec::from_nanos);
        let count = infallible("ppoll", linux::ppoll(&mut self.polled, left.as_mut()));
        let left = left.filter(|_| count > 0).map_or(0, Timespec::to_nanos);
        limit.unwrap_or(0).saturating_sub(left)
    }
}

/// Changes the interests that are met to [`Interest::Ready`], and returns whether there are any.
/// If it `blocks`, it first waits for that, or for a backlog.
pub(super) fn once(interests: &mut [Interest], blocks: bool) -> bool {
    let mut poller = POLLER.borrow_mut();
    let poller = poller.get_or_insert_default();
    poller.polled.clear();
    let mut limit = (!blocks).then_some(0);
    let mut start = None;
    for interest in &*interests {
        match *interest {
            Interest::Ready => limit = Some(0),
            Interest::Backlog => {}
            Interest::Deadline(instant) => {
                let delay = instant.saturating_sub(*start.get_or_insert_with(clocks::now));
                limit = Some(limit.map_or(delay, |limit| limit.min(delay)));
            }
            Interest::Events(fd, events) => poller.watch(fd, events),
        }
    }
    backlog::for_each_fd(|fd| poller.watch(fd, WRITABLE));
    let now = start.unwrap_or(0).saturating_add(poller.wait(limit));

    let mut has_any = false;
    for interest in interests {
        let is_met = match *interest {
            Interest::Ready => true,
            Interest::Backlog => false,
            Interest::Deadline(instant) => instant <= now,
            // After a failure, the next read or write says what it was.
            Interest::Events(fd, events) => poller
                .entry(fd)
                .is_some_and(|entry| entry.revents & (events | FAILED | HUNG_UP | INVALID) != 0),
        };
        if is_met {
            *interest = Interest::Ready;
            has_any = true;
        }
    }
    has_any
}

/// Blocks until the interest is met. That can change as the backlogs are sent.
pub(crate) fn until(interest: impl Fn() -> Interest) {
    loop {
        backlog::send_some();
        match interest() {
            Interest::Ready => return,
            interest if once(&mut [interest], true) => return,
            _ => {}
        }
    }
}

/// Whether one of `events` has happened, or an error.
pub(crate) fn is_ready(fd: i32, events: i16) -> bool {
    let mut polled = [PollFd { fd, events, revents: 0 }];
    infallible("ppoll", linux::ppoll(&mut polled, Some(&mut Timespec::default()))) > 0
}

/// To be called before a descriptor is closed.
pub(crate) fn forget(fd: i32) {
    if let Some(poller) = &mut *POLLER.borrow_mut() {
        poller.epoll.forget(fd);
    }
}
