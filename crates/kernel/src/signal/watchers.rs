//! The ways to take a signal without a handler: signalfds, and threads that wait for one.
//!
//! A signalfd of a guest that shares its process is an epoll descriptor. It watches an eventfd that
//! the guest cannot reach, which is kept readable for as long as a signal of the mask is pending.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::thread::futex;
use thinwall_abi::Errno;
use thinwall_abi::layout::{SiginfoHead, Sigset, Timespec};

use crate::signal::{SignalState, Signals};
use crate::sys;
use crate::sys::current::{self, Restart};
use crate::sys::errno;

/// The most signalfds that a guest can have. Each takes an eventfd of the host's, which the guest's
/// limit on descriptors does not count.
const MAX_DESCRIPTORS: usize = 16;

/// The ids of signalfds stay below this, so that they fit in a descriptor's tag.
const IDS: u32 = 1 << 31;

/// A guest's signalfds, and its threads that wait for a signal.
#[derive(Default)]
pub(super) struct Watchers {
    descriptors: Vec<Descriptor>,
    descriptors_made: u32,
    /// The futex of each thread that waits.
    sleepers: Vec<Arc<AtomicU32>>,
}

/// The kernel's side of a signalfd.
struct Descriptor {
    id: u32,
    mask: Sigset,
    event: OwnedFd,
    is_readable: bool,
}

impl Watchers {
    pub(super) fn wake_sleepers(&mut self) {
        for sleeper in self.sleepers.drain(..) {
            sleeper.store(1, Ordering::Release);
            let _ = futex::wake(&sleeper, futex::Flags::PRIVATE, 1);
        }
    }

    /// Makes each signalfd readable exactly if a signal of its mask is pending.
    #[inline]
    pub(super) fn update(&mut self, pending: impl Fn() -> Sigset) {
        for Descriptor { mask, event, is_readable, .. } in &mut self.descriptors {
            let was_readable = std::mem::replace(is_readable, pending() & *mask != 0);
            let _ = match (was_readable, *is_readable) {
                (false, true) => rustix::io::write(event, &1_u64.to_ne_bytes()),
                (true, false) => rustix::io::read(event, &mut [0; 8]),
                _ => continue,
            };
        }
    }
}

impl Signals<'_> {
    /// Returns a signalfd that watches nothing yet, and its id. `is_open` says whether the guest
    /// still has a descriptor for an earlier id.
    pub(crate) fn new_descriptor(
        &mut self,
        is_open: impl Fn(u32) -> bool,
    ) -> Result<(OwnedFd, u32), Errno> {
        let watchers = &mut self.state.watchers;
        watchers.descriptors.retain(|old| is_open(old.id));
        if watchers.descriptors.len() >= MAX_DESCRIPTORS {
            return Err(Errno::EMFILE);
        }
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(errno)?;
        let fd = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(errno)?;
        epoll::add(&fd, &event, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
            .map_err(errno)?;
        let id = (watchers.descriptors_made + 1) % IDS;
        watchers.descriptors_made = id;
        watchers.descriptors.push(Descriptor { id, mask: 0, event, is_readable: false });
        Ok((fd, id))
    }

    /// Sets the mask of the signalfd with this id.
    pub(crate) fn watch(&mut self, id: u32, mask: Sigset) {
        let descriptors = self.state.watchers.descriptors.iter_mut();
        descriptors.filter(|descriptor| descriptor.id == id).for_each(|found| found.mask = mask);
        self.state.watchers.wake_sleepers();
    }

    pub(crate) fn watched_by(&self, id: u32) -> Sigset {
        let descriptors = &self.state.watchers.descriptors;
        descriptors.iter().find(|descriptor| descriptor.id == id).map_or(0, |found| found.mask)
    }
}

/// Takes one of the signals that `wanted` returns, and waits for one if need be. At `deadline`, a
/// time on the monotonic clock, it fails with `EAGAIN`.
pub(crate) fn wait(
    owner: &SignalState,
    wanted: impl Fn(&Signals<'_>) -> Sigset,
    deadline: Option<Timespec>,
) -> Result<SiginfoHead, Errno> {
    let futex = Arc::new(AtomicU32::new(0));
    let mut waited = Ok(());
    loop {
        let mut signals = owner.lock();
        let set = wanted(&signals);
        signals.own().awaited = 0;
        signals.state.watchers.sleepers.retain(|sleeper| !Arc::ptr_eq(sleeper, &futex));
        match (signals.take(set), waited) {
            (Some(info), _) => return Ok(info),
            (None, Err(Errno::ETIMEDOUT)) => return Err(Errno::EAGAIN),
            (None, Err(Errno::EINTR)) => {
                // The call counts as started even if this futex wait was not: an earlier round of
                // the loop may have waited.
                current::set_restart(Restart::IfAsked);
                return Err(Errno::EINTR);
            }
            (None, _) => signals.own().awaited = set,
        }
        futex.store(0, Ordering::Relaxed);
        signals.state.watchers.sleepers.push(Arc::clone(&futex));
        drop(signals);
        waited = sys::futex_wait(&owner.stop, &futex, deadline);
    }
}
