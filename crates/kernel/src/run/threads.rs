//! The life of one of a guest's threads: its start, the programs that it executes, and its end.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem, panic, thread};

use thinwall_abi::Errno;
use thinwall_os::lock;

use crate::backend::{
    EngineError, EntryPoint, Failure, Instance, Loader, Outcome, ThreadIndex, ThreadKind, Unwind,
};
use crate::dispatch::Router;
use crate::exit::{Exit, Fatal, StopReason};
use crate::limits::Limit;
use crate::process::{Process, Task};
use crate::stop::StopState;
use crate::sys;
use crate::sys::signals::masks;
use crate::sys::stack;

/// Starts a thread at this `function` of the guest's table, and returns its id. `caller` is the
/// instance that asks for it.
pub fn spawn_thread(caller: &Router, function: i32, arg: i32) -> Result<i32, Errno> {
    let Task { process, thread } = &caller.task;
    if !process.threads.are_possible.load(Ordering::Relaxed) || *thread == ThreadKind::Borrowed {
        return Err(Errno::ENOSYS);
    }
    start_thread(&caller.task, Some(function), arg).map(|(_, id)| id)
}

/// As [`spawn_thread`], for wasi-threads. The id is the thread's index, so that the guest learns
/// nothing of the host's threads. A caller on the embedder's thread needs
/// [`OtherThreads`](super::OtherThreads).
pub fn spawn_wasi_thread(caller: &Router, arg: i32) -> Result<ThreadIndex, Errno> {
    start_thread(&caller.task, None, arg).map(|(index, _)| index)
}

/// Returns the new thread's index, and Linux's id for it.
fn start_thread(
    Task { process, thread: kind }: &Task,
    function: Option<i32>,
    arg: i32,
) -> Result<(ThreadIndex, i32), Errno> {
    let threads = &process.threads;
    let loader = lock(&threads.loader).clone().ok_or(Errno::ENOSYS)?;
    // A guest that keeps asking at its limit must not make the host count its mappings.
    let has_room = !threads.is_full() && process.mappings.reserve_thread();
    let thread_index = has_room.then(|| threads.add()).flatten();
    let Some(thread_index) = thread_index else {
        process.meter.hit(Limit::Threads);
        return Err(Errno::EAGAIN);
    };
    let fork_lock = lock(&threads.fork_lock);
    // Threads that were queued at the lock must not delay the guest's end.
    let instance = process.stop.check().ok().and_then(|()| loader.instantiate().ok());
    let mut signals = process.signals();
    signals.add_thread(thread_index);
    if process.owns_process() {
        // The new thread inherits the real mask.
        signals.hold_real();
    }

    let own_id = Arc::new(AtomicI32::new(0));
    let entry = EntryPoint::Thread { index: thread_index, function, arg };
    let started = instance.and_then(|mut instance| {
        instance.prepare(*kind);
        let (process, own_id) = (Arc::clone(process), Arc::clone(&own_id));
        let builder = thread::Builder::new().stack_size(stack::size(instance.wasm_stack_size()));
        let has_embedders_mask = *kind == ThreadKind::Borrowed;
        let run = move || {
            if has_embedders_mask {
                masks::block_host_signals();
            }
            own_id.store(sys::thread::gettid(), Ordering::Release);
            exec_loop(&process, instance, entry);
        };
        builder.name("thinwall-guest".into()).spawn(run).ok()
    });
    let Some(handle) = started else {
        drop((signals, fork_lock));
        threads.cancel();
        leave(process, thread_index, None);
        return Err(Errno::EAGAIN);
    };
    let id = sys::thread::id_of(&handle).unwrap_or_else(|| own_id.load(Ordering::Acquire));
    signals.after_host_thread();
    signals.name_thread(thread_index, id);
    drop(signals);
    threads.keep_handle(thread_index, handle);
    Ok((thread_index, id))
}

/// Removes a thread from the guest, and drops its instance. This is the last thing that a thread
/// does, unless it is the one to end the guest.
fn leave(process: &Process, thread_index: ThreadIndex, instance: Option<Box<dyn Instance>>) {
    process.signals().remove_thread(thread_index);
    let _fork_lock = lock(&process.threads.fork_lock);
    drop(instance);
    process.stop.retire_target(thread_index);
    process.threads.remove();
}

