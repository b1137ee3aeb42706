//! `memory.atomic.wait` and `notify`, as host calls that can be interrupted.
//!
//! A futex on the guest's word would not do: it compares only 32 bits, and may
//! wake spuriously.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rustix::thread::futex;
use thinwall_abi::Errno;
use thinwall_rewrite::reserved::{self, MODULE, NOTIFY, WAIT32, WAIT64};
use wasmtime::{AsContextMut, Caller, Linker, Result, Trap};

use crate::entry::{Entered, Get};
use crate::kernel::Process;
use crate::sys::memory::{GuestMemory, Stored};
use crate::{lock, sys};

pub(crate) const NAMES: [&str; 3] = [WAIT32, WAIT64, NOTIFY];

const WOKEN: i32 = 0;
const NOT_EQUAL: i32 = 1;
const TIMED_OUT: i32 = 2;

/// By host address and then by arrival. Each waiter sleeps on a word of its own.
/// The table is global because guests can share a memory.
static WAITERS: Mutex<BTreeMap<(usize, u64), Arc<AtomicU32>>> = Mutex::new(BTreeMap::new());
static ARRIVALS: AtomicU64 = AtomicU64::new(0);

/// Keeps other threads from starting or ending a wait.
pub(crate) fn lock_for_fork()
-> std::sync::MutexGuard<'static, BTreeMap<(usize, u64), Arc<AtomicU32>>> {
    lock(&WAITERS)
}

/// The operands that name a word: its address, the static offset and the memory.
struct Place(u32, u32, u32);

pub(crate) fn define<T: 'static>(
    linker: &mut Linker<T>,
    name: &str,
    get: impl Get<T>,
) -> Result<()> {
    match name {
        WAIT32 => linker.func_wrap(
            MODULE,
            name,
            move |mut caller: Caller<'_, T>, address, expected: u32, timeout, offset, memory| {
                with_word(&mut caller, get, Place(address, offset, memory), 4, |word| {
                    word.wait(expected.to_le_bytes(), timeout)
                })
            },
        )?,
        WAIT64 => linker.func_wrap(
            MODULE,
            name,
            move |mut caller: Caller<'_, T>, address, expected: u64, timeout, offset, memory| {
                with_word(&mut caller, get, Place(address, offset, memory), 8, |word| {
                    word.wait(expected.to_le_bytes(), timeout)
                })
            },
        )?,
        NOTIFY => linker.func_wrap(
            MODULE,
            name,
            move |mut caller: Caller<'_, T>, address, count, offset, memory| {
                with_word(&mut caller, get, Place(address, offset, memory), 4, |word| {
                    Ok(word.notify(count))
                })
            },
        )?,
        _ => linker,
    };
    Ok(())
}

struct Word<'a> {
    process: &'a Process,
    memory: &'a GuestMemory<'a>,
    address: u32,
    identity: usize,
}

fn with_word<T>(
    caller: &mut Caller<'_, T>,
    get: impl Get<T>,
    Place(address, offset, memory): Place,
    size: u64,
    f: impl FnOnce(Word<'_>) -> Result<i32, Trap>,
) -> Result<i32> {
    let address = u64::from(address) + u64::from(offset);
    if !address.is_multiple_of(size) {
        return Err(Trap::HeapMisaligned.into());
    }
    let address = u32::try_from(address).map_err(|_| Trap::MemoryOutOfBounds)?;
    let linear = caller.get_export(&reserved::memory(memory)).into();

    let entered = Entered::new(caller, get)?;
    let mut stored = Stored { store: caller.as_context_mut(), linear: &linear };
    let (process, memory) = (&*entered.0.process, GuestMemory::new(&mut stored));
    let result = match memory.identity(address.into(), size) {
        Ok(identity) => f(Word { process, memory: &memory, address, identity }),
        Err(_) => Err(Trap::MemoryOutOfBounds),
    };
    entered.leave(caller, get)?;
    Ok(result?)
}

impl Word<'_> {
    fn wait<const N: usize>(&self, expected: [u8; N], nanos: i64) -> Result<i32, Trap> {
        let key = (self.identity, ARRIVALS.fetch_add(1, Ordering::Relaxed));
        let signal = Arc::new(AtomicU32::new(0));
        {
            let mut waiters = lock(&WAITERS);
            let mut current = [0; N];
            self.memory.read(self.address, &mut current).map_err(|_| Trap::MemoryOutOfBounds)?;
            if current != expected {
                return Ok(NOT_EQUAL);
            }
            waiters.insert(key, Arc::clone(&signal));
        }

        let (stop, deadline) = (&self.process.stop, deadline(nanos));
        // No handler can run in this instruction, so a signal for one is better sent elsewhere.
        let deflects = self.process.signals().deflect_handled();
        while signal.load(Ordering::Acquire) == 0
            && stop.check().is_ok()
            && sys::calls::park_until_ended(stop, &signal, deadline) != Err(Errno::ETIMEDOUT)
        {
        }
        if deflects {
            self.process.signals().end_wait();
        }
        // A notifier removes the entry, and has counted this waiter if it did.
        Ok(if lock(&WAITERS).remove(&key).is_none() { WOKEN } else { TIMED_OUT })
    }

    fn notify(&self, count: u32) -> i32 {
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

/// A negative timeout never ends.
pub(crate) fn deadline(nanos: i64) -> Option<libc::timespec> {
    const SECOND: i64 = 1_000_000_000;

    let now = sys::calls::clock_gettime(libc::CLOCK_MONOTONIC).ok().filter(|_| nanos >= 0)?;
    let fraction = now.tv_nsec + nanos % SECOND;
    Some(libc::timespec {
        tv_sec: now.tv_sec + nanos / SECOND + fraction / SECOND,
        tv_nsec: fraction % SECOND,
    })
}
