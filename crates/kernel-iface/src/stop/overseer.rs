//! Enforces a timeout from inside, for a guest that has taken over its host's process.
//!
//! The guest keeps the process's id, so no [`subreaper`](super::subreaper) can be put above it.
//! The process is a subreaper itself, and kills its descendants however it ends.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use rustix::process::{self, Pid, WaitOptions};

use super::{Descendants, REPEAT};
use crate::Exit;
use crate::exit::StopReason;
use crate::kernel::Process;
use crate::signals::{STOPPING, bit};
use crate::sys::caught::{Disposition, set_disposition};
use crate::sys::{children, fatal, masks};

/// How long after its deadline a process that is still there is ended by a signal.
const GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Subreaper {
    descendants: &'static Descendants,
    /// They wake this process at the deadline, should it have been stopped, and end it, should it
    /// be stopped again each time before it can notice.
    timers: [i32; 4],
}

impl Subreaper {
    pub(crate) fn new(timeout: Duration) -> io::Result<Self> {
        process::set_child_subreaper(Some(process::getpid()))?;
        let descendants = fatal::kill_first(Descendants::from_now_on());
        let overdue = timeout.saturating_add(GRACE);
        let timers = [
            children::signal_after(libc::SIGCONT, timeout, REPEAT)?,
            children::signal_after(fatal::OVERDUE, overdue, Duration::ZERO)?,
            // A `SIGSTOP` that discards a pending `SIGCONT` also ends that timer's repeats.
            children::signal_after(libc::SIGCONT, overdue.saturating_add(REPEAT), REPEAT)?,
            children::signal_after(libc::SIGKILL, overdue.saturating_add(GRACE), Duration::ZERO)?,
        ];
        Ok(Self { descendants, timers })
    }

    pub(crate) fn has_timer(&self, id: i32) -> bool {
        self.timers.contains(&id)
    }

    pub(crate) fn kill_descendants(&self) {
        self.descendants.kill();
    }

    /// Passes signals on to a child that runs a native program in the guest's place, and
    /// ends the guest as that ends. Executing the program here would end the timeout.
    pub(crate) fn stand_in_for(child: Pid, process: &Process) {
        // A terminal sends these to both.
        const FROM_TERMINAL: u64 = bit(libc::SIGINT) | bit(libc::SIGQUIT) | bit(libc::SIGWINCH);

        let awaited = !(STOPPING | masks::reserved());
        masks::set(awaited);
        set_disposition(libc::SIGCHLD, Disposition::Default, 0);
        // A reader must see the end of a pipe that the child closes. The last message needs 2.
        for (number, _) in process.fds.list().into_iter().filter(|(number, _)| *number != 2) {
            let _ = process.fds.close(number);
        }
        while process.stop.check().is_ok() {
            let exit = match process::wait(WaitOptions::NOHANG) {
                Ok(Some((ended, status))) if ended == child => {
                    let status = std::process::ExitStatus::from_raw(status.as_raw());
                    status.signal().map_or(Exit::Code(status.code().unwrap_or(0)), Exit::Signal)
                }
                Ok(Some(_)) => continue,
                // It ended while the guest still had `SIGCHLD` ignored.
                Err(_) => Exit::Code(0),
                Ok(None) => {
                    if let Some(signal) = children::await_signal(&process.stop, awaited)
                        && signal.number != libc::SIGCHLD
                        && !(signal.is_from_linux && bit(signal.number) & FROM_TERMINAL != 0)
                    {
                        children::send(child, signal.number);
                    }
                    continue;
                }
            };
            process.stop.record(StopReason::Exit(exit));
        }
    }
}
