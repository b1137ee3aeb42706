//! The robust mutexes that each thread holds, which are given up when it ends.
//!
//! Linux cannot walk a guest's list, whose pointers are the guest's addresses. So each thread walks
//! its own when it leaves the guest's code for good, and before an `execve`.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{iter, thread};

use libc::FUTEX_TID_MASK;
use thinwall_abi::Errno;

use crate::stop::StopState;
use crate::sys;
use crate::sys::guest_memory::GuestMemory;

/// Linux's limit on the entries that it looks at, in case the list has a cycle.
const MAX_ENTRIES: usize = 2048;

/// For how long a process that is ending waits for its threads to walk their lists.
const PATIENCE: Duration = Duration::from_secs(1);

/// The sizes of `struct robust_list_head`, where `long` has four bytes and where it has eight.
const NARROW: u32 = 12;
const WIDE: u32 = 24;

/// A thread's `struct robust_list_head`.
#[derive(Clone, Copy)]
pub(crate) struct Head {
    /// 0 if the thread has no list.
    pub(crate) address: u32,
    pub(crate) len: u32,
}

thread_local! {
    static HEAD: Cell<Head> = const { Cell::new(Head::NONE) };
}

impl Head {
    const NONE: Self = Self { address: 0, len: NARROW };

    /// This thread's head.
    pub(crate) fn current() -> Self {
        HEAD.get()
    }

    /// The address and the value of each futex in the list, and then of the one that the thread was
    /// about to lock or unlock.
    fn futexes(self, memory: &GuestMemory<'_>) -> impl Iterator<Item = (u32, u32)> {
        let read = move |address: u32| memory.read_value::<u32>(address).ok();
        // The lowest bit of a pointer marks a priority-inheriting mutex.
        let pointer = move |address: u32| read(address).map(|entry| entry & !1);
        // Addresses wrap at 32 bits, so the low half of a wide offset is all that counts.
        let field = |index: u32| self.address.saturating_add(index * self.len / 3);
        let offset = read(field(1)).filter(|_| self.address != 0);
        let pending = pointer(field(2)).filter(|entry| *entry != 0);
        iter::successors(pointer(self.address), move |entry| pointer(*entry))
            .take_while(move |entry| *entry != self.address)
            .take(MAX_ENTRIES)
            .filter(move |entry| Some(*entry) != pending)
            .chain(pending)
            .filter_map(move |entry| {
                let address = entry.wrapping_add(offset?);
                Some((address, read(address)?))
            })
    }
}

fn is_own(futex: u32) -> bool {
    futex & FUTEX_TID_MASK == sys::thread::gettid().cast_unsigned()
}

/// Whether this thread holds a robust mutex.
pub(crate) fn holds_locks(memory: &GuestMemory<'_>) -> bool {
    Head::current().futexes(memory).any(|(_, value)| is_own(value))
}

/// Counts the threads of a process that have a list.
#[derive(Default)]
pub(crate) struct RobustLists(AtomicU32);

impl RobustLists {
    /// Sets this thread's list. The thread must be the guest's own.
    pub(crate) fn set(&self, head: Head) -> Result<(), Errno> {
        matches!(head.len, NARROW | WIDE).then(|| self.replace(head)).ok_or(Errno::EINVAL)
    }

    /// Whether no thread has a list.
    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(SeqCst) == 0
    }

    fn replace(&self, head: Head) {
        match (HEAD.replace(head).address, head.address) {
            (0, 1..) => _ = self.0.fetch_add(1, SeqCst),
            (1.., 0) => _ = self.0.fetch_sub(1, SeqCst),
            _ => {}
        }
    }

    /// Tells the waiters for this thread's mutexes that their owner has died, and forgets its list.
    /// Returns whether it had one.
    pub(crate) fn release(&self, memory: &GuestMemory<'_>) -> bool {
        let head = Head::current();
        if head.address == 0 {
            return false;
        }
        // A mutex that has been given up can be linked into its next owner's list at once.
        for (address, value) in head.futexes(memory).collect::<Vec<_>>() {
            if is_own(value) {
                sys::futex_set_owner_died(memory, address);
            } else if value & FUTEX_TID_MASK == 0 {
                // The thread has unlocked it, and may have woken nobody yet.
                sys::futex_wake_all(memory, address);
            }
        }
        self.replace(Head::NONE);
        true
    }

    /// Waits until the other threads, which are being stopped, have released their lists.
    pub(crate) fn wait_for_others(&self, stop: &StopState) {
        let mut start = None;
        while self.0.load(SeqCst) > 0 && start.get_or_insert_with(Instant::now).elapsed() < PATIENCE
        {
            stop.interrupt_others();
            thread::sleep(Duration::from_micros(200));
        }
    }

    /// A forked child has no lists.
    pub(crate) fn after_fork(&self) {
        HEAD.set(Head::NONE);
        self.0.store(0, SeqCst);
    }
}