/// Runs a thread, and then whichever programs it executes.
pub(super) fn exec_loop(process: &Process, mut instance: Box<dyn Instance>, mut entry: EntryPoint) {
    loop {
        run_thread(process, &mut *instance, entry);
        if !process.owns_process() {
            break;
        }
        masks::block_host_signals();
        let next = lock(&process.next_program).take();
        match (process.stop.check(), next) {
            (Err(StopReason::Fatal(Fatal::Replaced)), Some(next)) => {
                instance = replace_program(process, instance, next)
                    .unwrap_or_else(|error| process.finish(Err(Failure::Engine(error))));
                entry = EntryPoint::Main(entry.thread_index());
            }
            (Ok(()) | Err(StopReason::Fatal(Fatal::Replaced)), _) => break,
            (Err(_), _) => {
                process.robust_lists.wait_for_others(&process.stop);
                // Keep the lock for ever, so that only the first thread to get here ends the
                // process. A second would not learn of a trap, which the first has taken.
                mem::forget(lock(&process.threads.fork_lock));
                process.finish(process_outcome(process));
            }
        }
    }
    leave(process, entry.thread_index(), Some(instance));
}

/// Completes the `execve` of a module: drops the old instance, and makes one of the new program.
fn replace_program(
    process: &Process,
    mut old: Box<dyn Instance>,
    next: Arc<dyn Loader>,
) -> Result<Box<dyn Instance>, EngineError> {
    old.release_memory();
    drop(old);
    process.set_loader(Arc::clone(&next));
    process.meter.forget_memory();
    process.has_forked.store(false, Ordering::Relaxed);
    process.stop.resume();
    let mut instance = next.instantiate()?;
    instance.prepare(ThreadKind::Own);
    Ok(instance)
}

/// Runs one thread's code. Unless only that thread has ended, the others are then stopped.
pub(super) fn run_thread(process: &Process, instance: &mut dyn Instance, entry: EntryPoint) {
    let run = AssertUnwindSafe(|| process.meter.on_cpu(|| instance.run(entry)));
    match panic::catch_unwind(run) {
        Ok(Err(Unwind::ThreadExit)) => {}
        Ok(Ok(())) if matches!(entry, EntryPoint::Thread { .. }) => {
            process.threads.exit(&process.stop, 0);
        }
        Ok(result) => end_guest(process, exit_outcome(&process.stop, result)),
        Err(panic) => end_guest(process, Err(Failure::Panic(panic))),
    }
}

/// Ends the guest with the outcome of one of its threads, unless another has ended it.
pub(super) fn end_guest(process: &Process, outcome: Outcome) {
    match outcome {
        Ok(exit) => stop_others(process, StopReason::Exit(exit)),
        Err(Failure::Fatal(Fatal::OtherThread | Fatal::Replaced, _)) => {}
        Err(failure) => {
            lock(&process.threads.failure).get_or_insert(failure);
            stop_others(process, StopReason::Fatal(Fatal::OtherThread));
        }
    }
}

/// Records the stop reason, and interrupts the guest's other threads.
fn stop_others(process: &Process, reason: StopReason) {
    process.stop.record(reason);
    if process.owns_process() {
        // This thread is about to end the process, or to replace its program.
        process.stop.interrupt_others();
    } else if !process.threads.is_alone() {
        process.stop.enforce(reason);
    }
}

/// How the guest has ended: with the first failure of any thread, or else by its stop reason.
pub(super) fn process_outcome(process: &Process) -> Outcome {
    lock(&process.threads.failure).take().map_or_else(|| exit_outcome(&process.stop, Ok(())), Err)
}

/// How a guest has ended, given what the call into it returned.
pub fn exit_outcome(stop: &StopState, result: Result<(), Unwind>) -> Outcome {
    let (unwound_for, error) = match result {
        Ok(()) | Err(Unwind::ThreadExit) => (None, None),
        Err(Unwind::Stopped(reason)) => (Some(reason), None),
        Err(Unwind::Engine(error)) => (None, Some(error)),
    };
    // A guest that was stopped has trapped as if its stack were full. The stop word has the real
    // cause.
    match (stop.check().err().or(unwound_for), error) {
        (Some(StopReason::Exit(exit)), _) => Ok(exit),
        (Some(StopReason::Fatal(fatal)), error) => Err(Failure::Fatal(fatal, error)),
        (None, Some(error)) => Err(Failure::Engine(error)),
        (None, None) => Ok(Exit::Code(0)),
    }
}
