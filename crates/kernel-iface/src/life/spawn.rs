//! Runs a program from start to end, on threads of its own in the host's process.

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;
use std::{fmt, io, panic};

use wasmtime::{Instance, Store};

use super::loaded::{GuestInstance, StoreInstance};
use super::{EntryPoint, Outcome, Signaller};
use crate::exit::StopReason;
use crate::kernel::{Process, ThreadKind};
use crate::stop::{CpuClock, REPEAT, TimerThread, Watchdog};
use crate::{Error, Exit, Kernel, KillHandle, sys};

/// Starts the program in `instance` on a new thread, which takes the store along.
///
/// The thread has a working directory and a umask of its own, and the host's
/// signals are blocked there. Only a guest that was started this way may change
/// those, map memory, or be stopped while it is blocked.
///
/// If the module went through `thinwall-rewrite`, this also runs its deferred
/// start function, gives it a main stack of 8 MiB, and lets it be stopped and
/// handle signals while it computes. When the guest ends, its descriptors are closed and its
/// mappings removed. Until then nothing else may use its memory, if that is
/// shared: the guest can protect any page of it.
pub fn spawn<T: Send + 'static>(
    store: Store<T>,
    instance: Instance,
    get: impl Fn(&mut T) -> &mut Kernel + Send + 'static,
) -> Result<Guest<T>, Error> {
    let mut guest_instance = StoreInstance::new(store, instance, get)?;
    let started =
        [TimerThread::Timeouts, TimerThread::Timers].into_iter().try_for_each(TimerThread::start);
    started.map_err(Error::resource("start the thread that keeps time"))?;
    let (stack_size, kernel) = (guest_instance.stack_size(), guest_instance.kernel());
    let (process, kill_handle) = (Arc::clone(&kernel.process), kernel.kill_handle());
    let (signaller, start) = (Signaller::in_process(&process), Instant::now());
    let directory = kernel.directory.take();
    let watchdog = kernel.start_watchdog(CpuClock::Threads)?;

    // The new thread is waited for only if it has something to do that can fail.
    let can_fail = directory.is_some() || process.layers.needs_own_thread();
    let (report, entered) = can_fail.then(mpsc::channel).unzip();
    let run = move || {
        sys::masks::block_host_signals();
        let isolated = isolate(directory)
            .map_err(Error::resource("give the guest a working directory of its own"))
            .and_then(|thread| process.layers.enter_thread(&process.fds).map(|()| thread));
        let thread = *isolated.as_ref().unwrap_or(&ThreadKind::OwnWithSharedDirectory);
        if isolated.is_err() {
            process.stop.record(StopReason::Exit(Exit::Code(0)));
        }
        if let Some(report) = report {
            let _ = report.send(isolated);
        }

        guest_instance.prepare(thread);
        super::run_thread(&process, &mut guest_instance, EntryPoint::Main(0));
        process.signals().remove_thread(0);
        process.threads.wait_until_alone(&process.stop);
        process.threads.join_all();
        let outcome = super::outcome(&process);
        end(&process, &mut guest_instance, watchdog);
        process.meter.add_wall_time(start);
        outcome.map(|outcome| (outcome, guest_instance.store))
    };
    let thread = thread::Builder::new()
        .name("thinwall-guest".into())
        .stack_size(stack_size)
        .spawn(run)
        .map_err(Error::resource("start a thread for the guest"))?;

    if let Some(Ok(Err(error))) = entered.map(|entered| entered.recv()) {
        return Err(error);
    }
    Ok(Guest { thread, kill_handle, signaller })
}

fn isolate(directory: Option<OwnedFd>) -> rustix::io::Result<ThreadKind> {
    match (sys::thread::unshare_attributes(), directory) {
        (Ok(()), Some(directory)) => rustix::process::fchdir(directory).map(|()| ThreadKind::Own),
        (Ok(()), None) => Ok(ThreadKind::Own),
        (Err(error), Some(_)) => Err(error),
        (Err(_), None) => Ok(ThreadKind::OwnWithSharedDirectory),
    }
}

/// Does what Linux does for a process that exits.
fn end(process: &Process, instance: &mut dyn GuestInstance, _until_now: Watchdog) {
    // As on Linux, the guest's own sockets no longer linger. One that it left in flight
    // would, so a close that takes long is interrupted as if the guest was being killed.
    process.stop.record(StopReason::Exit(Exit::Code(0)));
    let kill_handle = KillHandle(Arc::clone(&process.stop));
    let _interrupter =
        TimerThread::Timers.call_at(Instant::now() + REPEAT, move || kill_handle.kill());
    process.signals().end();
    instance.release_memory();
    *crate::lock(&process.threads.loader) = None;
    process.locks.release_all();
    process.fds.close_all();
    process.stop.remove_target(0);
}

/// A guest that [`spawn`] has started. Dropping this leaves it running.
pub struct Guest<T: 'static> {
    thread: JoinHandle<thread::Result<(Outcome, Store<T>)>>,
    kill_handle: KillHandle,
    signaller: Signaller,
}

impl<T> Guest<T> {
    /// A handle with which any thread can kill the guest.
    pub fn kill_handle(&self) -> KillHandle {
        self.kill_handle.clone()
    }

    /// Sends the guest a signal, which no other guest and no thread of the host sees.
    /// It does nothing to a guest that has ended.
    ///
    /// # Errors
    ///
    /// `EINVAL` for a number that is no signal's, `ENOSYS` for a signal that would
    /// stop the guest, and `EAGAIN` if too many are queued.
    pub fn signal(&self, signal: i32) -> io::Result<()> {
        self.signaller.send(signal)
    }

    /// A handle with which any thread can signal the guest.
    pub fn signaller(&self) -> Signaller {
        self.signaller.clone()
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits for the guest to end, and hands back its store. An error is a trap.
    ///
    /// # Panics
    ///
    /// Passes on a panic of a layer or of another host function.
    pub fn join(self) -> (wasmtime::Result<Exit>, Store<T>) {
        self.thread.join().flatten().unwrap_or_else(|panic| panic::resume_unwind(panic))
    }
}

impl<T> fmt::Debug for Guest<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guest").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
