//! Enforces a timeout from inside, for a guest that has taken over its host's process.
//!
//! The process group is that of whoever started the host, and cannot be killed. So
//! this process adopts its orphaned descendants, and in the end kills them one
//! generation after another.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::REPEAT;
use crate::Exit;
use crate::exit::Ending;
use crate::kernel::Process;
use crate::signals::{STOPPING, bit};
use crate::sys::caught::{Disposition, set_disposition};
use crate::sys::{children, masks};

/// How long after its deadline a process that is still there is killed.
const GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Overseer {
    /// Children from before the guest, such as a shell's process substitutions.
    spared: Vec<Pid>,
    /// One wakes this process at the deadline, should it have been stopped. The other
    /// kills it, should it be stopped again each time before it can notice.
    timers: [i32; 2],
}

impl Overseer {
    pub(crate) fn new(timeout: Duration) -> io::Result<Self> {
        process::set_child_subreaper(Some(process::getpid()))?;
        let timers = [
            children::signal_after(libc::SIGCONT, timeout, REPEAT)?,
            children::signal_after(libc::SIGKILL, timeout.saturating_add(GRACE), Duration::ZERO)?,
        ];
        Ok(Self { spared: own_children(), timers })
    }

    pub(crate) fn has_timer(&self, id: i32) -> bool {
        self.timers.contains(&id)
    }

    pub(crate) fn kill_descendants(&self) {
        loop {
            let mut doomed = own_children();
            doomed.retain(|child| {
                !self.spared.contains(child) && process::kill_process(*child, Signal::KILL).is_ok()
            });
            if doomed.is_empty() {
                return;
            }
            // Once a child can be reaped, its children are ours.
            doomed.into_iter().for_each(|child| _ = children::reap(child));
        }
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
        while process.control.check().is_ok() {
            let exit = match process::wait(WaitOptions::NOHANG) {
                Ok(Some((ended, status))) if ended == child => {
                    let status = std::process::ExitStatus::from_raw(status.as_raw());
                    status.signal().map_or(Exit::Code(status.code().unwrap_or(0)), Exit::Signal)
                }
                Ok(Some(_)) => continue,
                // It ended while the guest still had `SIGCHLD` ignored.
                Err(_) => Exit::Code(0),
                Ok(None) => {
                    match children::await_signal(&process.control, awaited) {
                        Some((signal, libc::SI_KERNEL)) if bit(signal) & FROM_TERMINAL != 0 => {}
                        None | Some((libc::SIGCHLD, _)) => {}
                        Some((signal, _)) => children::send(child, signal),
                    }
                    continue;
                }
            };
            process.control.record(Ending::Exit(exit));
        }
    }
}

fn own_children() -> Vec<Pid> {
    let any = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    if process::waitid(WaitId::All, any).is_err() {
        return Vec::new();
    }
    let own = process::getpid().as_raw_pid().to_string();
    let child = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        // After the name, which can hold anything, come the state and the parent.
        let status = fs::read(entry.path().join("stat")).ok()?;
        let after_name = status.rsplit(|byte| *byte == b')').next()?;
        (after_name.split(|byte| *byte == b' ').nth(2)? == own.as_bytes()).then_some(id)
    };
    fs::read_dir("/proc").into_iter().flatten().filter_map(child).collect()
}
