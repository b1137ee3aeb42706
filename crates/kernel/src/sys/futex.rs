//! Waits on a futex in the host's memory, which stopping a guest interrupts, and wakes those who
//! wait on one in a guest's.
//!
//! # Safety
//!
//! Every pointer comes from a reference that outlives the call, or from [`GuestMemory`].

use std::sync::atomic::AtomicU32;

use thinwall_abi::Errno;
use thinwall_abi::layout::Timespec;

use crate::sys::guest_memory::GuestMemory;
use crate::sys::syscall::{failure, optional, pointer, word};
use crate::sys::{StopWord, arch, current};

/// Waits while `futex` is 0, until a time on the monotonic clock. A stop, or a signal for the
/// guest, makes it fail with `EINTR`.
pub(crate) fn futex_wait(
    stop: &StopWord,
    futex: &AtomicU32,
    deadline: Option<Timespec>,
) -> Result<(), Errno> {
    wait_unless(current::word_to_test(stop), futex, deadline)
}

/// As [`futex_wait`], but it tests the stop word and not the interrupt word. So a signal that is
/// due for the guest does not keep it from waiting.
pub(crate) fn futex_wait_until_stopped(
    stop: &StopWord,
    futex: &AtomicU32,
    deadline: Option<Timespec>,
) -> Result<(), Errno> {
    wait_unless(stop.word(), futex, deadline).inspect_err(|_| _ = current::take_restart())
}

fn wait_unless(
    stop: &AtomicU32,
    futex: &AtomicU32,
    mut deadline: Option<Timespec>,
) -> Result<(), Errno> {
    let op = word(libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG);
    let any = word(libc::FUTEX_BITSET_MATCH_ANY);
    let args = [pointer(futex), op, 0, optional(deadline.as_mut()), 0, any];
    // SAFETY: see the module's comment.
    match unsafe { arch::syscall(word(libc::SYS_futex), &args, stop) } {
        0.. => Ok(()),
        result => failure(result).map(drop),
    }
}

/// Wakes all who wait on a guest's futex, in any process.
pub(crate) fn futex_wake_all(memory: &GuestMemory<'_>, address: u32) {
    let futex = memory.for_linux(address, 4);
    // SAFETY: see the module's comment.
    unsafe { libc::syscall(libc::SYS_futex, futex, libc::FUTEX_WAKE, i32::MAX) };
}

/// Sets a guest's futex to `FUTEX_OWNER_DIED`. That clears `FUTEX_WAITERS`, so all waiters are woken.
///
/// For a priority-inheriting futex only the store succeeds. Linux hands such a one to its first
/// waiter when the owner's thread exits, and keeps the bit.
pub(crate) fn futex_set_owner_died(memory: &GuestMemory<'_>, address: u32) {
    let futex = memory.for_linux(address, 4);
    let bit = libc::FUTEX_OWNER_DIED.ilog2().cast_signed();
    let set = libc::FUTEX_OP(libc::FUTEX_OP_SET | libc::FUTEX_OP_OPARG_SHIFT, bit, 0, 0);
    // SAFETY: see the module's comment.
    unsafe {
        libc::syscall(libc::SYS_futex, futex, libc::FUTEX_WAKE_OP, i32::MAX, 0_usize, futex, set)
    };
}
