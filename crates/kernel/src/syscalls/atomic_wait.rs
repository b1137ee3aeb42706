//! `memory.atomic.wait` and `notify`, as host calls that can be interrupted.
//!
//! A futex on the guest's word would not do: it compares only 32 bits, and may
//! wake spuriously.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::thread::futex;
use thinwall_abi::Errno;
use thinwall_os::lock;

use crate::process::Process;
use crate::sys;
use crate::sys::guest_memory::GuestMemory;

// The results of `memory.atomic.wait`.
const WOKEN: i32 = 0;
const NOT_EQUAL: i32 = 1;
const TIMED_OUT: i32 = 2;

/// The waiting threads, by host address and then by arrival. Each sleeps on a word of its own.
/// The table is global because guests can share a memory.
static WAITERS: Mutex<BTreeMap<(usize, u64), Arc<AtomicU32>>> = Mutex::new(BTreeMap::new());
/// Numbers the waits in order of arrival.
static ARRIVALS: AtomicU64 = AtomicU64::new(0);

/// Keeps other threads from starting or ending a wait.
pub(crate) fn lock_for_fork()
-> std::sync::MutexGuard<'static, BTreeMap<(usize, u64), Arc<AtomicU32>>> {
    lock(&WAITERS)
}

/// A word of a guest's memory, on which threads can wait.
pub struct AtomicWord<'a> {
    process: &'a Process,
    memory: &'a GuestMemory<'a>,
    address: u32,
    /// The word's address in the host, by which waiters and notifiers find each other.
    identity: usize,
}

impl<'a> AtomicWord<'a> {
    /// The word of `size` bytes at `address`. Fails if those are not in the memory.
    pub fn new(
        process: &'a Process,
        memory: &'a GuestMemory<'a>,
        address: u32,
        size: u64,
    ) -> Result<Self, Errno> {
        Ok(Self { process, memory, address, identity: memory.identity(address.into(), size)? })
    }

    /// `memory.atomic.wait32` or `wait64`. It also returns when the guest is stopped.
    pub fn wait<const N: usize>(&self, expected: [u8; N], nanos: i64) -> Result<i32, Errno> {
        let key = (self.identity, ARRIVALS.fetch_add(1, Ordering::Relaxed));
        let signal = Arc::new(AtomicU32::new(0));
        {
            let mut waiters = lock(&WAITERS);
            let mut current = [0; N];
            self.memory.read(self.address, &mut current)?;
            if current != expected {
                return Ok(NOT_EQUAL);
            }
            waiters.insert(key, Arc::clone(&signal));
        }

        let stop = &self.process.stop;
        // A negative timeout never ends.
        let deadline =
            u64::try_from(nanos).ok().map(Duration::from_nanos).and_then(sys::monotonic_deadline);
        // No signal handler can run during this instruction, so block the signals that have one:
        // another thread may take them.
        let deflects = self.process.signals().deflect_handled();
        while signal.load(Ordering::Acquire) == 0
            && stop.check().is_ok()
            && sys::futex_wait_until_stopped(stop, &signal, deadline) != Err(Errno::ETIMEDOUT)
        {
        }
        if deflects {
            self.process.signals().end_wait();
        }
        // A notifier removes the entry, and has counted this waiter if it did.
        Ok(if lock(&WAITERS).remove(&key).is_none() { WOKEN } else { TIMED_OUT })
    }

    /// `memory.atomic.notify`: wakes at most `count` waiters, and returns how many it woke.
    pub fn notify(&self, count: u32) -> i32 {
        let mut waiters = lock(&WAITERS);
        let here = (self.identity, 0)..=(self.identity, u64::MAX);
        let mut woken = 0;
        for (_, signal) in waiters.extract_if(here, |_, _| true).take(count as usize) {
            signal.store(1, Ordering::Release);
            let _ = futex::wake(&signal, futex::Flags::PRIVATE, 1);
            woken += 1;
        }
        woken
    }
}
