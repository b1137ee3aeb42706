//! Those who take signals without a handler: signalfds, and threads that wait.
//!
//! A signalfd of a guest that shares its process is an eventfd, which is kept
//! readable for as long as a signal of its mask is pending.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::thread::futex;
use thinwall_abi::Errno;

use super::{Info, Set, Signals};
use crate::fd_map::{FdMap, Tag};
use crate::kernel::Process;
use crate::sys::calls;
use crate::sys::current::{self, Restart};

#[derive(Default)]
pub(super) struct Watchers {
    descriptors: Vec<Descriptor>,
    descriptors_made: u32,
    /// The futex of each thread that waits.
    sleepers: Vec<Arc<AtomicU32>>,
}

struct Descriptor {
    id: u32,
    mask: Set,
    is_readable: bool,
}

impl Watchers {
    pub(super) fn wake_sleepers(&mut self) {
        for sleeper in self.sleepers.drain(..) {
            sleeper.store(1, Ordering::Release);
            let _ = futex::wake(&sleeper, futex::Flags::PRIVATE, 1);
        }
    }

    #[inline]
    pub(super) fn update(&mut self, fds: &FdMap, pending: impl Fn() -> Set) {
        self.descriptors.retain_mut(|descriptor| {
            let is_readable = pending() & descriptor.mask != 0;
            if descriptor.is_readable == is_readable {
                return true;
            }
            let Some(fd) = fds.find(Tag::Signals(descriptor.id)) else { return false };
            descriptor.is_readable = is_readable;
            // The guest can write to an eventfd by ways that are not intercepted. Neither of
            // these may block then.
            let event = if is_readable { libc::POLLOUT } else { libc::POLLIN };
            if calls::is_ready(&fd, event) {
                let _ = match is_readable {
                    true => rustix::io::write(&fd, &1_u64.to_ne_bytes()),
                    false => rustix::io::read(&fd, &mut [0; 8]),
                };
            }
            true
        });
    }
}

impl Signals<'_> {
    /// Returns the id for a new signalfd's tag. Set its mask once the guest has it.
    pub(crate) fn new_descriptor(&mut self) -> u32 {
        let (fds, watchers) = (&self.process.fds, &mut self.state.watchers);
        if watchers.descriptors.len().is_power_of_two() {
            watchers.descriptors.retain(|old| fds.find(Tag::Signals(old.id)).is_some());
        }
        watchers.descriptors_made = (watchers.descriptors_made + 1) % Tag::IDS;
        watchers.descriptors_made
    }

    pub(crate) fn watch(&mut self, id: u32, mask: Set) {
        let descriptors = &mut self.state.watchers.descriptors;
        match descriptors.iter_mut().find(|descriptor| descriptor.id == id) {
            Some(descriptor) => descriptor.mask = mask,
            None => descriptors.push(Descriptor { id, mask, is_readable: false }),
        }
        self.state.watchers.wake_sleepers();
    }

    pub(crate) fn watched_by(&self, id: u32) -> Set {
        let descriptors = &self.state.watchers.descriptors;
        descriptors.iter().find(|descriptor| descriptor.id == id).map_or(0, |found| found.mask)
    }
}

/// Takes one of the signals that `wanted` names, waiting until a time on the monotonic clock.
pub(crate) fn wait(
    process: &Process,
    wanted: impl Fn(&Signals<'_>) -> Set,
    deadline: Option<libc::timespec>,
) -> Result<Info, Errno> {
    let (futex, mut waited) = (Arc::new(AtomicU32::new(0)), Ok(()));
    loop {
        let mut signals = process.signals();
        let set = wanted(&signals);
        signals.own().awaited = 0;
        signals.state.watchers.sleepers.retain(|sleeper| !Arc::ptr_eq(sleeper, &futex));
        match (signals.take(set), waited) {
            (Some(info), _) => return Ok(info),
            (None, Err(Errno::ETIMEDOUT)) => return Err(Errno::EAGAIN),
            (None, Err(Errno::EINTR)) => {
                // The call may have waited before, however the futex was interrupted.
                current::set_restart(Restart::IfAsked);
                return Err(Errno::EINTR);
            }
            (None, _) => signals.own().awaited = set,
        }
        futex.store(0, Ordering::Relaxed);
        signals.state.watchers.sleepers.push(Arc::clone(&futex));
        drop(signals);
        waited = calls::park(&process.control, &futex, deadline);
    }
}
