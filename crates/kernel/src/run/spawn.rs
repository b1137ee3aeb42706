//! Runs a program from start to end, on threads of its own in the host's process.

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use thinwall_os::lock;

use crate::backend::{EntryPoint, Instance, Outcome, ThreadKind};
use crate::error::Error;
use crate::exit::{Exit, StopReason};
use crate::layer::LayerStack;
use crate::process::Process;
use crate::run::threads::{process_outcome, run_thread};
use crate::run::{Signaller, start_watchdog};
use crate::stop::{CpuClock, KillHandle, REPEAT, TimerThread, Watchdog};
use crate::sys;
use crate::sys::signals::masks;
use crate::sys::stack;

/// Starts a program on a new thread, which runs `instance`, the program's first.
pub fn spawn<I: Instance + 'static>(
    process: Arc<Process>,
    layers: LayerStack,
    mut instance: I,
) -> Result<GuestThread<I>, Error> {
    let started =
        [TimerThread::Timeouts, TimerThread::Timers].into_iter().try_for_each(TimerThread::start);
    started.map_err(Error::resource("start the thread that keeps time"))?;
    let stack_size = stack::size(instance.wasm_stack_size());
    let kill_handle = process.stop.kill_handle();
    let signaller = Signaller::in_process(&process.signals);
    let start = Instant::now();
    let directory = lock(&process.directory).take();
    let watchdog = start_watchdog(&process, CpuClock::Threads)?;

    // The new thread is waited for only if it has something to do that can fail.
    let can_fail = directory.is_some() || layers.needs_own_thread();
    let (report, entered) = can_fail.then(mpsc::channel).unzip();
    let run = move || {
        masks::block_host_signals();
        let isolated = isolate(directory)
            .map_err(Error::resource("give the guest a working directory of its own"))
            .and_then(|thread| layers.enter_thread(&process.fds).map(|()| thread));
        let thread = *isolated.as_ref().unwrap_or(&ThreadKind::OwnWithSharedDirectory);
        if thread == ThreadKind::Own {
            process.files.forget_starts();
        }
        process.files.add_second_wall(&process.fds, false);
        if isolated.is_err() {
            process.stop.record(StopReason::Exit(Exit::Code(0)));
        }
        if let Some(report) = report {
            let _ = report.send(isolated);
        }

        instance.prepare(thread);
        run_thread(&process, &mut instance, EntryPoint::Main(0));
        process.signals().remove_thread(0);
        process.threads.wait_until_alone(&process.stop);
        process.threads.join_all();
        let outcome = process_outcome(&process);
        end(&process, &mut instance, watchdog);
        process.meter.add_wall_time(start);
        (outcome, instance)
    };
    let thread = thread::Builder::new()
        .name("thinwall-guest".into())
        .stack_size(stack_size)
        .spawn(run)
        .map_err(Error::resource("start a thread for the guest"))?;

    if let Some(Ok(Err(error))) = entered.map(|entered| entered.recv()) {
        return Err(error);
    }
    Ok(GuestThread { thread, kill_handle, signaller })
}

/// Gives this thread a working directory and a umask of its own, and enters `directory`. If Linux
/// forbids the former, that is an error only if there is a directory to enter.
fn isolate(directory: Option<OwnedFd>) -> rustix::io::Result<ThreadKind> {
    match (sys::thread::unshare_attributes(), directory) {
        (Ok(()), Some(directory)) => rustix::process::fchdir(directory).map(|()| ThreadKind::Own),
        (Ok(()), None) => Ok(ThreadKind::Own),
        (Err(error), Some(_)) => Err(error),
        (Err(_), None) => Ok(ThreadKind::OwnWithSharedDirectory),
    }
}

/// Does what Linux does for a process that exits. The watchdog runs until that is done.
fn end(process: &Process, instance: &mut dyn Instance, _watchdog: Watchdog) {
    // As on Linux, the guest's own sockets do not linger at its exit. A socket that it left in
    // flight would, so a close that takes long is interrupted as if the guest was being killed.
    process.stop.record(StopReason::Exit(Exit::Code(0)));
    let kill_handle = process.stop.kill_handle();
    let _interrupter =
        TimerThread::Timers.call_at(Instant::now() + REPEAT, move || kill_handle.kill());
    process.signals().end();
    instance.release_memory();
    *lock(&process.threads.loader) = None;
    process.locks.release_all();
    process.ipc.remove_all(|| true);
    process.files.close_all();
    process.fds.close_all();
    process.stop.remove_target(0);
}

/// The first thread of a guest that [`spawn()`] has started. Dropping this leaves it running.
#[derive(Debug)]
pub struct GuestThread<I> {
    /// The thread. Joining it gives how the guest has ended, and its first instance.
    pub thread: JoinHandle<(Outcome, I)>,
    /// Kills the guest.
    pub kill_handle: KillHandle,
    /// Signals the guest.
    pub signaller: Signaller,
}
