//! A guest that has its process to itself, from inside that process and from outside.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem, thread};

use corosensei::stack::DefaultStack;

use super::{Entry, Loaded, Loader, Outcome, threads};
use crate::exit::{Ending, Fatal};
use crate::kernel::{Process, Thread};
use crate::stop::{Control, Deadline};
use crate::sys::{masks, process as real};
use crate::{Errno, Error, Exit, Kernel, KillHandle, lock};

/// Ends the process, given how the guest ended and whether this is a child that it forked.
pub type Finish = Box<dyn Fn(Outcome, bool) + Send + Sync>;

/// Gives this process over to the guest, as `execve` would. It runs on this thread.
///
/// With `inherit`, it gets every descriptor that an executed program would, unless
/// it has that number already. This returns only if the guest cannot be started.
pub fn take_over(mut loaded: Loaded, inherit: bool, finish: Finish) -> Error {
    let size = loaded.0.stack_size();
    let kernel = loaded.0.kernel();
    let process = Arc::clone(&kernel.process);
    let prepare = |kernel: &mut Kernel| {
        let stack =
            DefaultStack::new(size).map_err(Error::resource("make a stack for the guest"))?;
        let deadline = kernel.start_deadline()?;
        if let Some(directory) = kernel.directory.take() {
            rustix::process::fchdir(directory).map_err(Error::resource("change directory"))?;
        }
        adopt_descriptors(&process, inherit)
            .map_err(Error::resource("pass a descriptor to the guest"))?;
        // A forked child must not touch the schedule, which another thread may have locked.
        mem::forget(deadline);
        Ok(stack)
    };
    let mut stack = match prepare(kernel) {
        Ok(stack) => stack,
        Err(error) => return error,
    };

    let blocked = masks::block_host_signals();
    process.finish.get_or_init(|| finish);
    process.signals().inherit(blocked);
    loaded.0.prepare(Thread::Own);
    corosensei::on_stack(&mut stack, || carry_on(&process, loaded, Entry::Main(0)));
    // This thread has exited, and another will end the process.
    loop {
        thread::park();
    }
}

/// Moves the process's own descriptors out of the way, so that when the guest closes
/// its copy of one, the file is closed.
fn adopt_descriptors(process: &Process, inherit: bool) -> io::Result<()> {
    let failed = |errno: Errno| io::Error::from_raw_os_error(errno.number());
    let listed = fs::read_dir("/proc/self/fd").map(|entries| -> Vec<_> {
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
    });
    let mut numbers = listed.unwrap_or_else(|_| (0..1024).collect());
    numbers.retain(|number| real::is_inheritable(*number));

    for &number in numbers.iter().filter(|number| inherit && process.fds.pin(**number).is_err()) {
        real::copy_of(number, 3)
            .and_then(|copy| process.fds.replace(number, copy, false))
            .map_err(failed)?;
    }
    let null = File::options().read(true).write(true).open("/dev/null")?;
    for number in numbers {
        match number {
            // A layer may print there.
            2 if !process.layers.is_empty() => {
                real::put(2, real::copy_of(2, 3).map_err(failed)?.as_fd(), false)
            }
            0..3 => real::put(number, null.as_fd(), false),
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
pub(crate) fn carry_on(process: &Arc<Process>, mut loaded: Loaded, mut entry: Entry) {
    loop {
        super::live(process, &mut *loaded.0, entry);
        if !process.is_whole() {
            break;
        }
        masks::block_host_signals();
        let next = lock(&process.next_program).take();
        match (process.control.check(), next) {
            (Err(Ending::Fatal(Fatal::Replaced)), Some(next)) => {
                loaded = replace(process, loaded, next)
                    .unwrap_or_else(|error| finish(process, Err(error)));
                entry = Entry::Main(entry.member());
            }
            (Ok(()) | Err(Ending::Fatal(Fatal::Replaced)), _) => break,
            (Err(_), _) => {
                // Only the first thread to get here learns of a trap.
                mem::forget(lock(&process.threads.gate));
                let panicked =
                    |_| Err(wasmtime::format_err!("a layer or a host function has panicked"));
                finish(process, super::outcome(process).unwrap_or_else(panicked));
            }
        }
    }
    threads::leave(process, entry.member(), Some(loaded));
}

fn replace(
    process: &Arc<Process>,
    mut old: Loaded,
    next: Arc<dyn Loader>,
) -> wasmtime::Result<Loaded> {
    old.0.release_memory();
    drop(old);
    process.control.resume();
    let mut loaded = next.instantiate(Kernel::of(process))?;
    *lock(&process.threads.loader) = Some(next);
    loaded.0.prepare(Thread::Own);
    Ok(loaded)
}

fn finish(process: &Process, outcome: Outcome) -> ! {
    if let Ok(stream) = process.fds.pin(2) {
        let _ = real::put(2, stream.as_fd(), false);
    }
    if let Some(finish) = process.finish.get() {
        finish(outcome, process.is_fork.load(std::sync::atomic::Ordering::Relaxed));
    }
    real::exit(libc::EXIT_FAILURE)
}

/// Stops and signals a guest that is another process.
pub struct Remote {
    control: Arc<Control>,
    deadline: Option<Deadline>,
}

impl Remote {
    /// The process is killed after `timeout`, unless this is dropped first.
    pub fn new(pidfd: OwnedFd, timeout: Option<Duration>) -> io::Result<Self> {
        let control = Arc::new(Control::of_process(pidfd));
        let deadline = timeout.map_or(Ok(None), |timeout| Deadline::after(timeout, &control))?;
        Ok(Self { control, deadline })
    }

    /// A handle with which any thread can kill the process.
    pub fn kill_handle(&self) -> KillHandle {
        KillHandle(Arc::clone(&self.control))
    }

    /// Does nothing to a process that has ended.
    pub fn signal(&self, signal: i32) -> io::Result<()> {
        let signal = real::signal_from(signal).ok_or(rustix::io::Errno::INVAL)?;
        match self.control.signal_process(signal) {
            Some(Err(error)) if error != rustix::io::Errno::SRCH => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Cancels the timeout, and says whether that came too late.
    pub fn timed_out(&mut self) -> bool {
        self.deadline = None;
        self.control.check() == Err(Ending::Exit(Exit::TimedOut))
    }
}
