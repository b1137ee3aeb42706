//! Makes this thread one of a guest's, for as long as it runs that guest's code.
#![expect(unsafe_code, reason = "lends the guest's memories to signal handlers")]

use std::sync::atomic::{AtomicU32, Ordering};

use crate::backend::{EntryPoint, ThreadIndex};
use crate::process::Process;
use crate::stop::StopState;
use crate::sys::current;
use crate::sys::current::InterruptWords;
use crate::sys::guest_memory::{GuestMemory, Remembered};
use crate::sys::signals::fault_recovery::with_recovery;

/// What the kernel has to know of an instance that is about to run.
#[derive(Debug)]
pub struct InstanceInfo {
    /// The [extent](crate::backend::Memory::extent) of the instance's memory.
    pub memory: (*mut u8, usize),
    /// How many bytes at the start of that memory must not be remapped.
    pub sealed: u64,
    /// The word that the instance's polls for signals load, or null.
    pub signal_flag: *const AtomicU32,
    /// Whether its code has the polls that run signal handlers.
    pub has_polls: bool,
    /// Whether it can start threads.
    pub has_threads: bool,
    /// Whether it spells `SIG_IGN` as Rust's `libc` does.
    pub is_rust: bool,
    /// Whether its syscalls are made by a linked layer, so that it knows nothing of signals.
    pub has_linked_layer: bool,
}

/// Calls `f` with the guest open to signals and to being stopped, and with its faults recovered.
///
/// # Safety
///
/// The memory and the flag in `instance` must stay alive and in place until this returns.
pub unsafe fn enter<R>(
    process: &Process,
    entry: EntryPoint,
    instance: &InstanceInfo,
    f: impl FnOnce() -> R,
) -> R {
    struct Leave<'a>(&'a StopState, ThreadIndex);

    impl Drop for Leave<'_> {
        fn drop(&mut self) {
            Remembered::clear();
            // The thread stays a target, since closing the guest's files can block.
            self.0.set_target(self.1, InterruptWords::NONE);
            current::leave();
        }
    }

    if let EntryPoint::Main(_) = entry {
        process.mappings.seal(instance.sealed);
        process.threads.are_possible.store(instance.has_threads, Ordering::Relaxed);
    }
    let stop = &*process.stop;
    let index = entry.thread_index();
    let _leave = Leave(stop, index);
    // SAFETY: the caller's promise. `_leave` clears both.
    let words = unsafe {
        Remembered::set(stop, instance.memory);
        current::enter(stop, index, instance.signal_flag)
    };
    let run = || {
        stop.set_target(index, words);
        if stop.check().is_ok() {
            process.signals().start(instance.has_polls, instance.is_rust);
        }
        if instance.has_linked_layer && process.owns_process() {
            process.signals().ignore_write_signals();
        }
        let result = f();
        // Another thread may have mapped more since this one last looked.
        let size = GuestMemory::remembered(stop)
            .map_or(0, |it| it.extent().1)
            .max(process.mappings.extent().end());
        // SAFETY: the caller's promise. The mappings lie within the memory.
        let memory = unsafe { GuestMemory::from_extent((instance.memory.0, size)) };
        process.robust_lists.release(&memory);
        result
    };
    // SAFETY: the caller's promise. The mappings keep their extent up to date.
    unsafe { with_recovery(stop, instance.memory.0, process.mappings.extent(), run) }
}
