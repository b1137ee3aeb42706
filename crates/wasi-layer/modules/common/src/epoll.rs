//! Waiting for many descriptors, without Linux looking at each of them every time.
//!
//! A guest names all that it waits for in each call. Here they stay in an epoll set from
//! call to call. An interest that the guest has dropped is removed only once it fires, so
//! a descriptor that is idle costs no syscall either way.

use alloc::vec::Vec;

use thinwall_abi::Errno;
use thinwall_abi::consts::{CLOCK_MONOTONIC, EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD};

use crate::sys::linux::{self, EpollEvent, FAILED, HUNG_UP, PollFd, Timespec};
use crate::sys::runtime;

/// From this many descriptors on, epoll does the waiting.
pub const MANY: usize = 32;

#[derive(Default)]
pub struct Epoll {
    /// Made when it is first needed. If that fails, it is not tried again.
    fd: Option<Option<i32>>,
    /// By Linux's descriptor.
    watches: Vec<Watch>,
    /// As long, so that all that are ready fit.
    ready: Vec<EpollEvent>,
}

#[derive(Clone, Copy, Default)]
struct Watch {
    /// What the set has for it. epoll's events are `poll`'s.
    events: i16,
    /// As a regular file is.
    is_refused: bool,
    /// Its place in the array of the latest call that had it.
    entry: usize,
}

impl Watch {
    #[cold]
    fn change(&mut self, epoll: i32, fd: i32, events: i16) -> Option<()> {
        let change = match (self.events, events) {
            _ if self.is_refused => return None,
            (0, _) => EPOLL_CTL_ADD,
            (_, 0) => EPOLL_CTL_DEL,
            _ => EPOLL_CTL_MOD,
        };
        let event = [events.unsigned_abs().into(), fd.unsigned_abs(), 0];
        self.is_refused = linux::epoll_ctl(epoll, change, fd, &event).is_err();
        (!self.is_refused).then(|| self.events = events)
    }
}

impl Epoll {
    /// To be called before a descriptor is closed. While anyone else has its file open,
    /// Linux would keep that in the set.
    #[inline(always)]
    pub fn forget(&mut self, fd: i32) {
        if let Some(watch) = self.watches.get_mut(fd.unsigned_abs() as usize) {
            if let (Some(Some(epoll)), 1..) = (self.fd, watch.events) {
                let _ = linux::epoll_ctl(epoll, EPOLL_CTL_DEL, fd, &[0; 3]);
            }
            *watch = Watch::default();
        }
    }

    #[cold]
    fn grow(&mut self, len: usize) -> Option<()> {
        let more = len - self.watches.len();
        runtime::reserve(&mut self.watches, more)
            .and(runtime::reserve(&mut self.ready, more))
            .ok()?;
        self.watches.resize(len, Watch::default());
        self.ready.resize(len, [0; 3]);
        Some(())
    }

    /// Does what `ppoll` would, and returns how much of `limit` that took, in nanoseconds.
    /// Returns `None` if `ppoll` has to do it after all.
    pub fn wait(&mut self, polled: &mut [PollFd], limit: Option<u64>) -> Option<u64> {
        let epoll = (*self.fd.get_or_insert_with(|| linux::epoll_create().ok()))?;
        for (entry, &PollFd { fd, events, .. }) in polled.iter().enumerate() {
            let index = fd.unsigned_abs() as usize;
            if index >= self.watches.len() {
                self.grow(index + 1)?;
            }
            let watch = &mut self.watches[index];
            watch.entry = entry;
            if events & !watch.events != 0 {
                watch.change(epoll, fd, events | watch.events)?;
            }
        }

        let now =
            || if limit > Some(0) { linux::clock_gettime(CLOCK_MONOTONIC).ok() } else { Some(0) };
        let (start, mut taken) = (now()?, 0);
        loop {
            let left = limit.map(|limit| Timespec::from_nanos(limit.saturating_sub(taken)));
            let has_any = match linux::epoll_wait(epoll, &mut self.ready, left.as_ref()) {
                Ok(0) => return Some(limit.unwrap_or(0)),
                Ok(count) => self.report(epoll, count, polled)?,
                Err(Errno::EINTR) => false,
                Err(_) => return None,
            };
            taken = now()?.saturating_sub(start);
            if has_any {
                return Some(taken);
            }
        }
    }

    /// Returns whether anything has happened that the guest is waiting for.
    fn report(&mut self, epoll: i32, count: usize, polled: &mut [PollFd]) -> Option<bool> {
        let mut has_any = false;
        for &[happened, fd, _] in self.ready.get(..count)? {
            let (watch, fd) = (self.watches.get_mut(fd as usize)?, fd.cast_signed());
            let happened = i16::try_from(happened).ok()?;
            let (asked, wanted) = match polled.get_mut(watch.entry).filter(|entry| entry.fd == fd) {
                Some(entry) => {
                    entry.revents = happened & (entry.events | FAILED | HUNG_UP);
                    (entry.events, entry.revents)
                }
                None => (0, 0),
            };
            has_any |= wanted != 0;
            if wanted != happened {
                watch.change(epoll, fd, asked)?;
            }
        }
        Some(has_any)
    }
}
