//! Writes that a stop can interrupt, for output such as a guest's trace, which perhaps nobody
//! reads.

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::time::Duration;

use crate::error::Error;
use crate::stop::{Deadline, StopState};
use crate::sys;
use crate::sys::signals::preempt;

/// As `write_all`, but gives up if it blocks while this thread's guest is being stopped.
pub fn write_until_stopped(output: &mut dyn Write, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match output.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == ErrorKind::Interrupted && !preempt::is_stopping() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Standard error without the standard library's lock, which a thread may hold while it is
/// blocked, or may have held at a fork.
pub struct UnlockedStderr;

impl Write for UnlockedStderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::io::write(io::stderr(), bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Lets a thread that runs no guest be interrupted in the same way as a guest's thread.
#[derive(Clone)]
pub struct Interruptible(Arc<StopState>);

impl Interruptible {
    /// Installs the signal handlers if need be. Fails on a host that cannot run guests.
    pub fn new() -> Result<Self, Error> {
        sys::init().map(|()| Self(Arc::default()))
    }

    /// Calls `f` on this thread. Once it is interrupted, its blocking syscalls fail with `EINTR`,
    /// and [`is_stopping`](preempt::is_stopping) returns true.
    pub fn run<R>(&self, f: impl FnOnce() -> R) -> R {
        self.0.visit(|| {
            if self.0.is_stopping() {
                self.interrupt();
            }
            preempt::with_code(&self.0, None, f)
        })
    }

    /// As [`run`](Self::run), and interrupts `f` after `time`.
    pub fn run_for<R>(&self, time: Duration, f: impl FnOnce() -> R) -> R {
        self.run(|| {
            let _deadline = Deadline::after(time, &self.0);
            f()
        })
    }

    /// Interrupts a [`run`](Self::run), now or once it begins, until it returns.
    pub fn interrupt(&self) {
        self.0.kill_handle().kill();
    }
}
