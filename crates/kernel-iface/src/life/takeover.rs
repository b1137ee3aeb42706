//! A guest that has its process to itself.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use corosensei::stack::DefaultStack;

use super::{EntryPoint, Loaded, Loader, Outcome, ParentLink, threads};
use crate::exit::{Fatal, StopReason};
use crate::kernel::{Process, ThreadKind};
use crate::stop::{CpuClock, REPEAT, Subreaper};
use crate::sys::{masks, process as real};
use crate::{Errno, Error, Kernel, Usage, lock};

/// Ends the process, given how the guest ended and whether this is a child that it forked.
pub type Finish = Box<dyn Fn(Outcome, Usage, bool) + Send + Sync>;

pub(crate) struct Takeover {
    finish: Finish,
    started: Instant,
    /// If no host has spawned this process, and there is a timeout.
    pub(crate) subreaper: Option<Subreaper>,
}

/// Gives this process over to the guest, as `execve` would. It runs on this thread.
///
/// Without `link` to a host, it gets every descriptor that an executed program would, unless
/// it has that number already. This returns only if the guest cannot be started.
pub fn take_over(mut loaded: Loaded, link: Option<ParentLink>, finish: Finish) -> Error {
    let size = loaded.0.stack_size();
    let kernel = loaded.0.kernel();
    let process = Arc::clone(&kernel.process);
    let prepare = |kernel: &mut Kernel| {
        let stack =
            DefaultStack::new(size).map_err(Error::resource("make a stack for the guest"))?;
        let (started, inherit) = (Instant::now(), link.is_none());
        if let Some(ParentLink { shared_usage }) = link {
            process.meter.share_usage(shared_usage.into());
        }
        let watchdog = kernel.start_watchdog(CpuClock::Processes(None))?;
        if let Some(directory) = kernel.directory.take() {
            rustix::process::fchdir(directory).map_err(Error::resource("change directory"))?;
        }
        let timeout = kernel.time_limits.timeout.unwrap_or(Duration::MAX);
        let subreaper = kernel.time_limits.are_set().then(|| Subreaper::new(timeout)).transpose();
        let subreaper = subreaper.map_err(Error::resource("set the timeout"))?;
        adopt_descriptors(&process, inherit)
            .map_err(Error::resource("pass a descriptor to the guest"))?;
        process.layers.enter_thread(&process.fds)?;
        // It lasts as long as the process.
        mem::forget(watchdog);
        Ok((stack, Takeover { finish, started, subreaper }))
    };
    let (mut stack, takeover) = match prepare(kernel) {
        Ok(prepared) => prepared,
        Err(error) => return error,
    };

    let blocked = masks::block_host_signals();
    process.takeover.get_or_init(|| takeover);
    process.signals().inherit(blocked);
    loaded.0.prepare(ThreadKind::Own);
    corosensei::on_stack(&mut stack, || exec_loop(&process, loaded, EntryPoint::Main(0)));
    // This thread has exited, and another will end the process.
    loop {
        thread::park();
    }
}

/// Moves the process's own descriptors out of the way, so that when the guest closes
/// its copy of one, the file is closed.
fn adopt_descriptors(process: &Process, inherit: bool) -> io::Result<()> {
    let failed = |errno: Errno| io::Error::from_raw_os_error(errno.number());
    let numbers = real::inheritable_descriptors();

    for &number in numbers.iter().filter(|number| inherit && process.fds.pin(**number).is_err()) {
        real::dupfd_cloexec(number, 3)
            .and_then(|copy| process.fds.replace(number, copy, false))
            .map_err(failed)?;
    }
    let null = File::options().read(true).write(true).open("/dev/null")?;
    for number in numbers {
        match number {
            // A layer may print there.
            2 if !process.layers.is_empty() => {
                real::dup3(2, real::dupfd_cloexec(2, 3).map_err(failed)?.as_fd(), false)
            }
            0..3 => real::dup3(number, null.as_fd(), false),
            _ => {
                real::close(number);
                Ok(())
            }
        }
        .map_err(failed)?;
    }
    Ok(())
}

/// Runs a thread, and then whichever programs it executes.
pub(crate) fn exec_loop(process: &Arc<Process>, mut loaded: Loaded, mut entry: EntryPoint) {
    loop {
        super::run_thread(process, &mut *loaded.0, entry);
        if !process.owns_process() {
            break;
        }
        masks::block_host_signals();
        let next = lock(&process.next_program).take();
        match (process.stop.check(), next) {
            (Err(StopReason::Fatal(Fatal::Replaced)), Some(next)) => {
                loaded = replace(process, loaded, next)
                    .unwrap_or_else(|error| finish(process, Err(error)));
                entry = EntryPoint::Main(entry.thread_index());
            }
            (Ok(()) | Err(StopReason::Fatal(Fatal::Replaced)), _) => break,
            (Err(_), _) => {
                // Only the first thread to get here learns of a trap.
                mem::forget(lock(&process.threads.fork_lock));
                let panicked =
                    |_| Err(wasmtime::format_err!("a layer or a host function has panicked"));
                finish(process, super::outcome(process).unwrap_or_else(panicked));
            }
        }
    }
    threads::leave(process, entry.thread_index(), Some(loaded));
}

fn replace(
    process: &Arc<Process>,
    mut old: Loaded,
    next: Arc<dyn Loader>,
) -> wasmtime::Result<Loaded> {
    old.0.release_memory();
    drop(old);
    *lock(&process.threads.loader) = Some(Arc::clone(&next));
    process.meter.forget_memory();
    process.stop.resume();
    let mut loaded = next.instantiate(Kernel::of(process))?;
    loaded.0.prepare(ThreadKind::Own);
    Ok(loaded)
}

/// Calls `f`, which cannot be interrupted. If the guest is stopped meanwhile, the process ends.
pub(crate) fn finishing_if_stopped<R>(process: &Process, f: impl FnOnce() -> R) -> R {
    let (running, has_returned) = mpsc::channel::<()>();
    let watch = move || {
        while has_returned.recv_timeout(REPEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
            if let Err(StopReason::Exit(exit)) = process.stop.check() {
                finish(process, Ok(exit));
            }
        }
    };
    thread::scope(|scope| {
        let _running = running;
        // Without that thread, the overseer's timer still ends the process.
        let _ = thread::Builder::new().spawn_scoped(scope, watch);
        f()
    })
}

fn finish(process: &Process, outcome: Outcome) -> ! {
    if let Ok(stream) = process.fds.pin(2) {
        let _ = real::dup3(2, stream.as_fd(), false);
    }
    if let Some(subreaper) = process.subreaper() {
        subreaper.kill_descendants();
    }
    if let Some(Takeover { finish, started, .. }) = process.takeover.get() {
        let is_fork = process.is_fork.load(Ordering::Relaxed);
        if let Some(shared_usage) = process.meter.shared_usage().filter(|_| !is_fork) {
            shared_usage.set_wall_time(started.elapsed());
        }
        process.meter.add_wall_time(*started);
        finish(outcome, process.meter.usage(), is_fork);
    }
    real::exit(libc::EXIT_FAILURE)
}
